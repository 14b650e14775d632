//! What each request needs of a token. A new request does not compile until it has a rule here.
//!
//! Names are only ever looked up in the pass's own tenant, so no answer depends on another's.

use strandlog_engine::catalog::Catalog;
use strandlog_model::batch::Item;
use strandlog_model::bytes::Reader;
use strandlog_model::{
    Action, Allow, Error, GroupChange, GroupInfo, Key, OnExhausted, Pattern, Result, Role, limits,
};
use strandlog_wire::call::Request;

use super::{Pass, denied};

impl Pass {
    /// Checks that it allows `request`. A listing is allowed, and shows only what it may see.
    pub fn check(&self, catalog: &Catalog, request: &Request) -> Result<()> {
        use Request::*;
        let group = |name: &str| catalog.groups.find(self.tenant, name);
        let on_group = |name: &str| match group(name) {
            Some(group) => self.check_group(group),
            None => self.has_any(Action::Consume),
        };
        match request {
            Hello { .. } | PeerHello { .. } | Ping {} | Nodes {} => Ok(()),
            Peer { .. } => Err(denied("only another node of the cluster may make this call")),
            DrainNode { .. } => self.is_admin(),
            Stats {} | ClusterStatus {} | ListTenants { .. } | ListUsage { .. } => {
                self.is_unscoped()
            }
            GetTenant { name } | TenantUsage { name } => {
                self.is_unscoped().and_then(|()| self.reaches(catalog, name))
            }
            CreateTenant { .. } | SetTenant { .. } | DeleteTenant { .. } => self.is_admin(),
            CreateToken { role, .. } if role.is_server_wide() => self.is_admin(),
            CreateToken { tenant, .. } | ListTokens { tenant: Some(tenant), .. } => {
                self.owns_tenant().and_then(|()| self.reaches(catalog, tenant))
            }
            RevokeToken { id } => {
                self.owns_tenant()?;
                catalog.tokens.get(*id, |token| self.sees_token(token)).map(drop)
            }
            ListTokens { tenant: None, .. }
            | Flush {}
            | CreateTopic { .. }
            | SetTopic { .. }
            | DeleteTopic { .. }
            | AddSchema { .. }
            | DeleteSchema { .. }
            | AddExtension { .. }
            | RemoveExtension { .. } => self.owns_tenant(),
            // The server writes a table with its own rights, wherever it is told to.
            CreateTable { .. }
            | GetTable { .. }
            | ListTables { .. }
            | SyncTable { .. }
            | DeleteTable { .. } => self.is_admin(),
            GetSchema { .. }
            | GetSchemaById { .. }
            | ListSchemas { .. }
            | ListExtensions { .. } => self.scope().map(drop),

            ListTopics { .. } | ListGroups { .. } | Epoch {} => self.scope().map(drop),
            GetTopic { name } => self.touches(None, name),
            UseTopic { name } => self.touches(Some(Action::Append), name),
            ListGaps { topic, .. } => self.touches(Some(Action::Read), topic),
            TopicUsage { name } | Extent { topic: name, .. } => {
                self.covers_topic(Action::Read, name)
            }
            DeleteKey { key } => self.covers(Action::Delete, &key.clone().into()),
            KeyStart { key } => self.covers(Action::Read, &key.clone().into()),
            Read { selection, .. } => self.covers(Action::Read, &selection.pattern),
            Keys { pattern, .. } | CountKeys { pattern } => self.covers(Action::Read, pattern),
            // Its records are checked once their keys are known.
            Wait { .. } => self.has_any(Action::Append),

            CreateGroup { name, pattern, settings } => {
                self.covers(Action::Consume, pattern)?;
                on_group(name).and_then(|()| self.check_dead_letters(pattern, settings))
            }
            SetGroup { name, settings } => {
                on_group(name)?;
                group(name).map_or(Ok(()), |it| self.check_dead_letters(&it.pattern, settings))
            }
            DeleteGroup { name }
            | GetGroup { name }
            | GroupStatus { name }
            | StuckKeys { name, .. }
            | WhyKey { name, .. }
            | RetryKeys { name, .. }
            | SkipRecord { name, .. }
            | ResetGroup { name, .. } => on_group(name),
            // The group is checked once its id has been looked up.
            Join { .. } => self.has_any(Action::Consume),
        }
    }

    /// Checks that it may run and consume `group`.
    pub fn check_group(&self, group: &GroupInfo) -> Result<()> {
        self.sees_group(group)
            .then_some(())
            .ok_or_else(|| denied("this token may not consume all of that group's keys"))
    }

    /// Checks that it may append each of a batch's `records`. A malformed one is the shard's to refuse.
    #[inline]
    pub fn check_batch(&self, records: &[u8]) -> Result<()> {
        let Some(allows) = self.scope()? else { return Ok(()) };
        if records.is_empty() {
            return self.has_any(Action::Append);
        }
        let mut input = Reader::new(records);
        while !input.is_empty()
            && let Ok(item) = Item::decode(&mut input)
        {
            // The shard takes only batches whose keys are all of one topic.
            if self.check_key(allows, Action::Append, item.body.key)?.pattern.is_whole_topic() {
                break;
            }
        }
        Ok(())
    }

