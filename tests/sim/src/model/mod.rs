//! What one shard ought to hold, with no regard for cost. Each check is an assertion.
//!
//! Batches are numbered in the order in which the shard took them. A crash may lose any
//! suffix of that order, as long as nobody was told that a batch in it is on the disk.

mod appends;
mod crashes;
mod groups;
mod reads;
mod removals;
mod waits;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use strandlog_engine::Presence;
use strandlog_engine::catalog::Change;
use strandlog_model::bytes::Reader;
use strandlog_model::record::{Body, Stamp, Stored};
use strandlog_model::{Durability, Gap, GroupId, Timestamp, TopicId, TopicInfo};

use self::{appends::Answers, groups::Group, groups::Mark, removals::Exit, removals::Limits};
pub use self::{crashes::AtRisk, groups::Owed, reads::Cursor, reads::Reading};
use crate::host::Thread;

/// A batch's place among all that the shard has taken, from 1.
pub type Serial = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Kept,
    /// Damage took it, and a repair has given it up.
    Lost,
    /// A gap covers its offset, which never had a record.
    Void,
}

struct Record {
    serial: Serial,
    fate: Fate,
    stamp: Stamp,
    key: Rc<[u8]>,
    /// The encoded body.
    body: Vec<u8>,
    /// What each group has done with it.
    marks: BTreeMap<GroupId, Mark>,
    /// The record that its key had last before it, also if that was lost or forgotten.
    before: Option<usize>,
    exit: Exit,
}

impl Record {
    fn body(&self) -> Body<'_> {
        Body::decode(&mut Reader::new(&self.body)).unwrap()
    }

    fn name(&self) -> String {
        let (key, Stamp { version, offset, .. }) = (String::from_utf8_lossy(&self.key), self.stamp);
        format!("version {version} of {key}, at offset {offset}")
    }
}

/// A topic's share of the shard.
struct Topic {
    info: Arc<TopicInfo>,
    records: Vec<Record>,
    /// The offset of each key's newest record.
    heads: BTreeMap<Rc<[u8]>, usize>,
    /// So many records have been acknowledged to a producer, and must be visible.
    answered: usize,
    /// If it never was, then whatever it has shown to anybody is on the disk.
    was_buffered: bool,
    /// If its durability always was `store`, then that is in the store.
    was_local: bool,
    gaps: Vec<Gap>,
    limits: Limits,
    /// What the shard last said was left of it.
    seen: Option<Presence>,
    /// The keys whose deletion is under way, and may take records that are still to come.
    deleting: Vec<Rc<[u8]>>,
}

impl Topic {
    /// The record at `offset` and those before it in its key, lost or not.
    fn chain(&self, offset: Option<usize>) -> impl Iterator<Item = &Record> {
        let before = |record: &&Record| Some(&self.records[record.stamp.previous?.0 as usize]);
        std::iter::successors(offset.map(|offset| &self.records[offset]), before)
    }

    /// The records that `key` has, newest first.
    fn history(&self, key: &[u8]) -> impl Iterator<Item = &Record> {
        self.chain(self.heads.get(key).copied()).filter(|record| record.fate == Fate::Kept)
    }

    /// All that `key` has ever had, newest first.
    fn lineage(&self, key: &[u8]) -> impl Iterator<Item = &Record> {
        let head = self.heads.get(key).map(|&offset| &self.records[offset]);
        std::iter::successors(head, |record| Some(&self.records[record.before?]))
    }

    fn pop(&mut self) -> Option<Record> {
        let record = self.records.pop()?;
        match record.before {
            Some(before) => self.heads.insert(record.key.clone(), before),
            None => self.heads.remove(&record.key),
        };
        Some(record)
    }
}

pub struct Model {
    thread: Rc<Thread>,
    /// Deleted ones stay until the next start, since the shard may still be at work on them.
    topics: BTreeMap<TopicId, Topic>,
    groups: BTreeMap<GroupId, Group>,
    answers: Answers,
    last: Serial,
    /// The batches up to this one must survive any crash.
    vouched: Serial,
    /// And those up to this one the loss of the machine.
    stored: Serial,
    /// The newest broker time, and that of the records which have survived a crash.
    time: Timestamp,
    durable_time: Timestamp,
    pub at_risk: AtRisk,
    /// The shard may have met a flipped bit at some time.
    pub is_scarred: bool,
    /// There has been a repair since the last start.
    is_repaired: bool,
    /// The machine has been lost since then.
    is_restored: bool,
    /// How often it has asked the shard what is left.
    looks: u64,
}

impl Model {
    pub fn new(thread: Rc<Thread>) -> Self {
        let (topics, groups, answers, last, vouched, time, durable_time) = Default::default();
        let (stored, at_risk, is_scarred, is_repaired, is_restored) = Default::default();
        Self {
            thread,
            topics,
            groups,
            answers,
            last,
            vouched,
            stored,
            time,
            durable_time,
            at_risk,
            is_scarred,
            is_repaired,
            is_restored,
            looks: 0,
        }
    }

    /// Follows the catalog.
    pub fn follow(&mut self, change: &Change) {
        match change {
            Change::PutTopic { topic: info, .. } => {
                let (records, heads, answered, was_buffered, was_local, gaps) = Default::default();
                let new = Topic {
                    info: info.clone(),
                    records,
                    heads,
                    answered,
                    was_buffered,
                    was_local,
                    gaps,
                    limits: Limits::default(),
                    seen: None,
                    deleting: Vec::new(),
                };
                let topic = self.topics.entry(info.id).or_insert(new);
                topic.limits.tighten(&info.settings);
                topic.was_buffered |= info.settings.durability == Durability::Buffered;
                topic.was_local |= info.settings.durability != Durability::Store;
            }
            Change::PutGroup { group: info, .. } => {
                self.groups.entry(info.id).or_insert_with(|| Group::new(info.clone()));
            }
            _ => {}
        }
    }

    /// The last batch that the shard has taken.
    pub fn last(&self) -> Serial {
        self.last
    }

    /// Notes that somebody was told that all up to the batch `serial` is on the disk.
    pub fn vouch(&mut self, serial: Serial) {
        self.vouched = self.vouched.max(serial);
    }

    /// The same, and in the store.
    pub fn vouch_stored(&mut self, serial: Serial) {
        self.vouch(serial);
        self.stored = self.stored.max(serial);
    }

    /// Checks a record that a reader or a consumer was given, and gives its offset.
    fn shown(&mut self, Stored { stamp, body, .. }: &Stored<'_>) -> usize {
        let (topic, offset) = (&self.topics[&stamp.topic], stamp.offset.0 as usize);
        let record = topic.records.get(offset);
        let record = record.unwrap_or_else(|| panic!("{stamp:?} is served but was never stored"));
        assert_eq!(record.fate, Fate::Kept, "{stamp:?} is served from a gap");
        assert_eq!(*stamp, record.stamp, "{} is served with another stamp", record.name());
        let is_own = body.is_snapshot || *body == record.body();
        assert!(is_own, "{} is served with other bytes", record.name());
        if !topic.was_local {
            self.vouch_stored(record.serial);
        } else if !topic.was_buffered {
            self.vouch(record.serial);
        }
        offset
    }
}
