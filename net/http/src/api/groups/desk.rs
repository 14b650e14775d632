//! The records of one consumer: those that a pull can have, and those that await an answer.
//!
//! A delivery that is dropped goes back to its group at no cost in attempts. So only a record that
//! was handed out can fail, and the server's own timer sees to that.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use strandlog_client::Delivery;
use strandlog_model::{Gap, GroupInfo, Result};
use strandlog_text::input::answer::{Answer, Verdict};
use strandlog_text::output::gap;
use strandlog_text::output::record::{Form, RecordWriter, Shown};
use strandlog_text::schema::Decoder;
use tokio::time::Instant;

use crate::api::room::Hold;
use crate::call::put_line;

/// The keys that may await an answer, and the bytes of their deliveries that need no room.
const KEYS: usize = 65_536;
const FREE_BYTES: usize = 256 << 10;
/// An answer takes no more records once it has this many bytes.
const PULL_BYTES: usize = 4 << 20;
/// How long a record is kept for the next pull, while other consumers could have it.
const SHELF_LIFE: Duration = Duration::from_millis(250);
/// How long past its deadline a record is kept, so that the server has counted the attempt.
const OVERTIME: Duration = Duration::from_secs(2);

pub(super) struct Desk {
    pub ack_wait: Duration,
    ready: VecDeque<Kept>,
    /// By the key of the record that was handed out, which is the first without an ack.
    held: HashMap<String, Kept>,
    /// Those whose next record may go out once the ack before it is confirmed.
    acked: Vec<Kept>,
    gaps: Vec<Gap>,
    bytes: usize,
    room: Hold,
    decoder: Decoder,
    writer: RecordWriter,
}

struct Kept {
    delivery: Delivery,
    bytes: usize,
    /// When it goes back if it is ready, and when its ack wait ends if it is held.
    until: Instant,
}

impl Desk {
    pub fn new(group: &GroupInfo, decoder: Decoder, room: Hold) -> Self {
        let (ready, held, acked, gaps, bytes) = Default::default();
        let (ack_wait, writer) = (group.settings.ack_wait, RecordWriter::new(Form::Json, false));
        Self { ack_wait, ready, held, acked, gaps, bytes, room, decoder, writer }
    }

    /// Whether a pull would get a line.
    pub fn has_lines(&self) -> bool {
        !(self.ready.is_empty() && self.gaps.is_empty())
    }

    pub fn awaits_answers(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether it would take another delivery for a pull of `limit` records.
    pub fn wants(&mut self, limit: usize) -> bool {
        let beyond = self.bytes.saturating_sub(FREE_BYTES).next_multiple_of(FREE_BYTES);
        self.ready.len() < limit
            && self.ready.len() + self.held.len() < KEYS
            && self.room.try_set(beyond).is_ok()
    }

    /// Takes in what the consumer gave. A gap is told with the next records.
    pub async fn take(&mut self, delivery: Result<Delivery>) -> Result<()> {
        let delivery = match delivery {
            Ok(delivery) => delivery,
            Err(error) => return error.gap().map(|gap| self.gaps.push(gap.clone())).ok_or(error),
        };
        self.decoder.learn(delivery.records()).await?;
        let bytes = delivery.records().iter().map(|it| it.as_stored().bytes.len()).sum();
        self.bytes += bytes;
        self.ready.push_back(Kept { delivery, bytes, until: self.shelved() });
        Ok(())
    }

    /// Writes up to `limit` records for `send`. If that says that they went nowhere, they stay.
    pub fn hand_out(&mut self, limit: usize, send: impl FnOnce(Vec<u8>) -> bool) {
        let (mut out, mut headers, mut count) = (Vec::new(), Vec::new(), 0);
        self.gaps.iter().for_each(|gap| put_line(&mut out, &gap::facts(gap)));
        while count < limit.min(self.ready.len()) && out.len() < PULL_BYTES {
            let delivery = &self.ready[count].delivery;
            let index = delivery.records().len() - delivery.unacked().len();
            let shown = Shown::delivered(delivery, index, &mut headers);
            let record = &delivery.records()[index];
            self.decoder.show(record, shown, |shown| self.writer.put(&mut out, shown));
            count += 1;
        }
        if !send(out) {
            return;
        }
        self.gaps.clear();
        let until = Instant::now() + self.ack_wait;
        for kept in self.ready.drain(..count) {
            // The time that it spent here is not to come out of its ack wait.
            kept.delivery.extend();
            let key = kept.delivery.unacked()[0].key().to_owned();
            // An earlier delivery of the key has timed out, or the server would not have sent this.
            let earlier = self.held.insert(key, Kept { until, ..kept });
            self.bytes -= earlier.map_or(0, |earlier| earlier.bytes);
        }
    }

    /// Passes `answer` on, unless its record awaits none.
    pub fn settle(&mut self, Answer { key, version, epoch, verdict }: Answer) -> bool {
        let now = Instant::now();
        let is_awaited = |Kept { delivery, until, .. }: &&mut Kept| {
            delivery.unacked()[0].version() == version
                && epoch.is_none_or(|epoch| delivery.epoch() == Some(epoch))
                && now < *until
                && !delivery.is_lost()
        };
        let Some(kept) = self.held.get_mut(&key).filter(is_awaited) else { return false };
        if let Verdict::Extend = verdict {
            kept.delivery.extend();
            kept.until = now + self.ack_wait;
            return true;
        }
        let Some(kept) = self.held.remove(&key) else { return false };
        let (delivery, bytes) = (&kept.delivery, kept.bytes);
        match verdict {
            Verdict::Nack { reason, delay } => kept.delivery.nack(reason, delay),
            Verdict::Ack { reply } => {
                match reply {
                    // Its size was checked when it was read.
                    Some(reply) => _ = delivery.reply(&delivery.unacked()[0], reply),
                    None => delivery.ack_through(&delivery.unacked()[0]),
                }
                if !delivery.unacked().is_empty() {
                    self.acked.push(kept);
                    return true;
                }
            }
            Verdict::Extend => {}
        }
        self.bytes -= bytes;
        true
    }

    /// Goes on with the keys whose acks `have_counted`, or else hands them back.
    pub fn confirm(&mut self, have_counted: bool) {
        let until = self.shelved();
        for kept in self.acked.drain(..) {
            match have_counted {
                true => self.ready.push_back(Kept { until, ..kept }),
                false => self.bytes -= kept.bytes,
            }
        }
    }

    /// Hands back what no pull has come for, and tells when that is next due.
    pub fn unshelve(&mut self, now: Instant) -> Option<Instant> {
        let is_due = |kept: &mut Kept| kept.until <= now || kept.delivery.is_lost();
        while let Some(kept) = self.ready.pop_front_if(is_due) {
            self.bytes -= kept.bytes;
        }
        self.ready.front().map(|kept| kept.until)
    }

    /// Forgets the records that the server has taken back, and gives back their room.
    pub fn sweep(&mut self, now: Instant) {
        let expired = self.held.extract_if(|_, kept| kept.until + OVERTIME <= now);
        self.bytes -= expired.map(|(_, kept)| kept.bytes).sum::<usize>();
        self.wants(1);
    }

    /// Fails what was handed out to a consumer that has gone silent.
    pub fn give_up(&mut self) {
        for (_, kept) in self.held.drain() {
            kept.delivery.nack("no answer within the ack wait", None);
        }
    }

    fn shelved(&self) -> Instant {
        Instant::now() + SHELF_LIFE.min(self.ack_wait / 4)
    }
}
