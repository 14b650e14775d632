//! The names, ids and settings of tenants and all that they have.
//!
//! One writer decides each [`Change`] and makes it durable. Every shard then
//! applies it to a copy of its own, so reading the catalog takes no lock.

mod difference;
mod durability;
mod extensions;
mod names;
mod sources;
mod tenants;
mod tokens;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strandlog_model::extension::Point;
use strandlog_model::{
    DEFAULT_TENANT, Error, ErrorKind, GroupChange, GroupId, GroupInfo, GroupSettings, OnExhausted,
    Pattern, Quotas, Result, Role, SchemaSource, SchemaVersion, ShardId, TableInfo, TableSettings,
    TenantChange, TenantId, TenantInfo, Timestamp, TokenId, TokenInfo, TopicChange, TopicId,
    TopicInfo, TopicSettings, Traffic, limits,
};

use self::extensions::Entry;
pub use self::names::Names;
pub use self::sources::{Module, Source, Sources, Versions};
pub use self::tenants::Tenants;
pub use self::tokens::{StoredToken, Tokens};

/// Under whose name tables are listed, since theirs are the whole server's.
const SERVER: TenantId = TenantId::DEFAULT;

/// One step from a state of the catalog to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Change {
    /// Makes a topic, or changes its settings.
    PutTopic { tenant: TenantId, topic: Arc<TopicInfo> },
    /// Deletes a topic.
    DeleteTopic { tenant: TenantId, name: String },
    /// Makes a group or changes its settings. Under a new id it starts afresh.
    PutGroup { tenant: TenantId, group: Arc<GroupInfo> },
    /// Deletes a group.
    DeleteGroup { tenant: TenantId, name: String },
    /// The ids up to this one are taken, also by what has been deleted.
    UsedIds(u32),
    /// Makes a tenant, or changes its quotas.
    PutTenant { tenant: Arc<TenantInfo> },
    /// Deletes a tenant, after all that it had.
    DeleteTenant { tenant: TenantId },
    /// Makes a token.
    PutToken { token: Arc<StoredToken> },
    /// Revokes a token.
    DeleteToken { id: TokenId },
    /// States the part of a tenant's traffic that its topics do not show.
    PutTraffic { tenant: TenantId, traffic: Traffic },
    /// Adds a schema's next version.
    PutSchema { tenant: TenantId, schema: Arc<SchemaVersion> },
    /// Deletes all versions of a schema.
    DeleteSchema { tenant: TenantId, name: String },
    /// Adds a module, or replaces one.
    PutModule { tenant: TenantId, module: Arc<Module> },
    /// Deletes a module.
    DeleteModule { tenant: TenantId, name: String },
    /// Makes a table.
    PutTable { table: Arc<TableInfo> },
    /// Deletes a table.
    DeleteTable { name: String },
    /// Has appends to a topic wait on every shard, or lets them go on. Its deletion ends a hold.
    HoldTopic { topic: TopicId, held: bool },
}

impl Change {
    /// Whether it takes something away, which must work on a full disk too.
    pub fn is_deletion(&self) -> bool {
        matches!(
            self,
            Self::DeleteTopic { .. }
                | Self::DeleteGroup { .. }
                | Self::DeleteTenant { .. }
                | Self::DeleteToken { .. }
                | Self::DeleteSchema { .. }
                | Self::DeleteModule { .. }
                | Self::DeleteTable { .. }
        )
    }
}

