//! What a group may deliver, and what it must.
//!
//! It knows nothing of timers or of who holds which key, so that no fault can confuse it.
//! The engine's own tests check those, with fewer faults.

use std::collections::BTreeSet;
use std::sync::Arc;

use strandlog_model::record::{Body, Stored};
use strandlog_model::{
    Gap, GapReason, GroupId, GroupInfo, OnExhausted, Order, Start, TopicId, Version,
};

use super::{Fate, Model, Record, Serial};
use crate::say;

/// What one group has done with one record.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mark {
    /// The highest attempt at it that a consumer may have failed.
    attempts: u32,
    ack: Ack,
    /// An ack of it has been undone. That may still be in the log, where a later repair finds it.
    was_acked: bool,
    /// Its dead letter is on the disk, an operator has asked to skip it, or its loss was told.
    is_excused: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Ack {
    #[default]
    None,
    /// Given in this life.
    Given,
    /// And it lies in the log in front of the batch after this one.
    Logged(Serial),
    /// Given before a crash that may have lost it.
    Doubtful,
    /// An operator has been told that it is skipped. A delivery may be on its way even so.
    Skipped,
    Confirmed,
    /// And in the store.
    Stored,
}

impl Mark {
    pub fn is_acked(&self) -> bool {
        self.ack != Ack::None
    }

    pub fn lose_machine(&mut self) {
        if ![Ack::None, Ack::Stored].contains(&self.ack) {
            self.ack = Ack::Doubtful;
        }
    }

    pub fn recovered(&mut self, survived: Serial, has_lost_acks: bool) {
        self.ack = match self.ack {
            Ack::None if !self.was_acked => Ack::None,
            _ if has_lost_acks => Ack::Doubtful,
            Ack::Logged(after) if after < survived => Ack::Confirmed,
            Ack::Given | Ack::Logged(_) => Ack::Doubtful,
            Ack::Skipped => Ack::Confirmed,
            settled => settled,
        };
    }
}

pub(super) struct Group {
    info: Arc<GroupInfo>,
    /// The takeovers that consumers were told of.
    epochs: BTreeSet<u64>,
    has_refused_letter: bool,
    /// It has told of damage, and may hold keys back until a repair.
    pub is_held_back: bool,
    /// The shard has been seen to have it.
    pub has_begun: bool,
}

impl Record {
    pub fn excuse(&mut self, group: GroupId) {
        self.marks.entry(group).or_default().is_excused = true;
    }
}

impl Group {
    pub fn new(info: Arc<GroupInfo>) -> Self {
        let (epochs, has_refused_letter, is_held_back, has_begun) = Default::default();
        Self { info, epochs, has_refused_letter, is_held_back, has_begun }
    }

    pub fn mark(&self, record: &Record) -> Mark {
        record.marks.get(&self.info.id).copied().unwrap_or_default()
    }

    pub fn matches(&self, record: &Record) -> bool {
        self.info.pattern.matches(&*record.key)
    }

    fn wants(&self, record: &Record) -> bool {
        let is_early =
            self.info.settings.from == Start::Now && record.stamp.time < self.info.created;
        record.fate != Fate::Void && !is_early && self.matches(record)
    }

    fn is_exhausted(&self, mark: Mark) -> bool {
        (1..=mark.attempts).contains(&self.info.settings.max_attempts)
    }

    /// Whether it has no cause to go past `record`, in a topic whose limits are `dropping` what is owed or not.
    pub fn is_owed(&self, record: &Record, dropping: bool) -> bool {
        let exit = &record.exit;
        if exit.is_removed() || dropping && exit.has_expired {
            return false;
        }
        let (mark, skips) =
            (self.mark(record), self.info.settings.on_exhausted == OnExhausted::Skip);
        self.wants(record)
            && !(mark.is_acked() || mark.is_excused || skips && self.is_exhausted(mark))
    }
}

/// A record as one group has it.
#[derive(Clone, Copy, Debug)]
pub struct Owed {
    pub(super) group: GroupId,
    pub(super) topic: TopicId,
    pub(super) offset: usize,
}

impl Model {
    fn mark(&mut self, Owed { group, topic, offset }: Owed) -> &mut Mark {
        self.topics.get_mut(&topic).unwrap().records[offset].marks.entry(group).or_default()
    }

