//! What every stored file has in common: a versioned header, and checksummed blocks.
//!
//! A block's checksum covers its stored bytes, its position and its file's
//! salt, so one that is stale or misplaced fails like one that has rotted.

use std::borrow::Cow;

use crate::bytes::{Put, Reader};
use crate::{Error, ErrorKind, Result};

/// The bytes that a [`Header`] takes at the start of a file.
pub const HEADER_BYTES: usize = 64;
/// The bytes in front of a block's contents: its checksum and its length.
pub const BLOCK_PREFIX: usize = 8;
/// The format version that this build writes, and the newest that it reads.
pub const FORMAT: u16 = 1;

const MAGIC: &[u8; 8] = b"STRANDLG";
/// The codec that stores a block's bytes as they are.
const PLAIN: u16 = 0;

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// The identity of a data directory.
    Identity = 1,
    /// The catalog's log.
    Catalog = 2,
    /// A segment of a shard's log.
    Segment = 3,
    /// The map of a sealed segment.
    Map = 4,
    /// A table of a shard's index.
    Table = 5,
    /// A shard's checkpoint.
    Checkpoint = 6,
    /// Which object store a data directory belongs to.
    Store = 7,
    /// An object in that store.
    Object = 8,
}

/// The start of a file, which says how to read its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What the file holds.
    pub kind: Kind,
    /// Random, and new each time the file is used.
    pub salt: u64,
}

impl Header {
    /// The header's bytes.
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[..8].copy_from_slice(MAGIC);
        bytes[8..10].copy_from_slice(&FORMAT.to_le_bytes());
        bytes[10..12].copy_from_slice(&(self.kind as u16).to_le_bytes());
        bytes[12..14].copy_from_slice(&PLAIN.to_le_bytes());
        // Bytes 16..24 are the codec's key id, which the plain codec leaves 0.
        bytes[24..32].copy_from_slice(&self.salt.to_le_bytes());
        let sum = checksum(&bytes[..HEADER_BYTES - 4]);
        bytes[HEADER_BYTES - 4..].copy_from_slice(&sum.to_le_bytes());
        bytes
    }

    /// Reads the header at the start of `file`, which must be of `kind`.
    pub fn decode(file: &[u8], kind: Kind) -> Result<Self> {
        let Some(bytes) = file.first_chunk::<HEADER_BYTES>().filter(|b| b.starts_with(MAGIC))
        else {
            return Err(Error::damaged("it does not start with a Strandlog header"));
        };
        let (fields, sum) = bytes.split_at(HEADER_BYTES - 4);
        if checksum(fields).to_le_bytes() != sum {
            return Err(Error::damaged("its header fails its checksum"));
        }
        let field = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let newer = |what: String| {
            Error::new(ErrorKind::Unsupported, format!("it {what}; use a newer strandlog"))
        };
        if field(8) > FORMAT {
            return Err(newer(format!(
                "has format {}, and this build reads up to {FORMAT}",
                field(8)
            )));
        }
        if field(12) != PLAIN {
            return Err(newer(format!("uses codec {}, which this build lacks", field(12))));
        }
        if field(10) != kind as u16 {
            return Err(Error::damaged(format!("it is not a file of the kind {kind:?}")));
        }
        Ok(Self { kind, salt: Reader::new(&bytes[24..]).u64()? })
    }

    /// The salt at the start of `file`, whatever its kind; `None` if it has no sound header.
    pub fn salt_of(file: &[u8]) -> Option<u64> {
        let (fields, sum) = file.get(..HEADER_BYTES)?.split_at(HEADER_BYTES - 4);
        Reader::new(&fields[24..]).u64().ok().filter(|_| checksum(fields).to_le_bytes() == sum)
    }

    /// Appends `contents` as the block that will lie at `position` in this file.
    ///
    /// A codec may change a block's length, so take it from how much `out` grew.
    pub fn put_block(&self, position: u64, contents: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        out.put(&[0; 4]);
        out.put(&(contents.len() as u32).to_le_bytes());
        out.put(contents);
        let sum = self.block_checksum(position, &out[start + 4..]);
        out[start..start + 4].copy_from_slice(&sum.to_le_bytes());
    }

    /// Takes the block that lay at `position` off `input`, and gives its contents.
    pub fn take_block<'a>(&self, position: u64, input: &mut Reader<'a>) -> Result<Cow<'a, [u8]>> {
        let mut fields = *input;
        let checked = (|| {
            let (sum, covered) = (fields.u32().ok()?, fields.rest());
            let len = fields.u32().ok()? as usize;
            let contents = fields.take(len).ok()?;
            (self.block_checksum(position, &covered[..4 + len]) == sum).then_some(contents)
        })();
        let contents = checked.ok_or_else(|| {
            Error::damaged(format!("the block at byte {position} fails its checksum"))
        })?;
        *input = fields;
        Ok(Cow::Borrowed(contents))
    }

    /// A whole file of one block.
    pub fn wrap(&self, contents: &[u8]) -> Vec<u8> {
        let mut file = self.encode().to_vec();
        self.put_block(HEADER_BYTES as u64, contents, &mut file);
        file
    }

    /// The contents of a file that [`Header::wrap`] made.
    pub fn unwrap(file: &[u8], kind: Kind) -> Result<Cow<'_, [u8]>> {
        let header = Self::decode(file, kind)?;
        header.take_block(HEADER_BYTES as u64, &mut Reader::new(&file[HEADER_BYTES..]))
    }

    fn block_checksum(&self, position: u64, stored: &[u8]) -> u32 {
        let place = u128::from(self.salt) << 64 | u128::from(position);
        checksum(stored) ^ checksum(&place.to_le_bytes())
    }
}

/// CRC-32C, with the processor's instructions where it has them.
#[inline]
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: Header = Header { kind: Kind::Table, salt: 7 };

    #[test]
    fn every_flipped_bit_and_every_cut_is_damage() {
        let file = HEADER.wrap(b"contents");
        assert_eq!(*Header::unwrap(&file, Kind::Table).unwrap(), *b"contents");
        for bit in 0..file.len() * 8 {
            let mut flipped = file.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            for bad in [&flipped, &file[..bit / 8]] {
                assert_eq!(
                    Header::unwrap(bad, Kind::Table).unwrap_err().kind(),
                    ErrorKind::Damaged
                );
            }
        }
    }

    #[test]
    fn a_block_is_valid_only_in_its_own_place() {
        let mut block = Vec::new();
        HEADER.put_block(64, b"contents", &mut block);
        assert!(HEADER.take_block(64, &mut Reader::new(&block)).is_ok());
        assert!(HEADER.take_block(65, &mut Reader::new(&block)).is_err());
        assert!(Header { salt: 8, ..HEADER }.take_block(64, &mut Reader::new(&block)).is_err());
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let mut bytes = HEADER.encode();
        bytes[8] = 9;
        let sum = checksum(&bytes[..60]);
        bytes[60..].copy_from_slice(&sum.to_le_bytes());
        let error = Header::decode(&bytes, Kind::Table).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.message().contains("format 9"));
    }
}