/// What a client wants changed.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Wish {
    /// A topic exists, with the settings named.
    CreateTopic { settings: TopicChange },
    /// An existing topic gets the settings named.
    SetTopic { settings: TopicChange },
    /// A topic goes, and its groups start afresh.
    DeleteTopic,
    /// A group exists, with this pattern and these settings.
    CreateGroup { pattern: Pattern, settings: GroupChange },
    /// An existing group gets the settings named.
    SetGroup { settings: GroupChange },
    /// A group goes.
    DeleteGroup,
    /// A tenant exists, with the quotas named.
    CreateTenant { quotas: TenantChange },
    /// An existing tenant gets the quotas named.
    SetTenant { quotas: TenantChange },
    /// A tenant that is about to go loses its tokens, so that it does nothing more.
    CloseTenant,
    /// A tenant goes, with all that it has.
    DeleteTenant,
    /// A tenant gets a token, of which `hash` is the SHA-256 in hex.
    CreateToken { id: TokenId, hash: String, role: Role },
    /// A token goes. This needs no name.
    RevokeToken { id: TokenId },
    /// A schema's newest version says this. It may follow the one whose id is `checked_against`.
    AddSchema { source: SchemaSource, checked_against: Option<u32> },
    /// A schema goes.
    DeleteSchema,
    /// A module is this one, which has been found to work at `points`.
    AddModule { code: Arc<[u8]>, points: Vec<Point> },
    /// A module goes.
    RemoveModule,
    /// A table exists with these settings, for the records of `tenant` or else of the asker's.
    CreateTable { tenant: Option<String>, settings: TableSettings },
    /// A table goes.
    DeleteTable,
}

/// A state of the catalog.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// Every topic.
    pub topics: Names<TopicInfo>,
    /// Every group.
    pub groups: Names<GroupInfo>,
    /// Every tenant.
    pub tenants: Tenants,
    /// Every token.
    pub tokens: Tokens,
    /// Every schema and module.
    pub sources: Sources,
    tables: Names<TableInfo>,
    held: BTreeSet<TopicId>,
    last_id: u32,
}

impl Default for Catalog {
    fn default() -> Self {
        let (topics, groups, tables) =
            (Names::new("topic"), Names::new("group"), Names::new("table"));
        let (tenants, tokens, sources, held) = Default::default();
        Self { topics, groups, tenants, tokens, sources, tables, held, last_id: 0 }
    }
}

impl Catalog {
    /// Takes one step.
    pub fn apply(&mut self, change: &Change) {
        let mut id = 0;
        match change {
            Change::PutTopic { tenant, topic } => {
                id = topic.id.0;
                self.topics.put(*tenant, &topic.name, topic);
            }
            Change::DeleteTopic { tenant, name } => {
                self.topics.find(*tenant, name).inspect(|topic| _ = self.held.remove(&topic.id));
                self.topics.delete(*tenant, name);
            }
            Change::HoldTopic { topic, held: true } => _ = self.held.insert(*topic),
            Change::HoldTopic { topic, held: false } => _ = self.held.remove(topic),
            Change::PutGroup { tenant, group } => {
                id = group.id.0;
                self.groups.put(*tenant, &group.name, group);
            }
            Change::DeleteGroup { tenant, name } => self.groups.delete(*tenant, name),
            Change::UsedIds(last) => id = *last,
            Change::PutTenant { tenant } => {
                id = tenant.id.0;
                self.tenants.put(tenant);
            }
            Change::DeleteTenant { tenant } => self.tenants.delete(*tenant),
            Change::PutToken { token } => self.tokens.put(token),
            Change::DeleteToken { id } => self.tokens.delete(*id),
            Change::PutTraffic { tenant, traffic } => self.tenants.put_traffic(*tenant, *traffic),
            Change::PutSchema { tenant, schema } => {
                id = schema.info.id;
                self.sources.put_schema(*tenant, schema);
            }
            Change::DeleteSchema { tenant, name } => self.sources.delete_schema(*tenant, name),
            Change::PutModule { tenant, module } => {
                id = module.info.id;
                self.sources.modules.put(*tenant, &module.name, module);
            }
            Change::DeleteModule { tenant, name } => self.sources.modules.delete(*tenant, name),
            Change::PutTable { table } => {
                id = table.id;
                self.tables.put(SERVER, &table.name, table);
            }
            Change::DeleteTable { name } => self.tables.delete(SERVER, name),
        }
        self.last_id = self.last_id.max(id);
    }

