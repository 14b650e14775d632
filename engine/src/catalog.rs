//! The names, ids and settings of topics and groups.
//!
//! One writer decides each [`Change`] and makes it durable. Every shard then
//! applies it to a copy of its own, so reading the catalog takes no lock.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strandlog_model::{
    Error, ErrorKind, GroupChange, GroupId, GroupInfo, GroupSettings, OnExhausted, Pattern, Result,
    ShardId, TenantId, Timestamp, TopicChange, TopicId, TopicInfo, TopicSettings, check_name,
    limits,
};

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
}

/// Entries by tenant and name.
#[derive(Clone, Debug)]
pub struct Names<T> {
    what: &'static str,
    tenants: BTreeMap<TenantId, BTreeMap<String, Arc<T>>>,
    len: usize,
}

impl<T> Names<T> {
    fn new(what: &'static str) -> Self {
        Self { what, tenants: BTreeMap::new(), len: 0 }
    }

    /// The entry called `name`, if there is one.
    pub fn find(&self, tenant: TenantId, name: &str) -> Option<&Arc<T>> {
        self.tenants.get(&tenant)?.get(name)
    }

    /// The entry called `name`, or an error that says there is none.
    pub fn get(&self, tenant: TenantId, name: &str) -> Result<&Arc<T>> {
        let what = self.what;
        check_name(what, name)?;
        self.find(tenant, name).ok_or_else(|| {
            let message =
                format!("there is no {what} {name:?}; `strandlog {what} list` shows them");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// A tenant's entries whose names sort after `name`.
    pub fn after(&self, tenant: TenantId, name: &str) -> impl Iterator<Item = &Arc<T>> {
        let range = (Bound::Excluded(name), Bound::Unbounded);
        let names = self.tenants.get(&tenant).map(|names| names.range::<str, _>(range));
        names.into_iter().flatten().map(|(_, entry)| entry)
    }

    fn all(&self) -> impl Iterator<Item = (TenantId, Arc<T>)> {
        self.tenants
            .iter()
            .flat_map(|(&tenant, names)| names.values().map(move |e| (tenant, e.clone())))
    }

    fn put(&mut self, tenant: TenantId, name: &str, entry: &Arc<T>) {
        let former = self.tenants.entry(tenant).or_default().insert(name.to_owned(), entry.clone());
        self.len += usize::from(former.is_none());
    }

    fn delete(&mut self, tenant: TenantId, name: &str) {
        let former = self.tenants.get_mut(&tenant).and_then(|names| names.remove(name));
        self.len -= usize::from(former.is_some());
    }

    fn check_new(&self, name: &str, limit: usize) -> Result<()> {
        check_name(self.what, name)?;
        if self.len < limit {
            return Ok(());
        }
        let message = format!("the server has {limit} {}s, its limit; delete some", self.what);
        Err(Error::new(ErrorKind::Limit, message))
    }
}

/// A state of the catalog.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// Every topic.
    pub topics: Names<TopicInfo>,
    /// Every group.
    pub groups: Names<GroupInfo>,
    last_id: u32,
}

impl Default for Catalog {
    fn default() -> Self {
        Self { topics: Names::new("topic"), groups: Names::new("group"), last_id: 0 }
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
            Change::DeleteTopic { tenant, name } => self.topics.delete(*tenant, name),
            Change::PutGroup { tenant, group } => {
                id = group.id.0;
                self.groups.put(*tenant, &group.name, group);
            }
            Change::DeleteGroup { tenant, name } => self.groups.delete(*tenant, name),
            Change::UsedIds(last) => id = *last,
        }
        self.last_id = self.last_id.max(id);
    }

    /// The fewest changes that lead from nothing to this state.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let topics = self.topics.all().map(|(tenant, topic)| Change::PutTopic { tenant, topic });
        let groups = self.groups.all().map(|(tenant, group)| Change::PutGroup { tenant, group });
        std::iter::once(Change::UsedIds(self.last_id)).chain(topics).chain(groups)
    }

    /// The highest id that was ever given out.
    pub fn last_id(&self) -> u32 {
        self.last_id
    }

    /// The changes that grant `wish` for the topic or group `name`; none if it is so already.
    pub fn decide(
        &self,
        tenant: TenantId,
        name: &str,
        wish: &Wish,
        shards: u16,
        now: Timestamp,
    ) -> Result<Vec<Change>> {
        let mut last_id = self.last_id;
        let mut new_id = || {
            last_id = last_id.checked_add(1).filter(|&id| id < 1 << 31).ok_or_else(|| {
                Error::new(ErrorKind::Limit, "the catalog has given out all of its 2^31 ids")
            })?;
            Ok::<_, Error>((last_id, ShardId((last_id % u32::from(shards)) as u16)))
        };
        let put_topic = |topic| vec![Change::PutTopic { tenant, topic: Arc::new(topic) }];
        let put_group = |group| Change::PutGroup { tenant, group: Arc::new(group) };
        let differs = |what: &str| {
            Error::bad_input(format!(
                "the {what} {name:?} exists with other settings; \
                 see them with `strandlog {what} show`, and change them with `strandlog {what} set`"
            ))
        };
        Ok(match wish {
            Wish::CreateTopic { settings } => match self.topics.find(tenant, name) {
                Some(topic) if topic.settings.with(settings)? == topic.settings => Vec::new(),
                Some(_) => return Err(differs("topic")),
                None => {
                    self.topics.check_new(name, limits::TOPICS)?;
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
                        self.groups.check_new(name, limits::GROUPS)?;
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
        })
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