    /// Checks a delivery, and gives its records.
    pub fn delivered(&mut self, id: GroupId, attempt: u32, records: &[Stored<'_>]) -> Vec<Owed> {
        let mut run = Vec::<Owed>::new();
        for stored in records {
            assert!(!stored.body.is_snapshot, "group {id} delivers a snapshot");
            let offset = self.shown(stored);
            let (group, topic) = (&self.groups[&id], &self.topics[&stored.stamp.topic]);
            let record = &topic.records[offset];
            say!(self.thread, "group {id} delivers {}, attempt {attempt}", record.name());
            // Where damage hides a group's start, it starts early.
            let is_early = self.is_scarred && group.info.pattern.matches(&*record.key);
            assert!(
                group.wants(record) || is_early,
                "group {id} delivers {}, not its own",
                record.name()
            );
            let is_in_order =
                group.info.settings.exclusive && topic.info.settings.order == Order::Total;
            let is_kept = |record: &&Record| record.fate == Fate::Kept;
            let before = topic.records[..offset].iter().rfind(is_kept).filter(|_| is_in_order);
            for before in before.into_iter().chain(topic.chain(Some(offset)).skip(1).find(is_kept))
            {
                let is_along = run.iter().any(|owed| owed.offset as u64 == before.stamp.offset.0);
                assert!(
                    is_along || !group.is_owed(before, topic.limits.drops),
                    "group {id} passes over {}",
                    before.name()
                );
            }
            // To go back to this record is to go back on the acks of all later ones of its key.
            let (mut undone, own) = (Vec::new(), Owed { group: id, topic: topic.info.id, offset });
            for later in
                topic.history(&record.key).take_while(|r| r.stamp.offset >= record.stamp.offset)
            {
                match group.mark(later).ack {
                    Ack::None | Ack::Skipped => {}
                    Ack::Doubtful => undone.push(later.stamp.offset.0 as usize),
                    ack => panic!("group {id} goes back on the ack of {}: {ack:?}", later.name()),
                }
            }
            self.thread.trace.add("repeated_records", undone.len() as u64);
            for offset in undone {
                let mark = self.mark(Owed { offset, ..own });
                (mark.ack, mark.was_acked) = (Ack::None, true);
            }
            let attempts = &mut self.mark(own).attempts;
            *attempts = if run.is_empty() { attempt } else { 1 }.max(*attempts);
            run.push(own);
        }
        run
    }

    /// Notes that a consumer was told of a gap.
    pub fn told(&mut self, id: GroupId, topic: TopicId, gap: &Gap) {
        say!(self.thread, "group {id} tells of {gap:?}");
        if gap.reason == GapReason::Damaged {
            self.groups.get_mut(&id).unwrap().is_held_back = true;
            return self.thread.trace.count("damage_told_to_groups");
        }
        self.thread.trace.count("gaps_told_to_groups");
        for offset in gap.offsets.start.0 as usize..gap.offsets.end.0 as usize {
            let Record { fate, ref exit, .. } = self.topics[&topic].records[offset];
            let is_there = fate == Fate::Kept && !exit.is_removed();
            assert!(!is_there, "group {id} calls offset {offset} lost, which is not");
            if fate == Fate::Lost {
                self.mark(Owed { group: id, topic, offset }).is_excused = true;
            }
        }
    }

    pub fn is_held_back(&self, id: GroupId) -> bool {
        self.groups[&id].is_held_back
    }

    /// Notes acks that the group has taken.
    pub fn acked(&mut self, records: &[Owed]) {
        for &owed in records {
            let ack = &mut self.mark(owed).ack;
            *ack = if *ack == Ack::None { Ack::Given } else { *ack };
        }
    }

    /// Notes that acks are in the log by now.
    pub fn logged(&mut self, records: &[Owed]) {
        let last = self.last;
        for &owed in records {
            let ack = &mut self.mark(owed).ack;
            *ack = if *ack == Ack::Given { Ack::Logged(last) } else { *ack };
        }
    }

    /// Notes that a consumer was told that its acks are on the disk.
    pub fn confirmed(&mut self, records: &[Owed]) {
        self.thread.trace.add("confirmed_acks", records.len() as u64);
        for &owed in records {
            let ack = &mut self.mark(owed).ack;
            *ack = if *ack == Ack::Stored { *ack } else { Ack::Confirmed };
        }
    }

    /// The records whose acks are on the disk.
    pub fn confirmed_acks(&self) -> Vec<Owed> {
        let records = self.topics.values().flat_map(|topic| &topic.records);
        let acks = records.flat_map(|Record { stamp, marks, .. }| {
            let confirmed = marks.iter().filter(|(_, mark)| mark.ack == Ack::Confirmed);
            confirmed.map(|(&group, _)| Owed {
                group,
                topic: stamp.topic,
                offset: stamp.offset.0 as usize,
            })
        });
        acks.collect()
    }

    /// Notes that somebody was told that acks are in the store.
    pub fn stored(&mut self, records: &[Owed]) {
        self.thread.trace.add("stored_acks", records.len() as u64);
        records.iter().for_each(|&owed| self.mark(owed).ack = Ack::Stored);
    }

    /// Checks the epoch of a takeover on the group's home shard.
    pub fn took_over(&mut self, id: GroupId, epoch: u64) {
        let is_new = self.groups.get_mut(&id).unwrap().epochs.insert(epoch);
        assert!(is_new, "group {id} gives out the epoch {epoch} twice");
        self.thread.trace.count("takeovers");
    }

    /// The last takeover on the group's home shard.
    pub fn epoch(&self, id: GroupId) -> Option<u64> {
        self.groups[&id].epochs.last().copied()
    }

    /// Checks a dead letter, and gives the record that it is for.
    pub fn letter_sent(&self, letter: &Body<'_>) -> Owed {
        let id: Vec<u64> = (str::from_utf8(letter.id.unwrap()).unwrap().split(':'))
            .map(|number| number.parse().unwrap())
            .collect();
        let (group, offset) = (&self.groups[&GroupId(id[0] as u32)], id[2] as usize);
        let is_source = |record: &&Record| {
            record.marks.contains_key(&group.info.id) && letter.key.ends_with(&record.key)
        };
        let record =
            self.topics.values().filter_map(|topic| topic.records.get(offset)).find(is_source);
        let record = record.unwrap_or_else(|| panic!("the dead letter {id:?} is for no record"));
        let (mark, name) = (group.mark(record), record.name());
        assert!(group.is_exhausted(mark), "{name} is a dead letter too soon");
        assert!(letter.value == record.body().value, "the dead letter of {name} has another value");
        assert_eq!(
            id[3], record.stamp.time.0 as u64,
            "a dead letter's id must be the same each time"
        );
        Owed { group: group.info.id, topic: record.stamp.topic, offset }
    }

    pub fn letter_stored(&mut self, owed: Owed) {
        self.mark(owed).is_excused = true;
    }

    pub fn letter_refused(&mut self, owed: Owed) {
        self.groups.get_mut(&owed.group).unwrap().has_refused_letter = true;
    }

    /// Lets the group skip the oldest record that it is owed, and names that.
    pub fn excuse_oldest(
        &mut self,
        id: GroupId,
        topic: TopicId,
    ) -> Option<(Owed, String, Version)> {
        let (group, records) = (&self.groups[&id], &self.topics[&topic].records);
        let offset =
            records.iter().position(|it| it.fate == Fate::Kept && group.is_owed(it, false))?;
        let (key, version) = (records[offset].key.to_vec(), records[offset].stamp.version);
        let owed = Owed { group: id, topic, offset };
        self.mark(owed).is_excused = true;
        Some((owed, String::from_utf8(key).unwrap(), version))
    }

    pub fn skipped(&mut self, owed: Owed) {
        self.thread.trace.count("operator_skips");
        let ack = &mut self.mark(owed).ack;
        *ack = if matches!(*ack, Ack::Confirmed | Ack::Stored) { *ack } else { Ack::Skipped };
    }

    /// Checks that the group has a cause to block keys.
    pub fn blocks(&self, id: GroupId) {
        let Group { info, has_refused_letter, .. } = &self.groups[&id];
        let may =
            info.settings.max_attempts > 0 && info.settings.on_exhausted == OnExhausted::Block;
        // A dead letter that cannot be read blocks its key, too.
        assert!(
            may || *has_refused_letter || self.is_scarred,
            "group {id} blocks keys with no cause"
        );
    }

    /// Checks the group's word that it is owed no record below `end`. Says whether it has
    /// also told of each that it has lost.
    pub fn drained(&self, id: GroupId, topic: TopicId, end: u64) -> bool {
        let (group, records) = (&self.groups[&id], &self.topics[&topic].records[..end as usize]);
        let drops = self.topics[&topic].limits.drops;
        let owed: Vec<_> = records.iter().filter(|record| group.is_owed(record, drops)).collect();
        if let Some(record) = owed.iter().find(|record| record.fate == Fate::Kept) {
            panic!("group {id} withholds {}, which nobody has acknowledged", record.name());
        }
        // It may have dropped a deleted one before damage took both that and the note of its deletion.
        let untold = owed.iter().find(|record| record.exit.deletion.is_none());
        say!(self.thread, "it has not told of {:?}", untold.map(|record| record.name()));
        untold.is_none()
    }
}