    /// The fewest changes that lead from nothing to this state.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let topics = self.topics.all().map(|(tenant, topic)| Change::PutTopic { tenant, topic });
        let groups = self.groups.all().map(|(tenant, group)| Change::PutGroup { tenant, group });
        let tokens = self.tokens.after(None, None).map(|it| Change::PutToken { token: it.clone() });
        let first = std::iter::once(Change::UsedIds(self.last_id)).chain(self.tenants.changes());
        let tables = self.tables.all().map(|(_, table)| Change::PutTable { table });
        let holds = self.held().map(|topic| Change::HoldTopic { topic, held: true });
        let named = self.sources.changes().chain(topics).chain(groups).chain(tables);
        first.chain(tokens).chain(named).chain(holds)
    }

    /// The topics whose appends wait. See [`Change::HoldTopic`].
    pub fn held(&self) -> impl Iterator<Item = TopicId> {
        self.held.iter().copied()
    }

    /// Whether `topic` is one of them.
    pub fn is_held(&self, topic: TopicId) -> bool {
        self.held.contains(&topic)
    }

    /// The highest id that was ever given out.
    pub fn last_id(&self) -> u32 {
        self.last_id
    }

    /// The changes that grant `wish` for what is called `name`; none if it is so already.
    pub fn decide(
        &self,
        tenant: TenantId,
        name: &str,
        wish: &Wish,
        shards: u16,
        now: Timestamp,
    ) -> Result<Vec<Change>> {
        // A wish may have been under way while its tenant was deleted.
        let quotas = self.tenants.by_id(tenant)?.quotas;
        let mut last_id = self.last_id;
        let mut new_id = || {
            last_id = last_id.checked_add(1).filter(|&id| id < 1 << 31).ok_or_else(|| {
                Error::new(ErrorKind::Limit, "the catalog has given out all of its 2^31 ids")
            })?;
            Ok::<_, Error>((last_id, ShardId((last_id % u32::from(shards)) as u16)))
        };
        let put_topic = |topic| vec![Change::PutTopic { tenant, topic: Arc::new(topic) }];
        let put_group = |group| Change::PutGroup { tenant, group: Arc::new(group) };
        let put_tenant = |id, quotas| {
            let tenant = Arc::new(TenantInfo::new(id, name.to_owned(), quotas));
            vec![Change::PutTenant { tenant }]
        };
        let differs = |what: &str| {
            Error::bad_input(format!(
                "the {what} {name:?} exists with other settings; \
                 see them with `strandlog {what} show`, and change them with `strandlog {what} set`"
            ))
        };
        if let Wish::CreateTopic { settings } | Wish::SetTopic { settings } = wish
            && let Some(Some(schema)) = &settings.schema
        {
            self.sources.schemas.get(tenant, schema)?;
        }
        Ok(match wish {
            Wish::CreateTopic { settings } => match self.topics.find(tenant, name) {
                Some(topic) if topic.settings.with(settings)? == topic.settings => Vec::new(),
                Some(_) => return Err(differs("topic")),
                None => {
                    self.topics.check_new((tenant, quotas.max_topics), name, limits::TOPICS)?;
                    let (settings, (id, home)) =
                        (TopicSettings::default().with(settings)?, new_id()?);
                    put_topic(TopicInfo::new(TopicId(id), name.to_owned(), home, settings))
                }
            },
            Wish::SetTopic { settings } => {
                let mut topic = TopicInfo::clone(self.topics.get(tenant, name)?);
                topic.settings = topic.settings.with(settings)?;
                put_topic(topic)
            }
            Wish::DeleteTopic => {
                self.topics.get(tenant, name)?;
                let mut changes = vec![Change::DeleteTopic { tenant, name: name.to_owned() }];
                // Their acks must never cover the records of a new topic of this name.
                for group in self.groups.after(tenant, "").filter(|g| g.pattern.topic() == name) {
                    let mut group = GroupInfo::clone(group);
                    group.id = GroupId(new_id()?.0);
                    changes.push(put_group(group));
                }
                changes
            }
            Wish::CreateGroup { pattern, settings } => {
                let settings = GroupSettings::default().with(settings)?;
                match self.groups.find(tenant, name) {
                    Some(group) if group.pattern != *pattern => {
                        return Err(Error::bad_input(format!(
                            "the group {name:?} exists with the pattern {}; pick another name",
                            group.pattern
                        )));
                    }
                    Some(group) if group.settings == settings => Vec::new(),
                    Some(_) => return Err(differs("group")),
                    None => {
                        self.groups.check_new((tenant, quotas.max_groups), name, limits::GROUPS)?;
                        let ((id, home), name) = (new_id()?, name.to_owned());
                        let group =
                            GroupInfo::new(GroupId(id), name, pattern.clone(), now, home, settings);
                        vec![put_group(without_loop(group)?)]
                    }
                }
            }
            Wish::SetGroup { settings } => {
                let mut group = GroupInfo::clone(self.groups.get(tenant, name)?);
                if settings.from.is_some_and(|from| from != group.settings.from) {
                    return Err(Error::bad_input(
                        "a group's start is changed by `strandlog group reset`",
                    ));
                }
                group.settings = group.settings.with(settings)?;
                vec![put_group(without_loop(group)?)]
            }
            Wish::DeleteGroup => {
                self.groups.get(tenant, name)?;
                vec![Change::DeleteGroup { tenant, name: name.to_owned() }]
            }
            Wish::CreateTenant { quotas } => match self.tenants.find(name) {
                Some(old) if old.quotas.with(quotas)? == old.quotas => Vec::new(),
                Some(_) => return Err(differs("tenant")),
                None => {
                    self.tenants.check_new(name)?;
                    put_tenant(TenantId(new_id()?.0), Quotas::default().with(quotas)?)
                }
            },
            Wish::SetTenant { quotas } => {
                let old = self.tenants.get(name)?;
                put_tenant(old.id, old.quotas.with(quotas)?)
            }
            Wish::CloseTenant => {
                let mut changes = self.removal_of(self.tenants.get(name)?.id)?;
                changes.retain(|change| matches!(change, Change::DeleteToken { .. }));
                changes
            }
            Wish::DeleteTenant => self.removal_of(self.tenants.get(name)?.id)?,
            Wish::CreateToken { id, hash, role } => {
                let tenant = self.tenants.get(name)?.id;
                self.tokens.check_new(tenant, *id, role)?;
                let info = TokenInfo::new(*id, name.to_owned(), role.clone(), now);
                let token = Arc::new(StoredToken { tenant, info, hash: hash.clone() });
                vec![Change::PutToken { token }]
            }
            Wish::RevokeToken { id } => {
                vec![Change::DeleteToken { id: self.tokens.get(*id, |_| true)?.info.id }]
            }
            Wish::AddSchema { source, checked_against } => {
                let entry = Entry { tenant, name, id: new_id()?.0, now };
                self.add_schema(entry, source, *checked_against)?
            }
            Wish::DeleteSchema => self.delete_schema(tenant, name)?,
            Wish::AddModule { code, points } => {
                self.add_module(Entry { tenant, name, id: new_id()?.0, now }, code, points)?
            }
            Wish::RemoveModule => self.remove_module(tenant, name)?,
            Wish::CreateTable { tenant: owner, settings } => {
                let owner = owner.as_ref().map(|name| self.tenants.get(name)).transpose()?;
                let tenant = owner.map_or(tenant, |owner| owner.id);
                self.create_table(Entry { tenant, name, id: new_id()?.0, now }, settings)?
            }
            Wish::DeleteTable => vec![Change::DeleteTable { name: self.table(name)?.name.clone() }],
        })
    }

    /// The changes that delete `tenant` and all that it has.
    fn removal_of(&self, tenant: TenantId) -> Result<Vec<Change>> {
        if tenant == TenantId::DEFAULT {
            let message = format!("the tenant {DEFAULT_TENANT:?} stays; delete its topics instead");
            return Err(Error::bad_input(message));
        }
        let tokens = self.tokens.after(Some(tenant), None);
        let groups = self.groups.after(tenant, "").map(|group| group.name.clone());
        let topics = self.topics.after(tenant, "").map(|topic| topic.name.clone());
        Ok((tokens.map(|token| Change::DeleteToken { id: token.info.id }))
            .chain(groups.map(|name| Change::DeleteGroup { tenant, name }))
            .chain(topics.map(|name| Change::DeleteTopic { tenant, name }))
            .chain(self.removal_of_extensions(tenant))
            .chain([Change::DeleteTenant { tenant }])
            .collect())
    }
}

