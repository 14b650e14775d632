//! What a crash may take, and what damage and its repair may.

use std::collections::{BTreeMap, BTreeSet};

use strandlog_engine::{Presence, Shard, Standing};
use strandlog_model::record::Stamp;
use strandlog_model::{Gap, Offset, Timestamp, TopicId};

use super::groups::Mark;
use super::removals::Told;
use super::{Fate, Model, Record, Serial, Topic};
use crate::say;

/// What lay in the blocks in which a bit has rotted.
#[derive(Debug, Default)]
pub struct AtRisk {
    pub records: BTreeSet<(TopicId, Offset)>,
    pub has_answers: bool,
    pub has_acks: bool,
    /// A repair's notes. If the index goes too, the next repair knows less of the old gaps.
    pub has_notes: bool,
    /// A snapshot, a deletion, or a statement of what is kept.
    pub has_removals: bool,
}

impl Topic {
    pub(super) fn gap_at(&self, offset: usize) -> Option<&Gap> {
        self.gaps.iter().find(|gap| gap.offsets.contains(&Offset(offset as u64)))
    }

    /// How many of its records were surely on the disk, if the shard goes on at offset `end`.
    ///
    /// A gap at the end may be wider than the damage, and so cover what the crash took.
    fn on_disk(&self, end: usize, at_risk: &AtRisk) -> usize {
        let was_there = |&offset: &usize| {
            self.gap_at(offset).is_none()
                || self.records[offset].fate != Fate::Kept
                || at_risk.records.contains(&(self.info.id, Offset(offset as u64)))
        };
        (0..end.min(self.records.len())).rfind(was_there).map_or(0, |last| last + 1)
    }

    /// The same with the removed ones that follow, which lie in a gap if the notes of that are lost.
    fn perhaps_on_disk(&self, end: usize, at_risk: &AtRisk) -> usize {
        let sure = self.on_disk(end, at_risk);
        let rest = (sure..end.min(self.records.len())).filter(|_| at_risk.has_removals);
        let rest = rest.take_while(|&offset| self.records[offset].exit.may_go());
        rest.filter(|&offset| self.records[offset].exit.is_removed())
            .last()
            .map_or(sure, |it| it + 1)
    }

    /// Gives up the records in its gaps, and skips to offset `end`.
    fn leave_gaps(
        &mut self,
        (end, presence): (usize, Presence),
        at_risk: &AtRisk,
        serial: Serial,
    ) -> u64 {
        let mut lost = 0;
        for offset in 0..end {
            let (gap, topic) = (self.gap_at(offset).cloned(), self.info.id);
            match (self.records.get_mut(offset), gap) {
                (Some(record), _) if presence.of(record.stamp.offset) >= Standing::Removed => {}
                (Some(record), Some(gap)) if record.fate == Fate::Kept => {
                    let is_at_risk = at_risk.records.contains(&(topic, record.stamp.offset))
                        || record.exit.may_go() && at_risk.has_removals;
                    assert!(is_at_risk, "{} is given up, and its block is sound", record.name());
                    // A repair cannot know the times of a lost end if the clock has gone back since.
                    let guess = gap.until.filter(|_| gap.records.is_none());
                    record.stamp.time = guess.into_iter().fold(record.stamp.time, Timestamp::min);
                    let is_within = (gap.since..=gap.until).contains(&Some(record.stamp.time));
                    assert!(
                        is_within || at_risk.has_notes || record.exit.may_go(),
                        "{} is lost outside the times of {gap:?}",
                        record.name()
                    );
                    (record.fate, lost) = (Fate::Lost, lost + 1);
                }
                (Some(record), gap) => {
                    // The same holds once the notes of an earlier repair are lost.
                    let guess =
                        gap.as_ref().filter(|gap| gap.records.is_none()).and_then(|it| it.until);
                    record.stamp.time = guess.into_iter().fold(record.stamp.time, Timestamp::min);
                    assert_eq!(
                        record.fate == Fate::Kept,
                        gap.is_none(),
                        "a gap at {offset} is gone"
                    );
                }
                (None, gap) => {
                    let is_open = gap.is_some_and(|gap| gap.records.is_none() || at_risk.has_notes);
                    assert!(is_open, "topic {topic} has a record at {offset} that nobody stored");
                    let stamp = Stamp { topic, offset: Offset(offset as u64), ..Stamp::default() };
                    let ((key, body, marks, before, exit), fate) = (Default::default(), Fate::Void);
                    self.records.push(Record {
                        serial,
                        stamp,
                        key,
                        body,
                        marks,
                        fate,
                        before,
                        exit,
                    });
                }
            }
        }
        lost
    }
}

