//! What each append must be answered, the first time and again.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use strandlog_engine::{Batch, Receipt, Sender, Standing};
use strandlog_model::batch::{Item, Outcome};
use strandlog_model::bytes::Reader;
use strandlog_model::record::Stamp;
use strandlog_model::{Offset, ProducerId, Timestamp, TopicId, Version};

use super::{Exit, Fate, Model, Record, Serial, Topic};
use crate::say;

struct Answer {
    serial: Serial,
    topic: TopicId,
    receipt: Receipt,
    has_records: bool,
    /// A crash may have lost the batch, and no record shows whether it did.
    is_doubtful: bool,
}

/// What the producers' batches were told, by producer and number.
#[derive(Default)]
pub(super) struct Answers {
    stored: BTreeMap<(ProducerId, u64), Answer>,
    refused: BTreeSet<(ProducerId, u64)>,
}

impl Answers {
    pub fn recovered(&mut self, survived: Serial, exists: impl Fn(TopicId) -> bool) {
        self.stored.retain(|_, answer| {
            answer.is_doubtful |= answer.serial > survived;
            answer.serial <= survived || !(answer.has_records && exists(answer.topic))
        });
    }

    /// Doubts the answers that damage may have taken.
    pub fn repaired(&mut self, has_lost_answers: bool) {
        self.stored.values_mut().for_each(|answer| answer.is_doubtful |= has_lost_answers);
    }

    /// Checks the answer to a numbered batch, and says whether that is a resend of a stored one.
    fn is_resend(&self, sender: &Sender, receipt: &Receipt) -> bool {
        let Sender { producer, number, seen, .. } = *sender;
        let words =
            |receipt: &Receipt| (receipt.time, receipt.first_offset, receipt.outcomes.clone());
        if let Some(first) = self.stored.get(&(producer, number)) {
            if words(&first.receipt) == words(receipt) {
                return true;
            }
            assert!(first.is_doubtful, "a resend is stored twice or answered anew: {sender:?}");
        }
        let is_refused = self.refused.contains(&(producer, number));
        assert!(!is_refused, "a batch is stored after its producer was told it is not: {sender:?}");
        let follows = number - 1 <= seen || self.stored.contains_key(&(producer, number - 1));
        assert!(follows, "a batch is stored after one that failed unseen: {sender:?}");
        let later = self.stored.range((producer, number + 1)..=(producer, u64::MAX));
        let is_late = later.into_iter().any(|(_, answer)| !answer.is_doubtful);
        assert!(!is_late, "a batch is stored after a later one of its producer: {sender:?}");
        false
    }
}

impl Topic {
    /// What must become of the run that starts with `item`. The shard has answered `given`.
    fn judge(
        &self,
        item: &Item<'_>,
        given: &Outcome,
        (now, latest): (Timestamp, Timestamp),
        is_scarred: bool,
    ) -> Outcome {
        let (key, window) = (item.body.key, self.info.settings.dedupe_window);
        // A repair may not know the ids of records that have been removed.
        let is_known = |record: &&Record| {
            record.fate == Fate::Kept
                && (!(is_scarred && record.exit.may_go())
                    || *given == Outcome::Duplicate(record.stamp.version))
        };
        let mut known = self.lineage(key).filter(is_known);
        let first = item.body.id.and_then(|id| known.find(|r| r.body().id == Some(id)));
        if let Some(Record { stamp, .. }) = first
            && now.since(stamp.time) <= window
            // An id that was past its window may stay forgotten when the clock goes back.
            && (latest.since(stamp.time) <= window || matches!(given, Outcome::Duplicate(_)))
        {
            return Outcome::Duplicate(stamp.version);
        }
        match self.head(key, given, is_scarred).map_or(Version(0), |head| head.stamp.version) {
            head if item.terms.expect.is_some_and(|expected| expected != head) => {
                Outcome::Conflict(head)
            }
            head => Outcome::Stored(head.next()),
        }
    }

    /// The record that `key` goes on from. If its last ones are lost, the shard may not know
    /// of them all, so that is the one by which it has answered `given`.
    /// The same holds for those that have been removed, after a repair.
    fn head(&self, key: &[u8], given: &Outcome, is_scarred: bool) -> Option<&Record> {
        // A record that damage hides stays for a repair, though its key is forgotten meanwhile.
        let last = self.lineage(key).next().filter(|_| is_scarred);
        if last.is_some_and(|last| last.exit.standing == Standing::Forgotten)
            && [Outcome::Stored(Version(1)), Outcome::Conflict(Version(0))].contains(given)
        {
            return None;
        }
        let head = self.lineage(key).find(|Record { fate, stamp, exit, .. }| {
            *fate == Fate::Kept && !(is_scarred && exit.is_removed()) && self.is_in_line(key, stamp)
                || exit.standing != Standing::Forgotten
                    && [Outcome::Stored(stamp.version.next()), Outcome::Conflict(stamp.version)]
                        .contains(given)
        });
        head.filter(|head| head.exit.standing != Standing::Forgotten)
    }

    /// Whether the newest record of `key` goes back to the one with `stamp`.
    fn is_in_line(&self, key: &[u8], stamp: &Stamp) -> bool {
        self.chain(self.heads.get(key).copied()).any(|record| record.stamp.offset == stamp.offset)
    }