fn without_loop(group: GroupInfo) -> Result<GroupInfo> {
    match &group.settings.on_exhausted {
        OnExhausted::DeadLetter(topic) if topic == group.pattern.topic() => Err(Error::bad_input(
            format!("dead letters cannot go to {topic:?}, the group's own topic; pick another"),
        )),
        _ => Ok(group),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(catalog: &mut Catalog, name: &str, wish: Wish) -> Result<usize> {
        let changes = catalog.decide(TenantId::DEFAULT, name, &wish, 2, Timestamp(0))?;
        changes.iter().for_each(|change| catalog.apply(change));
        Ok(changes.len())
    }

    fn group(settings: GroupChange) -> Wish {
        Wish::CreateGroup { pattern: "t/**".parse().unwrap(), settings }
    }

    #[test]
    fn creating_again_succeeds_only_with_the_same_settings() {
        let catalog = &mut Catalog::default();
        assert_eq!(grant(catalog, "g", group(GroupChange::new())), Ok(1));
        assert_eq!(grant(catalog, "g", group(GroupChange::new())), Ok(0));
        let other = grant(catalog, "g", group(GroupChange::new().exclusive(true)));
        assert_eq!(other.unwrap_err().kind(), ErrorKind::BadInput);
    }

    #[test]
    fn a_deleted_tenant_leaves_nothing_and_gets_nothing_more() {
        let catalog = &mut Catalog::default();
        let quotas = TenantChange::new().max_topics(Some(1));
        grant(catalog, "acme", Wish::CreateTenant { quotas }).unwrap();
        let (id, hash, role) = (TokenId(7), String::new(), Role::Tenant);
        grant(catalog, "acme", Wish::CreateToken { id, hash, role }).unwrap();
        let (acme, topic) = (TenantId(1), Wish::CreateTopic { settings: TopicChange::new() });
        let decide = |it: &Catalog, name, wish| it.decide(acme, name, wish, 2, Timestamp(0));
        let group = group(GroupChange::new());
        for wish in [&topic, &group] {
            decide(catalog, "t", wish).unwrap().iter().for_each(|change| catalog.apply(change));
        }
        assert!(decide(catalog, "u", &topic).unwrap_err().message().contains("max-topics is 1"));

        let rebuilt = &mut Catalog::default();
        catalog.changes().for_each(|change| rebuilt.apply(&change));
        assert_eq!(grant(rebuilt, "acme", Wish::DeleteTenant), Ok(4));
        assert_eq!(rebuilt.changes().collect::<Vec<_>>(), [Change::UsedIds(3)]);
        assert_eq!(decide(rebuilt, "t", &topic).unwrap_err().kind(), ErrorKind::Denied);
    }

    #[test]
    fn no_id_is_used_again() {
        let catalog = &mut Catalog::default();
        let topic = || Wish::CreateTopic { settings: TopicChange::new() };
        grant(catalog, "t", topic()).unwrap();
        grant(catalog, "g", group(GroupChange::new())).unwrap();
        grant(catalog, "t", Wish::DeleteTopic).unwrap();
        assert_eq!(catalog.groups.get(TenantId::DEFAULT, "g").unwrap().id, GroupId(3));
        grant(catalog, "g", Wish::DeleteGroup).unwrap();

        let rebuilt = &mut Catalog::default();
        catalog.changes().for_each(|change| rebuilt.apply(&change));
        grant(rebuilt, "t", topic()).unwrap();
        assert_eq!(rebuilt.topics.get(TenantId::DEFAULT, "t").unwrap().id, TopicId(4));
    }
}
