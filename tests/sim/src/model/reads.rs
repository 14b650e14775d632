//! What a read must give, and whether a cursor may resume.

use strandlog_engine::Page;
use strandlog_model::record::Stored;
use strandlog_model::{GapReason, Offset, Position, Selection, TopicId};

use super::{Fate, Model, Record, Serial};

/// Where a reader stands, and which batch it passed last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub position: Position,
    passed: Option<Serial>,
}

fn admits(selection: &Selection, record: &Record) -> bool {
    selection.admits(&Stored { stamp: record.stamp, body: record.body(), bytes: &[] })
}

impl Model {
    fn before(&self, position: Position) -> Option<&Record> {
        self.topics.get(&position.topic)?.records.get((position.next.0 as usize).checked_sub(1)?)
    }

    /// Whether the records before `cursor` are still those of `topic`. `None` if it lies in
    /// a gap, so that its reader is told of a loss either way.
    pub fn holds(&self, cursor: Cursor, topic: Option<TopicId>) -> Option<bool> {
        let is_same = cursor.position.topic == TopicId(0) || topic == Some(cursor.position.topic);
        let before = self.before(cursor.position);
        let holds = is_same && before.map(|record| record.serial) == cursor.passed;
        (holds || !is_same || before.is_none_or(|record| record.fate == Fate::Kept))
            .then_some(holds)
    }

    /// Checks that so many `visible` records take in all that were acknowledged.
    pub fn shows(&self, topic: TopicId, visible: u64) {
        let answered = self.topics[&topic].answered as u64;
        assert!(
            visible >= answered,
            "topic {topic} shows {visible} of {answered} acknowledged records"
        );
    }

    /// Checks that `page` has just the records of `selection` from `cursor` on, and moves that.
    pub fn read(&mut self, selection: &Selection, cursor: &mut Cursor, page: &Page) {
        let given: Vec<_> = Stored::each(&page.records).map(|r| self.shown(&r.unwrap())).collect();
        let (from, Position { next, history_end, .. }) = (cursor.position.next, page.position);
        assert!(next >= from, "a read goes back from offset {from} to {next}");
        let mut due = self.selected(selection, page.position.topic, from.0..next.0, history_end.0);
        if let Some(gap) = &page.gap {
            let is_lost = gap.reason == GapReason::Lost;
            self.thread.trace.count(if is_lost {
                "gaps_told_to_readers"
            } else {
                "damage_told_to_readers"
            });
            let records = &self.topics[&page.position.topic].records;
            let told = &records[gap.offsets.start.0 as usize..gap.offsets.end.0 as usize];
            assert!(told.iter().all(|it| is_lost != (it.fate == Fate::Kept)), "{gap:?} is untrue");
            due.retain(|&offset| !gap.offsets.contains(&Offset(offset as u64)));
        }
        assert_eq!(given, due, "the offsets that {selection:?} gives from {from} to {next}");
        let passed = self.before(page.position).map(|record| record.serial);
        *cursor = Cursor { position: page.position, passed };
    }

    /// The offsets in `range` that `selection` asks for, lost or not. Below `newest_end`, only each key's last.
    pub fn selected(
        &self,
        selection: &Selection,
        topic: TopicId,
        range: std::ops::Range<u64>,
        newest_end: u64,
    ) -> Vec<usize> {
        let Some(topic) = self.topics.get(&topic) else { return Vec::new() };
        let is_selected = |&offset: &usize| {
            let record = &topic.records[offset];
            let mut older = topic.history(&record.key).map(|record| record.stamp.offset.0);
            let is_newest = |newest: Option<u64>| match record.fate {
                Fate::Lost => newest.is_none_or(|newest| newest < offset as u64),
                _ => newest == Some(offset as u64),
            };
            record.fate != Fate::Void
                && admits(selection, record)
                && (offset as u64 >= newest_end || is_newest(older.find(|&at| at < newest_end)))
        };
        (range.start as usize..range.end as usize).filter(is_selected).collect()
    }

    /// The keys of `selection` that have a record below `end`.
    pub fn keys(&self, selection: &Selection, topic: TopicId, end: u64) -> u64 {
        let topic = &self.topics[&topic];
        let has_record = |key: &[u8]| topic.history(key).any(|record| record.stamp.offset.0 < end);
        topic
            .heads
            .keys()
            .filter(|key| selection.pattern.matches(&key[..]) && has_record(key))
            .count() as u64
    }
}
