//! The calls on schemas, extensions and tables.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_lite::future::or;
use serde_json::Value;
use strandlog_engine::catalog::Wish;
use strandlog_model::extension::ExtensionInfo;
use strandlog_model::{
    Error, ErrorKind, Result, SchemaInfo, SchemaSource, TableInfo, TableSettings, TableStatus,
    check_name, check_table, limits,
};
use strandlog_wire::call::{PAGE, Request};

use super::Connection;
use crate::json;
use crate::seat::Seat;
use crate::tenant::Account;

/// The files that a shard holds while they are compiled. A tenant has one at a time.
const UPLOADS: usize = 8;

/// One of those places, until it is dropped.
pub(super) struct Uploading(Rc<Seat>, Rc<Account>);

impl Drop for Uploading {
    fn drop(&mut self) {
        self.0.uploads.set(self.0.uploads.get() - 1);
        self.1.is_uploading.set(false);
    }
}

fn check_size(what: &str, file: &[u8], limit: usize) -> Result<()> {
    match file.len() {
        0 => Err(Error::bad_input(format!("the {what} is empty"))),
        len if len > limit => {
            Err(Error::bad_input(format!("the {what} is {len} bytes; the limit is {limit} bytes")))
        }
        _ => Ok(()),
    }
}

impl Connection {
    pub(super) fn begin_upload(&self) -> Result<Uploading> {
        let (seat, account) = (&self.seat, self.account());
        if seat.uploads.get() == UPLOADS || account.is_uploading.replace(true) {
            let message = "the server is busy with other schemas or modules; try again";
            return Err(Error::unavailable(message));
        }
        seat.uploads.set(seat.uploads.get() + 1);
        Ok(Uploading(seat.clone(), account.clone()))
    }

    pub(super) async fn add_schema(&self, request: &Request) -> Result<Value> {
        let Request::AddSchema { name, format, message, file } = request else {
            unreachable!("`answer` has matched it")
        };
        check_name("schema", name)?;
        message.iter().try_for_each(|name| check_name("message", name))?;
        check_size("schema", file, limits::SCHEMA_BYTES)?;
        let text = str::from_utf8(file).map_err(|_| Error::bad_input("the schema is not UTF-8"))?;
        let mut source = SchemaSource::new(*format, text);
        source.message = message.clone();
        let versions = || {
            let catalog = self.shard().catalog();
            catalog.sources.schemas.find(self.tenant(), name).cloned().unwrap_or_default()
        };
        let (new, earlier) = (source.clone(), versions());
        let checked_against = earlier.last().map(|newest| newest.info.id);
        if earlier.last().is_none_or(|newest| newest.source != source) {
            self.seat
                .post
                .library
                .compile(move |loader| loader.check_schema(&new, &earlier))
                .await?;
        }
        self.wish(request, name, Wish::AddSchema { source: source.clone(), checked_against })
            .await?;
        let added = versions().iter().rfind(|it| it.source == source).map(|it| it.info.clone());
        json(added.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("the schema {name:?} was deleted meanwhile"))
        })?)
    }

    pub(super) fn show_schema(&self, name: &str, version: Option<u32>) -> Result<Value> {
        let catalog = self.shard().catalog();
        let versions = catalog.sources.schemas.get(self.tenant(), name)?;
        let (newest, wanted) = (versions.len(), version.unwrap_or(versions.len() as u32));
        json(versions.iter().find(|it| it.info.version == wanted).ok_or_else(|| {
            let message =
                format!("the schema {name:?} has versions 1 to {newest}, and no {wanted}");
            Error::new(ErrorKind::NotFound, message)
        })?)
    }

    pub(super) fn schemas_after(&self, name: &str) -> Vec<SchemaInfo> {
        let catalog = self.shard().catalog();
        let newest = catalog.sources.schemas.after(self.tenant(), name).filter_map(|it| it.last());
        newest.take(PAGE).map(|it| it.info.clone()).collect()
    }

    pub(super) async fn add_extension(
        &self,
        request: &Request,
        name: &str,
        code: Arc<[u8]>,
    ) -> Result<ExtensionInfo> {
        let library = &self.seat.post.library;
        check_name("extension", name)?;
        check_size("module", &code, limits::MODULE_BYTES)?;
        self.check_not_native(name, "pick another name")?;
        let file = code.clone();
        let made = library.compile(move |loader| loader.module(&file)).await?;
        let points = made.points().to_vec();
        self.wish(request, name, Wish::AddModule { code: code.clone(), points }).await?;
        let module = self.shard().catalog().sources.modules.get(self.tenant(), name)?.clone();
        if module.code == code {
            library.keep(module.info.id, made);
        }
        Ok(module.describe())
    }

    pub(super) async fn remove_extension(&self, request: &Request, name: &str) -> Result<()> {
        self.check_not_native(name, "it cannot be removed")?;
        self.wish(request, name, Wish::RemoveModule).await
    }

    /// A module keeps its name, though, if the server has come to have an extension called that.
    fn check_not_native(&self, name: &str, advice: &str) -> Result<()> {
        let is_module = self.shard().catalog().sources.modules.find(self.tenant(), name).is_some();
        match self.seat.post.library.natives.contains_key(name) && !is_module {
            true => Err(Error::bad_input(format!("the extension {name:?} is built in; {advice}"))),
            false => Ok(()),
        }
    }

    pub(super) fn extensions_after(&self, after: &str) -> Vec<ExtensionInfo> {
        let natives = self.seat.post.library.natives.iter().filter(|(name, _)| ***name > *after);
        let natives = natives.map(|(name, it)| ExtensionInfo {
            name: name.clone(),
            points: it.points().to_vec(),
            module: None,
        });
        let catalog = self.shard().catalog();
        let modules = catalog.sources.modules.after(self.tenant(), after).map(|it| it.describe());
        let all: BTreeMap<_, _> = natives.chain(modules).map(|it| (it.name.clone(), it)).collect();
        all.into_values().take(PAGE).collect()
    }

    pub(super) async fn create_table(
        &self,
        request: &Request,
        (name, tenant): (&str, Option<String>),
        settings: TableSettings,
    ) -> Result<Value> {
        check_name("table", name).and_then(|()| check_table(&settings))?;
        if self.shard().catalog().table(name).is_err() {
            let named =
                tenant.as_ref().map(|it| self.shard().catalog().tenants.get(it).map(|it| it.id));
            let owner = named.transpose()?.unwrap_or(self.tenant());
            self.seat.post.settings.tables.check(name, owner, &settings).await?;
        }
        self.wish(request, name, Wish::CreateTable { tenant, settings }).await?;
        json(self.shard().catalog().table(name)?)
    }

    pub(super) fn table_status(&self, table: &Arc<TableInfo>) -> (Arc<TableInfo>, TableStatus) {
        (table.clone(), self.seat.post.settings.tables.status(table.id))
    }

    pub(super) async fn sync_table(&self, name: &str) -> Result<TableStatus> {
        let id = self.shard().catalog().table(name)?.id;
        // It may take long, and a handover waits for every call. The next lead can be asked as well.
        let closed = async {
            self.until_closed().await;
            Err(self.seat.farewell.borrow().clone().unwrap_or_else(crate::stopping))
        };
        or(self.seat.post.settings.tables.sync(id), closed).await
    }
}
