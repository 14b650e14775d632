//! What a read must give, and whether a cursor may resume.

use std::ops::Range;

use strandlog_engine::{Page, Standing};
use strandlog_model::record::Stored;
use strandlog_model::report::TopicUsage;
use strandlog_model::{GapReason, Offset, Position, Selection, TopicId};

use super::{Fate, Model, Record, Serial};

/// Where a reader stands, and which batch it passed last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub position: Position,
    passed: Option<Serial>,
}

/// What one open read knows of removed records.
pub struct Reading {
    /// The look after which it opened, unless it asks for what had gone by then.
    opened: Option<u64>,
    /// The look after which its present step began.
    pub look: u64,
    told: Vec<Range<Offset>>,
}

impl Reading {
    pub fn new(opened: Option<u64>) -> Self {
        Self { opened, look: 0, told: Vec::new() }
    }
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
        // A repair cannot tell where an epoch ended among removed records.
        let is_sure = |it: &Record| it.fate == Fate::Kept && !(self.is_scarred && it.exit.may_go());
        (holds || !is_same || before.is_none_or(is_sure)).then_some(holds)
    }

    /// Checks that the records below `visible` take in all that were acknowledged, and are those of `usage`.
    pub fn shows(&self, topic: TopicId, visible: u64, usage: &TopicUsage) {
        let records = self.topics[&topic].records[..visible as usize].iter();
        let records = records.filter(|record| record.fate == Fate::Kept);
        let count =
            |standing| records.clone().filter(|it| it.exit.standing == standing).count() as u64;
        assert_eq!(
            (usage.records, usage.owed),
            (count(Standing::Readable), count(Standing::Hidden))
        );
        let answered = self.topics[&topic].answered as u64;
        assert!(
            visible >= answered,
            "topic {topic} shows {visible} of {answered} acknowledged records"
        );
    }

    /// Checks that `page` has just the records of `selection` from `cursor` on, and moves that.
    pub fn read(
        &mut self,
        selection: &Selection,
        (cursor, reading): (&mut Cursor, &mut Reading),
        page: &Page,
    ) {
        Stored::each(&page.records).for_each(|it| self.check_stand_in(&it.unwrap(), reading.look));
        let given: Vec<_> = Stored::each(&page.records).map(|r| self.shown(&r.unwrap())).collect();
        let (from, Position { next, history_end, .. }) = (cursor.position.next, page.position);
        assert!(next >= from, "a read goes back from offset {from} to {next}");
        let mut due = self.selected(selection, page.position.topic, from.0..next.0, history_end.0);
        let records = self.topics.get(&page.position.topic).map_or(&[][..], |it| &it.records);
        if let Some(gap) = page.gap.as_ref().filter(|gap| gap.reason == GapReason::Removed) {
            self.thread.trace.count("removals_told");
            let span = &records[gap.offsets.start.0 as usize..gap.offsets.end.0 as usize];
            let hidden = span.iter().filter(|it| !it.exit.is_readable()).count() as u64;
            let is_true = hidden >= gap.records.unwrap_or(1) || self.is_scarred && hidden > 0;
            assert!(is_true || selection.pattern.is_key(), "{gap:?} is untrue");
            reading.told.push(gap.offsets.clone());
        } else if let Some(gap) = &page.gap {
            let is_lost = gap.reason == GapReason::Lost;
            self.thread.trace.count(if is_lost {
                "gaps_told_to_readers"
            } else {
                "damage_told_to_readers"
            });
            let told = &records[gap.offsets.start.0 as usize..gap.offsets.end.0 as usize];
            let is_told_truly =
                |it: &Record| is_lost != (it.fate == Fate::Kept) || !it.exit.is_readable();
            assert!(told.iter().all(is_told_truly), "{gap:?} is untrue");
            due.retain(|&offset| !gap.offsets.contains(&Offset(offset as u64)));
        }
        due.retain(|offset| {
            let Record { stamp, exit, fate, .. } = &records[*offset];
            let is_excused = reading.opened.is_some_and(|opened| exit.was_hidden(opened))
                || reading.told.iter().any(|span| span.contains(&stamp.offset))
                || stamp.offset < history_end
                // Nothing is left to say what it had.
                || selection.pattern.is_key()
                    && (exit.standing == Standing::Forgotten || self.is_scarred || *fate != Fate::Kept);
            // The notice of a damaged snapshot follows.
            let is_spoilt = self.is_scarred && !exit.snapshots.is_empty();
            given.contains(offset) || !(!exit.is_readable() && is_excused || is_spoilt)
        });
        assert_eq!(given, due, "the offsets that {selection:?} gives from {from} to {next}");
        let passed = self.before(page.position).map(|record| record.serial);
        *cursor = Cursor { position: page.position, passed };
    }

    /// The offsets in `range` that `selection` asks for, lost or not. Below `newest_end`, only each key's last.
    fn selected(
        &self,
        selection: &Selection,
        topic: TopicId,
        range: Range<u64>,
        newest_end: u64,
    ) -> Vec<usize> {
        let Some(topic) = self.topics.get(&topic) else { return Vec::new() };
        let is_selected = |&offset: &usize| {
            let record = &topic.records[offset];
            let older = topic.lineage(&record.key).filter(|record| record.fate == Fate::Kept);
            let mut older = older.map(|record| record.stamp.offset.0);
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

    /// Those of them that have not been hidden.
    pub fn readable(
        &self,
        selection: &Selection,
        topic: TopicId,
        range: Range<u64>,
        newest_end: u64,
    ) -> Vec<usize> {
        let mut offsets = self.selected(selection, topic, range, newest_end);
        offsets.retain(|&offset| self.topics[&topic].records[offset].exit.is_readable());
        offsets
    }

    /// The keys of `selection` that have a record below `end`, which was not hidden by the look `look`.
    pub fn keys(&self, selection: &Selection, topic: TopicId, end: u64, look: u64) -> u64 {
        let topic = &self.topics[&topic];
        let is_there = |it: &Record| it.fate == Fate::Kept && !it.exit.was_hidden(look);
        let has_record =
            |key: &[u8]| topic.lineage(key).any(|it| it.stamp.offset.0 < end && is_there(it));
        topic
            .heads
            .keys()
            .filter(|key| selection.pattern.matches(&key[..]) && has_record(key))
            .count() as u64
    }
}
