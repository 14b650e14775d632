//! Storing a prepared batch. Nothing here can wait or fail.

use strandlog_index::{Head, Slot};
use strandlog_model::batch::{Item, Outcome};
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::record::Stamp;
use strandlog_model::{Timestamp, Version};

use super::check::Checked;
use super::hooks::Rulings;
use super::{Fetched, Places, id_key};
use crate::Shard;
use crate::log::Pen;
use crate::producers::Answer;
use crate::topic::Topic;
use crate::trees;

impl Shard {
    pub(super) fn apply_batch(
        &self,
        topic: &Topic,
        (records, Places { slots, ids }): (&Checked<'_>, &Places),
        rulings: &impl Rulings,
        time: Timestamp,
        fetched: Option<&Fetched>,
        pen: &mut Pen<'_>,
    ) -> Answer {
        let first_offset = topic.next.get();
        let (mut offset, mut bytes) = (first_offset, topic.bytes.get());
        let mut next_note = topic.next_size_note();
        let remembered = self.remains.set(topic.id, |remains| &remains.remembered);
        let mut outcomes = Vec::with_capacity(2 * records.each().len());
        let followers = topic.followers.borrow();
        let (mut refusal, mut entry) = (None, Vec::new());
        for (number, (record, slot)) in records.each().zip(slots.each()).enumerate() {
            let slot = slot.expect("no lookup is left");
            self.index.prefetch_after(slots, number);
            let mut has_id = false;
            if let Some(item) = record.conditional() {
                let first = item.body.id.and_then(|_| match ids.doubtful(number) {
                    None => self.index.active_id(ids, number),
                    Some(key) => self.entry(trees::IDS, key.into(), fetched).ok()?,
                });
                refusal = match refusal {
                    _ if !item.terms.joined => self.refusal(topic, &item, slot, time, first),
                    Some(Outcome::Duplicate(version)) => Some(Outcome::Duplicate(version.next())),
                    same => same,
                };
                if let Some(outcome) = &refusal {
                    outcome.encode(&mut outcomes);
                    continue;
                }
                has_id = item.body.id.is_some();
            } else if refusal.is_some() {
                refusal = None;
            }
            let (body, schema) = match rulings.of(number, record.body()) {
                Ok(accepted) => accepted,
                Err(outcome) => {
                    outcomes.extend_from_slice(outcome);
                    continue;
                }
            };
            if !remembered.is_whole()
                && self.index.head_at(slot).is_some_and(|head| !remembered.contains(head.offset))
            {
                self.index.forget(slot);
            }
            let before = self.index.push(slot, offset, time);
            let version = before.map_or(Version(1), |head| head.version.next());
            let previous = before.map(|head| head.offset);
            let stamp = Stamp { topic: topic.id, offset, version, time, previous, schema };
            pen.record(&stamp, body);
            if has_id {
                self.index.put_id(ids, number, id_entry(&stamp, &mut entry));
            }
            followers.publish(record.key(), offset);
            Outcome::put_stored(version, &mut outcomes);
            (offset, bytes) = (offset.next(), bytes + body.len() as u64);
            if bytes >= next_note {
                next_note = topic.note_size(offset, bytes);
            }
        }
        topic.next.set(offset);
        topic.bytes.set(bytes);
        self.files.counters.records_appended.add((offset.0 - first_offset.0) as usize);
        Answer { time, first_offset, outcomes }
    }

    /// Why the run that starts with `item` is not to be stored, if it is not. `first` is its id's entry.
    #[inline]
    fn refusal(
        &self,
        topic: &Topic,
        item: &Item<'_>,
        slot: Slot,
        now: Timestamp,
        first: Option<Vec<u8>>,
    ) -> Option<Outcome> {
        // The id goes first, so that the retry of a conditional append reports its success.
        if let Some(first) = first
            && let mut first = Reader::new(&first)
            && let (Ok(time), Ok(version)) = (first.i64(), first.varint())
            && now.since(Timestamp(time)) <= topic.info().settings.dedupe_window
        {
            return Some(Outcome::Duplicate(Version(version)));
        }
        let expected = item.terms.expect?;
        let is_remembered =
            |head: &Head| self.remains.has(topic.id, |it| &it.remembered, head.offset);
        let current =
            self.index.head_at(slot).filter(is_remembered).map_or(Version(0), |it| it.version);
        (current != expected).then_some(Outcome::Conflict(current))
    }

    pub(crate) fn remember_id(&self, stamp: &Stamp, key: &[u8], id: &[u8]) {
        let key = id_key(stamp.topic, key, id);
        self.index.put(trees::IDS, &key, id_entry(stamp, &mut Vec::new()));
    }
}

/// What the index keeps for the id of the record with `stamp`.
#[inline]
fn id_entry<'a>(stamp: &Stamp, entry: &'a mut Vec<u8>) -> &'a [u8] {
    entry.clear();
    entry.put_i64(stamp.time.0);
    entry.put_varint(stamp.version.0);
    entry.put_varint(stamp.offset.0);
    entry
}
