//! What makes a resend safe: each producer's last number, and the answers it may have missed.

mod origins;

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use strandlog_index::Index;
use strandlog_model::batch::Origin;
use strandlog_model::bytes::{Put, Reader};
use strandlog_model::{Error, ErrorKind, Offset, ProducerId, Result, TenantId, Timestamp, limits};

pub(crate) use self::origins::{Origins, origin_key};
use crate::trees::{self, TreeKey};

/// The answers kept for one producer: more than a connection's credit lets it have in flight.
const ANSWER_BYTES: usize = 3 << 20;
/// Producers that stay in memory at a checkpoint.
const RESIDENT: usize = 4096;
/// What a producer costs in memory, without its answers.
const PRODUCER_BYTES: usize = 384;

/// Who sent a batch, and where it stands in their sequence.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sender {
    /// The producer.
    pub producer: ProducerId,
    /// The batch's number.
    pub number: u64,
    /// The producer has the answer to every batch up to this number.
    pub seen: u64,
    /// Which of the producer's connections it came on.
    pub incarnation: u32,
    /// How long ago it was first sent.
    pub age: Duration,
    /// Whose batch it is, if the producer only relays it. It may then have no records.
    pub origin: Option<Origin>,
}

/// What a stored batch was told.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Answer {
    pub time: Timestamp,
    pub first_offset: Offset,
    pub outcomes: Vec<u8>,
}

impl Answer {
    fn encode(&self, number: u64, out: &mut Vec<u8>) {
        out.put_varint(number);
        out.put_i64(self.time.0);
        out.put_varint(self.first_offset.0);
        out.put_sized(&self.outcomes);
    }

    fn decode(input: &mut Reader<'_>) -> Result<(u64, Self)> {
        let (number, time) = (input.varint()?, Timestamp(input.i64()?));
        let first_offset = Offset(input.varint()?);
        Ok((number, Self { time, first_offset, outcomes: input.sized()?.to_vec() }))
    }

    /// The contents of the log entry for this answer to `sender`.
    pub fn entry(&self, tenant: TenantId, sender: &Sender) -> Vec<u8> {
        let mut entry = Vec::with_capacity(self.outcomes.len() + ENTRY_BYTES);
        entry.put_varint(tenant.0.into());
        entry.put(&sender.producer.0.to_le_bytes());
        entry.put_varint(sender.seen);
        self.encode(sender.number, &mut entry);
        if let Some(origin) = sender.origin {
            entry.put(&origin.producer.0.to_le_bytes());
            entry.put(&origin.number.to_le_bytes());
            entry.put(&origin.digest.to_le_bytes());
        }
        entry
    }

    pub fn from_entry(entry: &[u8]) -> Result<(TenantId, Sender, Self)> {
        let mut input = Reader::new(entry);
        let tenant = TenantId(input.varint32()?);
        let (producer, seen) = (ProducerId(u128::from_le_bytes(input.array()?)), input.varint()?);
        let (number, answer) = Self::decode(&mut input)?;
        let mut origin = None;
        if !input.is_empty() {
            let producer = ProducerId(u128::from_le_bytes(input.array()?));
            origin = Some(Origin { producer, number: input.u64()?, digest: input.u64()? });
        }
        Ok((tenant, Sender { producer, number, seen, origin, ..Sender::default() }, answer))
    }
}

/// The most that a batch's log entry takes, without its outcomes.
pub(crate) const ENTRY_BYTES: usize = 64;
/// What it takes more with an origin.
pub(crate) const ORIGIN_BYTES: usize = 32;

#[derive(Debug, Default)]
struct Producer {
    /// Its stored batches that it may still ask about, oldest first. The last is always kept.
    answers: VecDeque<(u64, Answer)>,
    answer_bytes: usize,
    /// Whether `answers` takes in what the index has.
    loaded: bool,
    unsaved: bool,
    used: Timestamp,
    incarnation: u32,
    /// A batch that failed, and whose failure it has not shown that it has seen.
    failed: Option<u64>,
}

/// The producers in memory. The others are in the index.
#[derive(Debug, Default)]
pub(crate) struct Producers {
    /// Clients pick these keys, so the hash is keyed at random; nothing depends on its order.
    all: HashMap<(TenantId, ProducerId), Producer>,
    /// The memory of those that came since the last checkpoint.
    new_bytes: usize,
    pub origins: Origins,
}

pub(crate) fn tree_key(tenant: TenantId, producer: ProducerId) -> TreeKey {
    TreeKey::of(tenant.0).bytes(&producer.0.to_be_bytes())
}

impl Producers {
    fn entry(&mut self, tenant: TenantId, producer: ProducerId) -> &mut Producer {
        self.all.entry((tenant, producer)).or_insert_with(|| {
            self.new_bytes += PRODUCER_BYTES;
            Producer::default()
        })
    }

    pub fn is_loaded(&self, tenant: TenantId, producer: ProducerId) -> bool {
        self.all.get(&(tenant, producer)).is_some_and(|producer| producer.loaded)
    }

    /// The number of the oldest batch that a loaded producer may ask about again.
    pub fn oldest_answer(&self, tenant: TenantId, producer: ProducerId) -> Option<u64> {
        self.all.get(&(tenant, producer))?.answers.front().map(|&(number, _)| number)
    }

    /// The size of the answers that a loaded producer may ask for again.
    pub fn answer_bytes(&self, tenant: TenantId, producer: ProducerId) -> usize {
        self.all.get(&(tenant, producer)).map_or(0, |producer| producer.answer_bytes)
    }

