//! A block of the log: entries behind a header that says where they belong.

use std::borrow::Cow;

use strandlog_model::bytes::Reader;
use strandlog_model::codec::log::{self, CODED, LAST};
use strandlog_model::codec::{Coding, Scheme};
use strandlog_model::file::checksum;
use strandlog_model::{Epoch, Error, Result};

use super::SegmentId;
use crate::host::PAGE;

/// The bytes in front of a block's entries.
pub(super) const HEADER: usize = log::HEADER;
/// Where the salt lies in the header, by which blocks are found again after damage.
pub(super) const SALT_AT: usize = 8;
/// A block ends before it outgrows this, unless it is one large entry.
pub(super) const TARGET: usize = 4096;
/// More than any block holds.
const LIMIT: usize = 16 << 20;

/// What a block says about the log at the time it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    pub salt: u64,
    pub segment: SegmentId,
    pub epoch: Epoch,
    /// The mark: the segment was durable below this position.
    pub durable: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub origin: Origin,
    pub position: u32,
    /// The whole block's length.
    pub len: usize,
    /// It ends its write, and the next starts on the following page.
    pub last: bool,
    /// Its entries have passed through a codec.
    pub is_coded: bool,
}

impl Header {
    /// Its bytes, but for the checksum.
    #[inline]
    pub fn encode(&self) -> [u8; HEADER] {
        let Origin { salt, segment, epoch, durable } = self.origin;
        let flags = if self.last { LAST } else { 0 } | if self.is_coded { CODED } else { 0 };
        let mut bytes = [0; HEADER];
        bytes[4..8].copy_from_slice(&(self.len as u32 | flags).to_le_bytes());
        bytes[SALT_AT..16].copy_from_slice(&salt.to_le_bytes());
        let fields = [segment.0, epoch.0, self.position, durable].map(u32::to_le_bytes);
        bytes[16..].copy_from_slice(fields.as_flattened());
        bytes
    }

    /// Writes itself over the start of `block`, whose stored bytes are in place.
    pub fn seal(&self, block: &mut [u8]) {
        block[..HEADER].copy_from_slice(&self.encode());
        let sum = checksum(&block[4..]);
        block[..4].copy_from_slice(&sum.to_le_bytes());
    }

    /// What the bytes at `position` of `segment` claim, if they could start a block there.
    #[inline]
    pub fn peek(bytes: &[u8], segment: SegmentId, position: u32) -> Option<Self> {
        let mut fields = Reader::new(bytes.get(4..HEADER)?);
        let (len, salt) = (fields.u32().ok()?, fields.u64().ok()?);
        let mut field = || fields.u32().ok();
        let (claimed, epoch, at, durable) = (field()?, Epoch(field()?), field()?, field()?);
        let origin = Origin { salt, segment, epoch, durable };
        let (last, is_coded) = (len & LAST != 0, len & CODED != 0);
        let header =
            Self { origin, position, len: (len & !(LAST | CODED)) as usize, last, is_coded };
        let fits = (HEADER..=LIMIT).contains(&header.len)
            && position.checked_add(2 * LIMIT as u32).is_some();
        (claimed == segment.0 && at == position && fits).then_some(header)
    }

    /// The block that starts `bytes`, if its checksum holds.
    #[inline]
    pub fn checked<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let block = bytes.get(..self.len)?;
        (checksum(&block[4..]).to_le_bytes() == block[..4]).then_some(block)
    }
}

/// The entries of a whole `block` whose checksum holds, in a file of `scheme`.
#[inline]
pub(super) fn entries<'a>(
    block: &'a [u8],
    scheme: Scheme,
    coding: &Coding,
) -> Result<Cow<'a, [u8]>> {
    match log::scheme_of(block) {
        // Or anybody could put a plain block among encrypted ones.
        named if named != scheme => Err(Error::damaged("it is not stored as the rest of its file")),
        named if named.is_plain() => Ok(Cow::Borrowed(&block[HEADER..])),
        _ => coding.decode_entries(block).map(Cow::Owned),
    }
}

/// Whether `page`, whose checksum has failed, still shows that it was a write with no entry.
/// Under a codec it never does.
pub(super) fn looks_blank(page: &[u8]) -> bool {
    let len = (HEADER as u32 | LAST).to_le_bytes();
    page.get(..PAGE)
        .is_some_and(|page| page[4..8] == len && page[HEADER..].iter().all(|&byte| byte == 0))
}