impl Model {
    /// Notes that a repair has left a topic with these gaps, old and new.
    pub fn repaired(&mut self, topic: TopicId, gaps: Vec<Gap>) {
        self.topics.get_mut(&topic).unwrap().gaps = gaps;
        self.groups.values_mut().for_each(|group| group.is_held_back = false);
        self.is_repaired = true;
        if self.at_risk.has_removals {
            let records = &mut self.topics.get_mut(&topic).unwrap().records;
            records.iter_mut().for_each(|record| record.exit.doubt_below(None));
        }
    }

    /// Notes that only what is in the store is left.
    pub fn lose_machine(&mut self) {
        (self.vouched, self.is_restored) = (self.stored, true);
        for record in self.topics.values_mut().flat_map(|topic| &mut topic.records) {
            record.marks.values_mut().for_each(Mark::lose_machine);
            record.exit.doubt_below(Some(Told::InStore));
        }
    }

    /// Checks the offset at which a start has each topic go on, and forgets the deleted ones.
    pub fn recovered(&mut self, ends: &BTreeMap<TopicId, u64>, shard: &Shard) {
        say!(self.thread, "its topics end at {ends:?}; batch {} was vouched for", self.vouched);
        let counts = |count: fn(&Topic, usize, &AtRisk) -> usize| -> BTreeMap<_, _> {
            let count = |id, end| count(&self.topics[&id], end as usize, &self.at_risk);
            ends.iter().map(|(&id, &end)| (id, count(id, end))).collect()
        };
        let last_batch = |counts: &BTreeMap<TopicId, usize>| {
            let newest = counts.iter().filter_map(|(id, &it)| self.topics[id].records[..it].last());
            newest.map(|record| record.serial).fold(self.vouched, Serial::max)
        };
        let kept = counts(Topic::perhaps_on_disk);
        let (survived, proven) = (last_batch(&kept), last_batch(&counts(Topic::on_disk)));
        let (is_repaired, trace) = (std::mem::take(&mut self.is_repaired), &self.thread.trace);
        self.last += 1;
        for (id, topic) in self.topics.iter_mut().filter(|(id, _)| kept.contains_key(id)) {
            while topic.records.len() > kept[id] {
                let was_answered = topic.records.len() <= topic.answered;
                let lost = topic.pop().unwrap();
                if lost.fate != Fate::Kept && self.at_risk.has_notes {
                    continue;
                }
                let name = lost.name();
                assert!(lost.serial > self.vouched, "{name} was on the disk, and is lost");
                assert!(lost.serial > proven, "{name} is lost, but not all after it or with it");
                trace.count(if was_answered { "lost_buffered_records" } else { "lost_records" });
                trace.add("lost_acked_records", lost.marks.values().any(Mark::is_acked).into());
            }
            let end = ends[id] as usize;
            trace.add(
                "records_given_up",
                topic.leave_gaps((end, shard.presence(*id)), &self.at_risk, self.last),
            );
            (topic.answered, topic.seen) = (end, None);
            topic.deleting.clear();
            for mark in topic.records.iter_mut().flat_map(|record| record.marks.values_mut()) {
                mark.recovered(survived, is_repaired && self.at_risk.has_acks);
            }
        }

        // A repair cannot know the times of what it gives up, nor of deleted topics that are gone.
        let known = self.topics.iter().filter(|(id, _)| kept.contains_key(id) || !is_repaired);
        let known = known.flat_map(|(_, topic)| &topic.records);
        let known = known.filter(|record| record.serial <= survived && record.fate == Fate::Kept);
        let known = known.filter(|record| !(self.is_scarred && record.exit.may_go()));
        let is_restored = std::mem::take(&mut self.is_restored);
        let before =
            if is_repaired || is_restored { Timestamp::default() } else { self.durable_time };
        self.durable_time = known.map(|record| record.stamp.time).fold(before, Timestamp::max);
        self.topics.retain(|id, _| kept.contains_key(id));
        if is_repaired {
            self.answers.repaired(self.at_risk.has_answers);
        }
        self.answers.recovered(survived, |topic| kept.contains_key(&topic));
        // The shard serves all that it has recovered, so that has to stay.
        (self.vouched, self.time) = (self.last, self.durable_time);
    }
}
