//! Kafka's records, to native ones and back. Nothing here does I/O.
//!
//! The `kafka-protocol` crate has a codec for them too. It keeps headers in a map, which loses
//! repeats, allocates for every record, and sets no bound on decompression.

mod compression;
mod decode;
mod encode;
mod input;
mod keys;
mod legacy;
mod split;
#[cfg(test)]
mod tests;

use kafka_protocol::ResponseError;
use strandlog_model::{ShardId, Timestamp, TopicId, TopicInfo, TopicSettings, limits};

pub(crate) use self::decode::{Envelope, Sequence};
pub(crate) use self::encode::{Encoder, millis_of};
pub(crate) use self::split::{Rules, Split};
use crate::codes::Refusal;

/// The most that a batch's records may take once they are decompressed.
pub(crate) const PLAIN_BYTES: usize = limits::BATCH_BYTES;
/// The records that one answer names, however many are at fault.
const CULPRITS: usize = 16;
const NANOS_PER_MILLI: i64 = 1_000_000;

/// Why a batch fails, and the places in it of the records that are to blame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub refusal: Refusal,
    pub culprits: Vec<(u32, Refusal)>,
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, culprits: Vec::new() }
    }
}

impl Fault {
    /// The fault of a batch with `culprits`, if there are any. The first decides the code.
    pub fn of(culprits: impl IntoIterator<Item = (u32, Refusal)>) -> Option<Self> {
        let culprits: Vec<_> = culprits.into_iter().take(CULPRITS).collect();
        let (place, Refusal { code, message }) = culprits.first()?;
        let refusal = Refusal::new(*code, format!("record {place} of the batch: {message}"));
        Some(Self { refusal, culprits })
    }
}

/// A Kafka timestamp as a native one, if it fits.
pub(crate) fn time_of(millis: i64) -> Option<Timestamp> {
    millis.checked_mul(NANOS_PER_MILLI).map(Timestamp)
}

/// For bytes that have passed their checksum. Clients would send them again after `CorruptMessage`.
#[cold]
fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidRecord, message)
}

#[cold]
fn too_large(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::MessageTooLarge, message)
}

/// Does to `records` all that Produce does short of the append. It says whether they are valid.
pub(crate) fn fuzz(records: &[u8]) -> bool {
    let topic = TopicInfo::new(TopicId(1), "t".into(), ShardId(0), TopicSettings::default());
    let rules = Rules { topic: &topic, shards: 3, picked: ShardId(1), scope: None, schema: None };
    Envelope::open(records).is_ok_and(|envelope| Split::new(&envelope, &rules).is_ok())
}
