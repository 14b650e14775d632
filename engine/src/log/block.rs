//! A block of the log: entries behind a header that says where they belong.

use strandlog_model::Epoch;
use strandlog_model::bytes::Reader;
use strandlog_model::file::checksum;

use super::SegmentId;
use crate::host::PAGE;

/// The bytes in front of a block's entries.
pub(super) const HEADER: usize = 32;
/// Where the salt lies in the header, by which blocks are found again after damage.
pub(super) const SALT_AT: usize = 8;
/// A block ends before it outgrows this, unless it is one large entry.
pub(super) const TARGET: usize = 4096;
/// More than any block holds.
const LIMIT: usize = 16 << 20;
/// Set in the length of a write's last block.
const LAST: u32 = 1 << 31;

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
}

impl Header {
    /// Writes itself over the start of `block`, whose entries are in place.
    pub fn seal(&self, block: &mut [u8]) {
        let Origin { salt, segment, epoch, durable } = self.origin;
        let len = self.len as u32 | if self.last { LAST } else { 0 };
        block[4..8].copy_from_slice(&len.to_le_bytes());
        block[SALT_AT..16].copy_from_slice(&salt.to_le_bytes());
        let fields = [segment.0, epoch.0, self.position, durable].map(u32::to_le_bytes);
        block[16..HEADER].copy_from_slice(fields.as_flattened());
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
        let header = Self { origin, position, len: (len & !LAST) as usize, last: len & LAST != 0 };
        let fits = (HEADER..=LIMIT).contains(&header.len)
            && position.checked_add(2 * LIMIT as u32).is_some();
        (claimed == segment.0 && at == position && fits).then_some(header)
    }

    /// The entries of the block that starts `bytes`, if its checksum holds.
    #[inline]
    pub fn entries<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let block = bytes.get(..self.len)?;
        (checksum(&block[4..]).to_le_bytes() == block[..4]).then(|| &block[HEADER..])
    }
}

/// Whether `page`, whose checksum has failed, still shows that it was a write with no entry.
pub(super) fn looks_blank(page: &[u8]) -> bool {
    let len = (HEADER as u32 | LAST).to_le_bytes();
    page.get(..PAGE)
        .is_some_and(|page| page[4..8] == len && page[HEADER..].iter().all(|&byte| byte == 0))
}