    /// Takes in what the index has about a producer.
    pub fn load(
        &mut self,
        tenant: TenantId,
        producer: ProducerId,
        saved: Option<&[u8]>,
    ) -> Result<()> {
        let mut input = Reader::new(saved.and_then(|saved| saved.get(8..)).unwrap_or_default());
        let mut answers = VecDeque::new();
        while !input.is_empty() {
            answers.push_back(Answer::decode(&mut input)?);
        }
        let answer_bytes = answers.iter().map(|(_, answer)| answer.outcomes.len()).sum();
        self.new_bytes += answer_bytes;
        let producer = self.entry(tenant, producer);
        (producer.answers, producer.answer_bytes, producer.loaded) = (answers, answer_bytes, true);
        Ok(())
    }

    /// Decides on a batch of a loaded producer: `None` to store it, or its first answer.
    pub fn admit(
        &mut self,
        tenant: TenantId,
        sender: &Sender,
        now: Timestamp,
    ) -> Result<Option<Answer>> {
        let number = sender.number;
        let relayed = sender.origin.and_then(|it| self.origins.answer(tenant, &it).cloned());
        let producer = self.entry(tenant, sender.producer);
        if sender.incarnation < producer.incarnation {
            let message = "this producer has a newer connection, which resends the batch";
            return Err(Error::new(ErrorKind::OutcomeUnknown, message));
        }
        (producer.incarnation, producer.used) = (sender.incarnation, now);
        if number == 0 {
            return Err(Error::bad_input("a batch's number must be above 0"));
        }
        if relayed.is_some() {
            return Ok(relayed);
        }
        let last = producer.answers.back().map_or(0, |&(last, _)| last);
        if number <= last || sender.age >= limits::PRODUCER_MEMORY {
            let first = producer.answers.iter().find(|&&(stored, _)| stored == number);
            return first.map(|(_, answer)| Some(answer.clone())).ok_or_else(|| {
                let message = format!(
                    "the server no longer knows whether it stored batch {number} of this producer; \
                     read its keys to find out"
                );
                Error::new(ErrorKind::OutcomeUnknown, message)
            });
        }
        match producer.failed {
            Some(failed) if number > failed && sender.seen < failed => Err(Error::new(
                ErrorKind::EarlierBatchFailed,
                "not stored, because an earlier append of this producer failed",
            )),
            _ => match &sender.origin {
                Some(origin) => self.origins.check_recent(tenant, origin).map(|()| None),
                None => Ok(None),
            },
        }
    }

    /// Refuses the producer's later batches until it has seen this one's failure.
    pub fn failed(&mut self, tenant: TenantId, sender: &Sender) {
        let Producer { failed, incarnation, .. } = self.entry(tenant, sender.producer);
        // A batch can fail before it is admitted, so this too must fence older connections.
        // What fails on one of those, nobody will hear of.
        if sender.incarnation >= *incarnation {
            *incarnation = sender.incarnation;
            *failed = failed.filter(|&earlier| earlier > sender.seen).or(Some(sender.number));
        }
    }

    pub fn stored(&mut self, tenant: TenantId, sender: &Sender, answer: Answer) {
        if let Some(origin) = sender.origin {
            self.origins.stored(tenant, origin, answer.clone());
        }
        let producer = self.entry(tenant, sender.producer);
        let before = producer.answer_bytes;
        producer.answer_bytes += answer.outcomes.len();
        // Not sooner: a batch that was admitted may yet be given up, and leave a hole.
        (producer.unsaved, producer.used, producer.failed) = (true, answer.time, None);
        producer.answers.push_back((sender.number, answer));
        while let Some((oldest, answer)) = producer.answers.front()
            && producer.answers.len() > 1
            && (*oldest <= sender.seen
                || producer.answers.len() > limits::BATCHES_IN_FLIGHT
                || producer.answer_bytes > ANSWER_BYTES)
        {
            producer.answer_bytes -= answer.outcomes.len();
            producer.answers.pop_front();
        }
        let after = producer.answer_bytes;
        self.new_bytes = (self.new_bytes + after).saturating_sub(before);
    }

    /// The memory that a checkpoint would free.
    pub fn new_bytes(&self) -> usize {
        self.new_bytes + self.origins.bytes()
    }

    /// Puts what changed in the index, and forgets those who were quiet longest.
    pub fn save(&mut self, index: &Index) {
        self.origins.save(index);
        for (&(tenant, id), producer) in self.all.iter_mut().filter(|(_, p)| p.unsaved) {
            let mut value = Vec::new();
            value.put_i64(producer.answers.back().map_or(0, |(_, answer)| answer.time.0));
            producer.answers.iter().for_each(|(number, answer)| answer.encode(*number, &mut value));
            index.put(trees::PRODUCERS, &tree_key(tenant, id), &value);
        }
        if self.all.len() > RESIDENT {
            let mut ranks: Vec<_> =
                self.all.iter().map(|(&key, p)| (p.failed.is_some(), p.used, key)).collect();
            let leaving = ranks.len() - RESIDENT;
            for (_, _, key) in ranks.select_nth_unstable(leaving).0 {
                self.all.remove(key);
            }
            self.all.shrink_to_fit();
        }
        for producer in self.all.values_mut() {
            // The index has its answers now. What stays is what only memory knows.
            let Producer { used, incarnation, failed, .. } = *producer;
            *producer = Producer { used, incarnation, failed, ..Producer::default() };
        }
        self.new_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_that_was_seen_does_not_hide_the_next() {
        let (mut producers, tenant) = (Producers::default(), TenantId::DEFAULT);
        let sender = |number, seen| Sender { number, seen, ..Sender::default() };
        producers.failed(tenant, &sender(1, 0));
        producers.failed(tenant, &sender(2, 1));
        let refusal = producers.admit(tenant, &sender(3, 1), Timestamp(0)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::EarlierBatchFailed);
    }
}