    /// Checks that it may append to `key`.
    pub fn check_append(&self, key: &[u8]) -> Result<()> {
        self.scope()?.map_or(Ok(()), |allows| self.check_key(allows, Action::Append, key).map(drop))
    }

    /// A snapshot takes history away from readers, so it needs more than an append does.
    pub fn check_snapshot(&self, key: &Key) -> Result<()> {
        let key = key.clone().into();
        self.covers(Action::Append, &key).and_then(|()| self.covers(Action::Read, &key))
    }

    /// Whether it may know of the topic `name`.
    pub fn sees_topic(&self, name: &str) -> bool {
        self.allows(|it| it.pattern.topic() == name)
    }

    /// Whether it may know of `group`.
    pub fn sees_group(&self, group: &GroupInfo) -> bool {
        self.allows(|it| it.action == Action::Consume && it.pattern.covers(&group.pattern))
    }

    fn allows(&self, fits: impl Fn(&Allow) -> bool) -> bool {
        self.scope().is_ok_and(|scope| scope.is_none_or(|allows| allows.iter().any(fits)))
    }

    /// Its scope, or `None` if it has all of its tenant.
    #[inline]
    pub fn scope(&self) -> Result<Option<&[Allow]>> {
        match &self.role {
            Role::Admin | Role::Tenant => Ok(None),
            Role::Scoped(allows) => Ok(Some(allows)),
            Role::Monitor => Err(denied("this token may only see figures")),
        }
    }

    fn check_key<'a>(&self, allows: &'a [Allow], action: Action, key: &[u8]) -> Result<&'a Allow> {
        let found = allows.iter().find(|it| it.action == action && it.pattern.matches(key));
        found.ok_or_else(|| {
            let shown = &key[..key.len().min(limits::KEY_BYTES)];
            self.lacks(action, String::from_utf8_lossy(shown))
        })
    }

    fn check_dead_letters(&self, pattern: &Pattern, settings: &GroupChange) -> Result<()> {
        let Some(OnExhausted::DeadLetter(topic)) = &settings.on_exhausted else { return Ok(()) };
        match Pattern::new(format!("{topic}/{pattern}")) {
            Ok(letters) => self.covers(Action::Append, &letters),
            Err(_) => self.covers_topic(Action::Append, topic),
        }
        .map_err(|error| error.at("the group's dead letters"))
    }

    /// Checks that its scope has an entry that `fits`.
    fn needs(&self, fits: impl Fn(&Allow) -> bool, lack: impl FnOnce() -> Error) -> Result<()> {
        match self.scope()? {
            Some(allows) if !allows.iter().any(fits) => Err(lack()),
            _ => Ok(()),
        }
    }

    fn covers(&self, action: Action, keys: &Pattern) -> Result<()> {
        self.needs(|it| it.action == action && it.pattern.covers(keys), || self.lacks(action, keys))
    }

    fn covers_topic(&self, action: Action, name: &str) -> Result<()> {
        self.needs(
            |it| it.action == action && it.pattern.is_whole_topic() && it.pattern.topic() == name,
            || self.lacks(action, format_args!("{name}/**")),
        )
    }

    /// Checks that it may do `action`, or anything, to some key of the topic `name`.
    fn touches(&self, action: Option<Action>, name: &str) -> Result<()> {
        self.needs(
            |it| action.is_none_or(|action| it.action == action) && it.pattern.topic() == name,
            || match action {
                Some(action) => self.lacks(action, format_args!("any key of {name}")),
                None => denied(format!("this token may not use the topic {name:?}")),
            },
        )
    }

    fn has_any(&self, action: Action) -> Result<()> {
        self.needs(|it| it.action == action, || self.lacks(action, "anything"))
    }

    fn lacks(&self, action: Action, keys: impl std::fmt::Display) -> Error {
        let allows = self.scope().ok().flatten().unwrap_or_default();
        let allows: Vec<_> = allows.iter().map(Allow::to_string).collect();
        let verb = if action == Action::Append { "append to" } else { action.name() };
        denied(format!("this token may not {verb} {keys}; it allows {}", allows.join(", ")))
    }

    fn is_admin(&self) -> Result<()> {
        (self.role == Role::Admin).then_some(()).ok_or_else(|| {
            denied("this needs an admin token, like admin.token in the server's data directory")
        })
    }

    fn is_unscoped(&self) -> Result<()> {
        match self.role {
            Role::Scoped(_) => Err(denied("this needs a token that was made without --allow")),
            _ => Ok(()),
        }
    }

    fn owns_tenant(&self) -> Result<()> {
        self.scope().and_then(|_| self.is_unscoped())
    }

    /// The same refusal, whether or not there is a tenant called `name`.
    fn reaches(&self, catalog: &Catalog, name: &str) -> Result<()> {
        let own = catalog.tenants.by_id(self.tenant)?;
        match self.role.is_server_wide() || own.name == name {
            true => Ok(()),
            false => Err(denied(format!("this token is for the tenant {:?} alone", own.name))),
        }
    }
}