    /// Says whether its key starts again.
    fn push(
        &mut self,
        item: &Item<'_>,
        head: Option<Stamp>,
        serial: Serial,
        time: Timestamp,
    ) -> bool {
        let (key, offset) = (Rc::<[u8]>::from(item.body.key), self.records.len());
        let (version, previous) =
            (head.unwrap_or_default().version.next(), head.map(|it| it.offset));
        let before = self.heads.insert(key.clone(), offset);
        let (topic, offset) = (self.info.id, Offset(offset as u64));
        let stamp = Stamp { topic, offset, version, time, previous, schema: 0 };
        let (body, marks) = (item.encoded.to_vec(), BTreeMap::new());
        let exit = Exit {
            deletion: self.deleting.contains(&key).then(Default::default),
            ..Exit::default()
        };
        self.records.push(Record {
            serial,
            fate: Fate::Kept,
            stamp,
            key,
            body,
            marks,
            before,
            exit,
        });
        before.is_some_and(|it| {
            previous.is_none() && self.records[it].exit.standing == Standing::Forgotten
        })
    }
}

impl Model {
    /// The version that `key` is at.
    pub fn version(&self, topic: TopicId, key: &str) -> Version {
        self.topics[&topic].history(key.as_bytes()).next().map_or(Version(0), |it| it.stamp.version)
    }

    /// Checks the answer that the shard has just given to `batch`, and stores what it says is
    /// stored. Gives the last batch that the answer rests on.
    pub fn accepted(&mut self, batch: &Batch<'_>, receipt: &Receipt) -> Serial {
        if let Some(sender) = batch.sender.filter(|sender| self.answers.is_resend(sender, receipt))
        {
            say!(self.thread, "{sender:?} gets its first answer again");
            return self.answers.stored[&(sender.producer, sender.number)].serial;
        }
        self.last += 1;
        let (serial, time, trace) = (self.last, receipt.time, &self.thread.trace);
        say!(
            self.thread,
            "batch {serial} is {:?} for topic {}: {receipt:?}",
            batch.sender,
            batch.topic
        );
        assert!(time >= self.time, "broker time goes back from {} to {time}", self.time);
        self.time = time;
        let topic = self.topics.get_mut(&batch.topic).expect("a deleted topic takes a batch");
        let first = topic.records.len();
        assert_eq!(receipt.first_offset.0, first as u64, "offsets are not dense");

        let (mut items, mut outcomes) =
            (Reader::new(batch.records), Reader::new(&receipt.outcomes));
        let mut before = None;
        while !items.is_empty() {
            let (item, given) =
                (Item::decode(&mut items).unwrap(), Outcome::decode(&mut outcomes).unwrap());
            let due = match before.filter(|_| item.terms.joined) {
                None => topic.judge(&item, &given, (time, self.thread.latest()), self.is_scarred),
                Some(Outcome::Stored(_)) => {
                    trace.count("atomic_appends");
                    topic.judge(&item, &given, (time, self.thread.latest()), self.is_scarred)
                }
                Some(Outcome::Duplicate(version)) => Outcome::Duplicate(version.next()),
                Some(conflict) => conflict,
            };
            assert_eq!(given, due, "the outcome for {}", String::from_utf8_lossy(item.body.key));
            match due {
                Outcome::Stored(_) => {
                    let head =
                        topic.head(item.body.key, &given, self.is_scarred).map(|it| it.stamp);
                    trace.add("keys_started_again", topic.push(&item, head, serial, time).into());
                }
                Outcome::Duplicate(_) => trace.count("duplicates"),
                _ => trace.count("conflicts"),
            }
            before = Some(due);
        }
        assert!(outcomes.is_empty(), "a batch has more outcomes than records");
        if let Some(sender) = batch.sender {
            let (has_records, receipt) = (topic.records.len() > first, receipt.clone());
            let answer =
                Answer { serial, topic: batch.topic, receipt, has_records, is_doubtful: false };
            self.answers.stored.insert((sender.producer, sender.number), answer);
        }
        serial
    }

    /// Notes that a producer has the answer to a batch, which `vouches` for so many.
    pub fn answered(&mut self, producer: ProducerId, number: u64, vouches: Serial) {
        self.vouch(vouches);
        let Answer { serial, topic, .. } = self.answers.stored[&(producer, number)];
        if let Some(topic) = self.topics.get_mut(&topic) {
            let own = topic.records.partition_point(|record| record.serial <= serial);
            if topic.records[..own].last().is_some_and(|last| last.serial == serial) {
                topic.answered = topic.answered.max(own);
            }
        }
    }

    /// Checks that a batch is not stored, as its producer has been told, and that it never will be.
    pub fn refused(&mut self, producer: ProducerId, number: u64) {
        // A deleted topic's answers may go with its records.
        let is_stored = self
            .answers
            .stored
            .get(&(producer, number))
            .is_some_and(|a| !a.is_doubtful && self.topics.contains_key(&a.topic));
        assert!(!is_stored, "producer {producer} is told that its stored batch {number} is not");
        self.answers.refused.insert((producer, number));
    }
}
