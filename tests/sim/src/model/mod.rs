//! What one shard ought to hold, with no regard for cost. Each check is an assertion.
//!
//! Batches are numbered in the order in which the shard took them. A crash may lose any
//! suffix of that order, as long as nobody was told that a batch in it is on the disk.

mod appends;
mod groups;
mod reads;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use strandlog_engine::catalog::Change;
use strandlog_model::bytes::Reader;
use strandlog_model::record::{Body, Stamp, Stored};
use strandlog_model::{Durability, GroupId, Timestamp, TopicId, TopicInfo};

use self::{appends::Answers, groups::Group, groups::Mark};
pub use self::{groups::Owed, reads::Cursor};
use crate::host::Thread;
use crate::say;

/// A batch's place among all that the shard has taken, from 1.
pub type Serial = u64;

struct Record {
    serial: Serial,
    stamp: Stamp,
    key: Rc<[u8]>,
    /// The encoded body.
    body: Vec<u8>,
    /// What each group has done with it.
    marks: BTreeMap<GroupId, Mark>,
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
}

impl Topic {
    /// The records of `key`, newest first.
    fn history(&self, key: &[u8]) -> impl Iterator<Item = &Record> {
        let head = self.heads.get(key).map(|&offset| &self.records[offset]);
        std::iter::successors(head, |record| self.before(record))
    }

    fn before(&self, record: &Record) -> Option<&Record> {
        record.stamp.previous.map(|offset| &self.records[offset.0 as usize])
    }

    fn pop(&mut self) -> Option<Record> {
        let record = self.records.pop()?;
        match record.stamp.previous {
            Some(previous) => self.heads.insert(record.key.clone(), previous.0 as usize),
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
    /// The newest broker time, and that of the records which have survived a crash.
    time: Timestamp,
    durable_time: Timestamp,
}

impl Model {
    pub fn new(thread: Rc<Thread>) -> Self {
        let (topics, groups, answers, last, vouched, time, durable_time) = Default::default();
        Self { thread, topics, groups, answers, last, vouched, time, durable_time }
    }

    /// Follows the catalog.
    pub fn follow(&mut self, change: &Change) {
        match change {
            Change::PutTopic { topic: info, .. } => {
                let (records, heads, answered, was_buffered) = Default::default();
                let new = Topic { info: info.clone(), records, heads, answered, was_buffered };
                let topic = self.topics.entry(info.id).or_insert(new);
                topic.was_buffered |= info.settings.durability == Durability::Buffered;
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

    /// Checks a record that a reader or a consumer was given, and gives its offset.
    fn shown(&mut self, Stored { stamp, body, .. }: &Stored<'_>) -> usize {
        let (topic, offset) = (&self.topics[&stamp.topic], stamp.offset.0 as usize);
        let record = topic.records.get(offset);
        let record = record.unwrap_or_else(|| panic!("{stamp:?} is served but was never stored"));
        assert_eq!(*stamp, record.stamp, "{} is served with another stamp", record.name());
        assert!(*body == record.body(), "{} is served with other bytes", record.name());
        if !topic.was_buffered {
            self.vouch(record.serial);
        }
        offset
    }

    /// Checks how many records a start has `kept` of each topic there is, and forgets the others.
    pub fn recovered(&mut self, kept: &BTreeMap<TopicId, u64>) {
        say!(self.thread, "it has kept {kept:?}; batch {} was vouched for", self.vouched);
        let mut survived = self.vouched;
        for (id, &count) in kept.iter().filter(|&(_, &count)| count > 0) {
            let last = self.topics[id].records.get(count as usize - 1);
            let last = last.unwrap_or_else(|| panic!("topic {id} has records that nobody stored"));
            survived = survived.max(last.serial);
        }
        let all = self.topics.values().flat_map(|topic| &topic.records);
        let times = all.filter(|record| record.serial <= survived).map(|record| record.stamp.time);
        self.durable_time = times.fold(self.durable_time, Timestamp::max);
        self.topics.retain(|id, _| kept.contains_key(id));
        for (id, topic) in &mut self.topics {
            while topic.records.len() > kept[id] as usize {
                let (was_answered, lost) =
                    (topic.records.len() <= topic.answered, topic.pop().unwrap());
                let name = lost.name();
                assert!(
                    lost.serial > self.vouched,
                    "{name} was said to be on the disk, and is lost"
                );
                assert!(lost.serial > survived, "{name} is lost, but not all after it or with it");
                let trace = &self.thread.trace;
                trace.count(if was_answered { "lost_buffered_records" } else { "lost_records" });
                trace.add("lost_acked_records", lost.marks.values().any(Mark::is_acked).into());
            }
            topic.answered = topic.records.len();
            let marks = topic.records.iter_mut().flat_map(|record| record.marks.values_mut());
            marks.for_each(|mark| mark.recovered(survived));
        }
        self.answers.recovered(survived, |topic| kept.contains_key(&topic));
        // The shard serves all that it has recovered, so that has to stay.
        (self.vouched, self.time) = (self.last, self.durable_time);
    }
}
