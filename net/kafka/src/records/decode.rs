//! Taking a producer's records apart, in place.

use kafka_protocol::ResponseError;

use super::compression::{self, CODEC_BITS, NONE};
use super::input::Input;
use super::{PLAIN_BYTES, invalid, legacy, too_large};
use crate::codes::Refusal;
use crate::unsupported;

/// Where every format has its version.
const MAGIC_AT: usize = 16;
pub(super) const MAGIC: u8 = 2;
/// The offset and the length, which that length does not count.
pub(super) const PREFIX_BYTES: usize = 12;
/// The checksum covers all from here on.
pub(super) const CHECKED_FROM: usize = 21;
pub(super) const TRANSACTIONAL: u8 = 0x10;
pub(super) const CONTROL: u8 = 0x20;
/// The timestamp of a record that has none.
pub(super) const NO_TIME: i64 = -1;

/// Where a batch stands among those of an idempotent producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sequence {
    pub producer: i64,
    pub epoch: i16,
    /// That of its first record. It wraps at 2³¹.
    pub first: u32,
}

impl Sequence {
    /// Its first sequence as a native number, which so wraps where that does.
    pub fn number(self) -> u64 {
        u64::from(self.first) << 33
    }

    pub fn is_after(self, other: Self) -> bool {
        self.number().wrapping_sub(other.number()).cast_signed() > 0
    }
}

/// What a Produce request has for one partition. Only its header has been looked at.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope<'a> {
    pub(super) bytes: &'a [u8],
    /// `None` for a message set, the format before record batches.
    header: Option<Header<'a>>,
}

#[derive(Clone, Copy, Debug)]
struct Header<'a> {
    len: i32,
    checksum: u32,
    attributes: u8,
    first_time: i64,
    producer: (i64, i16, i32),
    count: i32,
    records: &'a [u8],
}

/// One record, read in place.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record<'a> {
    pub millis: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Their count and then each, unchecked.
    pub headers: &'a [u8],
    /// The bytes of all that, but for the time.
    pub content: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, Refusal> {
        let header = match bytes.get(MAGIC_AT) {
            Some(..MAGIC) => None,
            Some(&MAGIC) => Some(Header::parse(bytes).ok_or_else(cut_short)?),
            Some(magic) => {
                let message = format!("the batch has the unknown format {magic}");
                return Err(Refusal::new(ResponseError::UnsupportedForMessageFormat, message));
            }
            None => return Err(cut_short()),
        };
        Ok(Self { bytes, header })
    }

    /// `None` if its producer is not idempotent.
    pub fn sequence(&self) -> Option<Sequence> {
        let (producer, epoch, first) = self.header?.producer;
        (producer >= 0).then_some(Sequence { producer, epoch, first: first.try_into().ok()? })
    }

    /// Whether its records may take far longer to read than its size suggests.
    pub fn may_be_compressed(&self) -> bool {
        self.header.is_none_or(|header| header.attributes & CODEC_BITS != NONE)
    }

    /// Checks it, and hands each record to `take`, with the size of them all.
    #[inline]
    pub(super) fn each(
        &self,
        mut take: impl FnMut(&Record<'_>, usize) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let Some(header) = self.header else { return legacy::each(self.bytes, &mut take) };
        header.check(self.bytes)?;
        let unpacked;
        let plain = match header.attributes & CODEC_BITS {
            NONE => header.records,
            codec => {
                unpacked = compression::decompress(codec, header.records, PLAIN_BYTES)?;
                &unpacked
            }
        };
        let mut input = Input(plain);
        for place in 0..header.count {
            let record = Record::parse(&mut input, header.first_time);
            let malformed = || invalid(format!("record {place} of the batch is malformed"));
            take(&record.ok_or_else(malformed)?, plain.len())?;
        }
        match input.0 {
            [] => Ok(()),
            _ => Err(invalid(format!("the batch has more than its {} records", header.count))),
        }
    }
}

impl<'a> Header<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Input(bytes);
        let (_first_offset, len, _epoch) = (input.i64()?, input.i32()?, input.i32()?);
        let (_magic, checksum) = (input.u8()?, u32::from_be_bytes(input.array()?));
        let (attributes, _last_delta) = (input.i16()? as u8, input.i32()?);
        let (first_time, _newest_time) = (input.i64()?, input.i64()?);
        let (producer, count) = ((input.i64()?, input.i16()?, input.i32()?), input.i32()?);
        Some(Self { len, checksum, attributes, first_time, producer, count, records: input.0 })
    }

    fn check(&self, bytes: &[u8]) -> Result<(), Refusal> {
        let (len, (producer, _, sequence)) = (bytes.len() - PREFIX_BYTES, self.producer);
        match usize::try_from(self.len) {
            Ok(stated) if stated == len => {}
            Ok(stated) if stated > len => return Err(cut_short()),
            _ => return Err(invalid("a partition's records must be exactly one batch")),
        }
        Err(match () {
            () if crc_fast::crc32_iscsi(&bytes[CHECKED_FROM..]) != self.checksum => corrupt(),
            () if self.attributes & CONTROL != 0 => invalid("a client may send no control batch"),
            () if self.attributes & TRANSACTIONAL != 0 => unsupported::transactions(),
            () if self.count < 1 => invalid("the batch has no record"),
            () if producer >= 0 && sequence < 0 => invalid("the batch's sequence is negative"),
            () if self.records.len() > PLAIN_BYTES => {
                too_large(format!("the batch has over {PLAIN_BYTES} bytes; send smaller ones"))
            }
            () => return Ok(()),
        })
    }
}

impl<'a> Record<'a> {
    #[inline]
    fn parse(batch: &mut Input<'a>, first_time: i64) -> Option<Self> {
        let mut input = Input(batch.sized()??);
        let (_attributes, later, _offset) = (input.u8()?, input.varint()?, input.varint()?);
        let content = input.0;
        let (key, value) = (input.sized()?, input.sized()?);
        Some(Self {
            millis: first_time.saturating_add(later),
            key,
            value,
            headers: input.0,
            content,
        })
    }
}

#[cold]
pub(super) fn cut_short() -> Refusal {
    invalid("the batch is cut short")
}

#[cold]
pub(super) fn corrupt() -> Refusal {
    Refusal::new(ResponseError::CorruptMessage, "the batch fails its checksum")
}
