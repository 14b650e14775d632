//! What an append that waits for a group may be told.

use strandlog_model::GroupId;
use strandlog_model::wait::{Miss, Resumption, Verdict};

use super::{Fate, Model, Owed, Serial};

impl Owed {
    /// What a consumer replies to it.
    pub fn reply(self) -> Vec<u8> {
        format!("{self:?}").into_bytes()
    }
}

impl Model {
    /// Whether the record of a wait is still that of the batch `serial`. `None` if a repair hides that.
    pub fn has_batch(&self, asked: &Resumption, serial: Serial) -> Option<bool> {
        let record = self.topics.get(&asked.topic)?.records.get(asked.end.0 as usize - 1);
        let is_there = record.is_some_and(|it| it.serial == serial && it.fate == Fate::Kept);
        (is_there || !self.is_scarred).then_some(is_there)
    }

    pub fn may_wait_for_a_repair(&self, group: GroupId) -> bool {
        self.groups.contains_key(&group) && self.is_held_back(group)
    }

    /// Checks the verdict on a record. An ack that it tells of must outlast what the topic does.
    pub fn heard(&mut self, asked: &Resumption, serial: Serial, verdict: &Verdict) {
        let (topic, offset) = (&self.topics[&asked.topic], asked.end.0 as usize - 1);
        let owed = Owed { group: asked.groups[0], topic: asked.topic, offset };
        let Some(record) = topic.records.get(offset).filter(|it| it.serial == serial) else {
            return assert!(self.is_scarred, "a record that a crash took is {verdict:?}");
        };
        let (group, name) = (&self.groups[&owed.group], record.name());
        if let Verdict::Missed(miss) = verdict {
            let is_done = record.fate != Fate::Kept || !group.is_owed(record, topic.limits.drops);
            assert!(is_done, "{name} is still owed, and its producer is told {miss:?}");
            assert!(*miss != Miss::TimedOut, "only a client times a wait out");
            return self.thread.trace.count("waits_missed");
        }
        assert!(
            group.mark(record).is_acked(),
            "{name} has no ack, and its producer is told of one"
        );
        if let Verdict::Acked(Some(reply)) = verdict {
            assert_eq!(**reply, owed.reply(), "{name} gets another's reply");
            self.thread.trace.count("replies");
        }
        self.thread.trace.count("waits_acked");
        if !topic.was_local {
            self.stored(&[owed]);
        } else if !topic.was_buffered {
            self.confirmed(&[owed]);
        }
    }
}
