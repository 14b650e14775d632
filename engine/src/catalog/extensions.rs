//! Deciding on schemas, modules and tables. Nothing may go that a topic or a group names.

use std::sync::Arc;

use strandlog_model::extension::{ModuleInfo, Point};
use strandlog_model::{
    Error, ErrorKind, Result, SchemaInfo, SchemaSource, SchemaVersion, TableInfo, TableSettings,
    TenantId, Timestamp, check_table, limits,
};

use super::{Catalog, Change, Module, SERVER};

/// Whose wish it is, for what name, and what a new entry would get.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub tenant: TenantId,
    pub name: &'a str,
    pub id: u32,
    pub now: Timestamp,
}

impl Catalog {
    pub(super) fn add_schema(
        &self,
        Entry { tenant, name, id, now }: Entry<'_>,
        source: &SchemaSource,
        checked_against: Option<u32>,
    ) -> Result<Vec<Change>> {
        let schemas = &self.sources.schemas;
        let newest = schemas.find(tenant, name).and_then(|versions| versions.last());
        let version = newest.map_or(1, |newest| newest.info.version + 1);
        match newest {
            Some(newest) if newest.source == *source => return Ok(Vec::new()),
            _ if newest.map(|it| it.info.id) != checked_against => {
                let message = format!("the schema {name:?} has changed meanwhile; try again");
                return Err(Error::unavailable(message));
            }
            Some(_) if version as usize > limits::SCHEMA_VERSIONS => {
                let message = format!(
                    "the schema {name:?} has {} versions, its limit; go on under another name",
                    limits::SCHEMA_VERSIONS
                );
                return Err(Error::new(ErrorKind::Limit, message));
            }
            Some(_) => {}
            None => schemas.check_new_source(tenant, name)?,
        }
        self.sources.check_room(tenant, source.text.len(), 0)?;
        let (name, format) = (name.to_owned(), source.format);
        let info = SchemaInfo { id, name, version, format, created: now };
        let schema = Arc::new(SchemaVersion { info, source: source.clone() });
        Ok(vec![Change::PutSchema { tenant, schema }])
    }

    pub(super) fn delete_schema(&self, tenant: TenantId, name: &str) -> Result<Vec<Change>> {
        self.sources.schemas.get(tenant, name)?;
        match self.topics.after(tenant, "").find(|it| it.settings.schema.as_deref() == Some(name)) {
            Some(topic) => Err(Error::bad_input(format!(
                "the topic {:?} has the schema {name:?}; give it another first, or none",
                topic.name
            ))),
            None => Ok(vec![Change::DeleteSchema { tenant, name: name.to_owned() }]),
        }
    }

    pub(super) fn add_module(
        &self,
        Entry { tenant, name, id, now }: Entry<'_>,
        code: &Arc<[u8]>,
        points: &[Point],
    ) -> Result<Vec<Change>> {
        let old = self.sources.modules.find(tenant, name);
        match old {
            Some(old) if old.code == *code => return Ok(Vec::new()),
            Some(_) => {}
            None => self.sources.modules.check_new_source(tenant, name)?,
        }
        if let Some((point, user)) = self.uses(tenant, name).find(|it| !points.contains(&it.0)) {
            return Err(Error::bad_input(format!(
                "{name:?} is the {point} of {user}, and the new module is no {point}"
            )));
        }
        self.sources.check_room(tenant, code.len(), old.map_or(0, |old| old.code.len()))?;
        let info = ModuleInfo { id, bytes: code.len() as u64, created: now };
        let module =
            Module { name: name.to_owned(), points: points.to_vec(), info, code: code.clone() };
        Ok(vec![Change::PutModule { tenant, module: Arc::new(module) }])
    }

    pub(super) fn remove_module(&self, tenant: TenantId, name: &str) -> Result<Vec<Change>> {
        self.sources.modules.get(tenant, name)?;
        match self.uses(tenant, name).next() {
            Some((point, user)) => Err(Error::bad_input(format!(
                "{name:?} is the {point} of {user}; give that another first, or none"
            ))),
            None => Ok(vec![Change::DeleteModule { tenant, name: name.to_owned() }]),
        }
    }

    /// Who names the extension `name`, and as what.
    fn uses(&self, tenant: TenantId, name: &str) -> impl Iterator<Item = (Point, String)> {
        let topics = self.topics.after(tenant, "").flat_map(|topic| {
            [(Point::Hook, &topic.settings.on_append), (Point::Fold, &topic.settings.fold)]
                .map(|(point, named)| (point, named, "topic", &topic.name))
        });
        let groups = self.groups.after(tenant, "");
        topics
            .chain(groups.map(|it| (Point::Filter, &it.settings.filter, "group", &it.name)))
            .filter(move |(_, named, ..)| named.as_deref() == Some(name))
            .map(|(point, _, what, user)| (point, format!("the {what} {user:?}")))
    }

    /// The entry's tenant is the one whose records the table gets.
    pub(super) fn create_table(
        &self,
        Entry { tenant, name, id, now }: Entry<'_>,
        settings: &TableSettings,
    ) -> Result<Vec<Change>> {
        check_table(settings)?;
        match self.tables.find(SERVER, name) {
            Some(old) if (old.tenant, &old.settings) == (tenant, settings) => Ok(Vec::new()),
            Some(_) => Err(Error::bad_input(format!(
                "the table {name:?} exists with other settings; see them with `strandlog table show`"
            ))),
            None => {
                self.tables.check_new((SERVER, None), name, limits::TABLES)?;
                let (name, settings) = (name.to_owned(), settings.clone());
                let table = Arc::new(TableInfo { id, name, tenant, created: now, settings });
                Ok(vec![Change::PutTable { table }])
            }
        }
    }

    /// The table called `name`, or an error that says there is none.
    pub fn table(&self, name: &str) -> Result<&Arc<TableInfo>> {
        self.tables.get(SERVER, name)
    }

    /// The tables whose names sort after `name`.
    pub fn tables_after(&self, name: &str) -> impl Iterator<Item = &Arc<TableInfo>> {
        self.tables.after(SERVER, name)
    }

    /// The changes that delete the tables, the schemas and the modules of `tenant`.
    pub(super) fn removal_of_extensions(&self, tenant: TenantId) -> impl Iterator<Item = Change> {
        let tables = self.tables_after("").filter(move |table| table.tenant == tenant);
        let schemas = self.sources.schemas.after(tenant, "").filter_map(|it| it.last());
        let modules = self.sources.modules.after(tenant, "");
        (tables.map(|table| Change::DeleteTable { name: table.name.clone() }))
            .chain(
                schemas.map(move |it| Change::DeleteSchema { tenant, name: it.info.name.clone() }),
            )
            .chain(modules.map(move |it| Change::DeleteModule { tenant, name: it.name.clone() }))
    }
}
