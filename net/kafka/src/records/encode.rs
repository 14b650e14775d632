//! Writing stored records as Kafka's record batches.

use strandlog_model::record::Stored;
use strandlog_model::{Epoch, Offset};

use super::decode::{CHECKED_FROM, CONTROL, MAGIC, NO_TIME, PREFIX_BYTES, TRANSACTIONAL};
use super::input::{put_signed, put_sized, signed_len, sized_len};
use super::{NANOS_PER_MILLI, keys};

const HEADER_BYTES: usize = 61;
/// The key and the value of the control record that commits a transaction.
const COMMIT: [&[u8]; 2] = [&[0, 0, 0, 1], &[0; 6]];

/// The timestamp that Kafka clients see.
#[inline]
pub(crate) fn millis_of(record: &Stored<'_>) -> i64 {
    record.body.event_time.unwrap_or(record.stamp.time).0.div_euclid(NANOS_PER_MILLI)
}

/// One partition's records in a Fetch answer.
#[derive(Debug)]
pub(crate) struct Encoder {
    out: Vec<u8>,
    topic_len: usize,
    epoch: Epoch,
    open: Option<Open>,
    /// The offset that the consumer will ask for after these.
    next: Offset,
    key: Vec<u8>,
    headers: Vec<u8>,
}

/// A batch whose header has yet to be filled in.
#[derive(Clone, Copy, Debug)]
struct Open {
    start: usize,
    first: Offset,
    first_time: i64,
    newest_time: i64,
    count: i32,
}

impl Encoder {
    /// For a consumer of `topic` who stands at `from`, while its shard is in `epoch`.
    pub fn new(topic: &str, epoch: Epoch, from: Offset) -> Self {
        let (out, key, headers) = Default::default();
        Self { out, topic_len: topic.len(), epoch, open: None, next: from, key, headers }
    }

    pub fn bytes(&self) -> usize {
        self.out.len()
    }

    /// Whether its records would leave the consumer before `next`.
    pub fn is_short_of(&self, next: Offset) -> bool {
        self.next < next
    }

    /// Makes room for about `bytes` more.
    pub fn reserve(&mut self, bytes: usize) {
        self.out.reserve(bytes);
    }

    /// Adds `record`, unless that would make it longer than `most` bytes.
    #[inline]
    pub fn push(&mut self, record: &Stored<'_>, most: usize) -> bool {
        let (offset, millis) = (record.stamp.offset, millis_of(record));
        if self.open.is_some_and(|open| offset.0 - open.first.0 > i32::MAX as u64) {
            self.close(0);
        }
        let mut open = self.open.unwrap_or(Open::at(self.out.len(), offset, millis));
        let (later, further) = (millis - open.first_time, (offset.0 - open.first.0) as i64);
        let key = keys::to_kafka(record.body.key, self.topic_len, &mut self.key);
        let (value, mut header_count) = (record.body.value, 0);
        self.headers.clear();
        for (name, value) in record.body.headers() {
            put_sized(Some(name.as_bytes()), &mut self.headers);
            put_sized(value, &mut self.headers);
            header_count += 1;
        }
        let len = 1
            + signed_len(later)
            + signed_len(further)
            + sized_len(key)
            + sized_len(value)
            + signed_len(header_count)
            + self.headers.len();
        let start = self.out.len().max(open.start + HEADER_BYTES);
        if start + signed_len(len as i64) + len > most {
            return false;
        }
        let out = &mut self.out;
        out.resize(start, 0);
        put_signed(len as i64, out);
        out.push(0);
        put_signed(later, out);
        put_signed(further, out);
        put_sized(key, out);
        put_sized(value, out);
        put_signed(header_count, out);
        out.extend_from_slice(&self.headers);
        (open.count, open.newest_time) = (open.count + 1, open.newest_time.max(millis));
        (self.open, self.next) = (Some(open), offset.next());
        true
    }

    /// Gives the batches, after which the consumer stands at `next`.
    ///
    /// Where removed records lie before that, a control record takes the place of the last.
    /// Consumers pass it and commit past it, while librdkafka commits past no empty batch, and
    /// KafkaJS does not even pass one. A client that would show it gets an empty batch.
    pub fn finish(mut self, next: Offset, knows_control: bool) -> Vec<u8> {
        self.close(0);
        if next > self.next {
            let mut open = Open::at(self.out.len(), Offset(next.0 - 1), NO_TIME);
            self.out.resize(open.start + HEADER_BYTES, 0);
            if knows_control {
                let mut record = vec![0; 3];
                COMMIT.iter().for_each(|part| put_sized(Some(part), &mut record));
                record.push(0);
                put_sized(Some(&record), &mut self.out);
                open.count = 1;
            }
            (self.open, self.next) = (Some(open), next);
            self.close(if knows_control { CONTROL | TRANSACTIONAL } else { 0 });
        }
        self.out
    }

    fn close(&mut self, attributes: u8) {
        let Some(open) = self.open.take() else { return };
        let batch = &mut self.out[open.start..];
        // A control batch has to have some producer.
        let (producer, producer_epoch) = if attributes == 0 { (-1_i64, -1_i16) } else { (0, 0) };
        let fields: [&[u8]; 13] = [
            &open.first.0.to_be_bytes(),
            &((batch.len() - PREFIX_BYTES) as u32).to_be_bytes(),
            &self.epoch.0.to_be_bytes(),
            &[MAGIC],
            &[0; 4],
            &[0, attributes],
            &((self.next.0 - 1 - open.first.0) as u32).to_be_bytes(),
            &open.first_time.to_be_bytes(),
            &open.newest_time.to_be_bytes(),
            &producer.to_be_bytes(),
            &producer_epoch.to_be_bytes(),
            &(-1_i32).to_be_bytes(),
            &open.count.to_be_bytes(),
        ];
        batch[..HEADER_BYTES].copy_from_slice(&fields.concat());
        let checksum = crc_fast::crc32_iscsi(&batch[CHECKED_FROM..]);
        batch[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
    }
}

impl Open {
    #[inline]
    fn at(start: usize, first: Offset, millis: i64) -> Self {
        Self { start, first, first_time: millis, newest_time: millis, count: 0 }
    }
}
