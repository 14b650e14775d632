//! What a read must give, and whether a cursor may resume.

use strandlog_engine::Page;
use strandlog_model::record::Stored;
use strandlog_model::{Position, Selection, TopicId};

use super::{Model, Record, Serial};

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
    fn serial_before(&self, position: Position) -> Option<Serial> {
        let last = (position.next.0 as usize).checked_sub(1)?;
        self.topics.get(&position.topic)?.records.get(last).map(|record| record.serial)
    }

    /// Whether the records before `cursor` are still those of `topic`.
    pub fn holds(&self, cursor: Cursor, topic: Option<TopicId>) -> bool {
        let is_same = cursor.position.topic == TopicId(0) || topic == Some(cursor.position.topic);
        is_same && self.serial_before(cursor.position) == cursor.passed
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
        let due = self.selected(selection, page.position.topic, from.0..next.0, history_end.0);
        assert_eq!(given, due, "the offsets that {selection:?} gives from {from} to {next}");
        *cursor = Cursor { position: page.position, passed: self.serial_before(page.position) };
    }

    /// The offsets in `range` that `selection` asks for. Below `newest_end`, only each key's last.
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
            admits(selection, record)
                && (offset as u64 >= newest_end
                    || older.find(|&at| at < newest_end) == Some(offset as u64))
        };
        (range.start as usize..range.end as usize).filter(is_selected).collect()
    }

    /// The keys of `selection` among the first so many records.
    pub fn keys(&self, selection: &Selection, topic: TopicId, records: u64) -> u64 {
        let records = self.topics[&topic].records.iter().take(records as usize);
        records.filter(|r| r.stamp.previous.is_none() && selection.pattern.matches(&*r.key)).count()
            as u64
    }
}
