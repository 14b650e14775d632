//! Message sets, the two formats before record batches.
//!
//! Few clients still send them. But librdkafka before 2.11 compresses only for a broker that
//! lists Produce v0, and what is listed has to work.

use std::borrow::Cow;

use twox_hash::XxHash32;

use super::compression::{self, CODEC_BITS, LZ4, NONE};
use super::decode::{NO_TIME, Record, corrupt, cut_short};
use super::input::Input;
use super::{PLAIN_BYTES, invalid, too_large};
use crate::codes::Refusal;

/// The compressed messages of one set. Each costs a decoder, and clients send one.
const WRAPPERS: usize = 16;

struct Message<'a> {
    magic: u8,
    codec: u8,
    record: Record<'a>,
}

/// Hands each record of `set` to `take`, with the size of those around it.
pub(super) fn each(
    set: &[u8],
    take: &mut dyn FnMut(&Record<'_>, usize) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let (mut input, mut room, mut wrappers) = (Input(set), PLAIN_BYTES, 0);
    while !input.0.is_empty() {
        let Message { magic, codec, record } = Message::take(&mut input)?;
        if codec == NONE {
            take(&record, set.len())?;
            continue;
        }
        wrappers += 1;
        if wrappers > WRAPPERS {
            return Err(too_large(format!("a set may have {WRAPPERS} compressed messages")));
        }
        let packed = record.value.unwrap_or_default();
        let packed = if (magic, codec) == (0, LZ4) { mend_lz4(packed) } else { packed.into() };
        let plain = compression::decompress(codec, &packed, room)?;
        room -= plain.len();
        let mut inner = Input(&plain);
        while !inner.0.is_empty() {
            match Message::take(&mut inner)? {
                Message { codec: NONE, record, .. } => take(&record, plain.len())?,
                _ => return Err(invalid("a compressed message holds another")),
            }
        }
    }
    Ok(())
}

impl<'a> Message<'a> {
    fn take(set: &mut Input<'a>) -> Result<Self, Refusal> {
        let message = set.i64().and_then(|_offset| set.counted()?).ok_or_else(cut_short)?;
        let (checksum, fields) = message.split_first_chunk().ok_or_else(cut_short)?;
        if crc_fast::crc32_iso_hdlc(fields) != u32::from_be_bytes(*checksum) {
            return Err(corrupt());
        }
        Self::parse(Input(fields)).ok_or_else(|| invalid("a message of the set is malformed"))
    }

    fn parse(mut input: Input<'a>) -> Option<Self> {
        let (magic, codec) = (input.u8().filter(|&magic| magic < 2)?, input.u8()? & CODEC_BITS);
        let millis = if magic == 0 { NO_TIME } else { input.i64()? };
        let content = input.0;
        let (key, value) = (input.counted()?, input.counted()?);
        let record = Record { millis, key, value, headers: &[0], content };
        input.0.is_empty().then_some(Self { magic, codec, record })
    }
}

/// In the oldest format, Kafka has the checksum of an LZ4 frame's header cover its magic too.
fn mend_lz4(frame: &[u8]) -> Cow<'_, [u8]> {
    const HAS_SIZE: u8 = 8;
    let at = if frame.get(4).is_some_and(|flags| flags & HAS_SIZE != 0) { 14 } else { 6 };
    let mut frame = Cow::from(frame);
    if frame.len() > at {
        frame.to_mut()[at] = (XxHash32::oneshot(0, &frame[4..at]) >> 8) as u8;
    }
    frame
}
