//! What every stored file has in common: a versioned header, and checksummed blocks.
//!
//! A block's checksum covers its stored bytes, its position and its file's
//! salt, so one that is stale or misplaced fails like one that has rotted.

use std::borrow::Cow;

use crate::bytes::{Put, Reader};
use crate::codec::{Coding, KeyId, Place, Scheme};
use crate::{Error, ErrorKind, Result};

/// The bytes that a [`Header`] takes at the start of a file.
pub const HEADER_BYTES: usize = 64;
/// The bytes in front of a block's contents: its checksum and its length.
pub const BLOCK_PREFIX: usize = 8;
/// The format version that this build writes, and the newest that it reads.
pub const FORMAT: u16 = 1;

const MAGIC: &[u8; 8] = b"STRANDLG";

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
    /// How its blocks are stored.
    pub scheme: Scheme,
    /// For an object under a codec: the scheme of the file of which it holds a part.
    pub inner: Scheme,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 8] = [
        Self::Identity,
        Self::Catalog,
        Self::Segment,
        Self::Map,
        Self::Table,
        Self::Checkpoint,
        Self::Store,
        Self::Object,
    ];
}

impl Header {
    /// That of a file whose blocks are stored as they are, whatever the server's codec.
    pub const fn plain(kind: Kind, salt: u64) -> Self {
        Self { kind, salt, scheme: Scheme::PLAIN, inner: Scheme::PLAIN }
    }

    /// The header's bytes.
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[..8].copy_from_slice(MAGIC);
        bytes[8..10].copy_from_slice(&FORMAT.to_le_bytes());
        bytes[10..12].copy_from_slice(&(self.kind as u16).to_le_bytes());
        bytes[12..14].copy_from_slice(&self.scheme.codec.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.scheme.key.0.to_le_bytes());
        bytes[24..32].copy_from_slice(&self.salt.to_le_bytes());
        bytes[32..34].copy_from_slice(&self.inner.codec.to_le_bytes());
        bytes[34..42].copy_from_slice(&self.inner.key.0.to_le_bytes());
        let sum = checksum(&bytes[..HEADER_BYTES - 4]);
        bytes[HEADER_BYTES - 4..].copy_from_slice(&sum.to_le_bytes());
        bytes
    }

    /// Reads the header at the start of `file`, which must be of `kind`.
    pub fn decode(file: &[u8], kind: Kind) -> Result<Self> {
        let header = Self::decode_any(file)?;
        if header.kind != kind {
            return Err(Error::damaged(format!("it is not a file of the kind {kind:?}")));
        }
        Ok(header)
    }

    /// Reads the header at the start of `file`, whatever its kind.
    pub fn decode_any(file: &[u8]) -> Result<Self> {
        let Some(bytes) = file.first_chunk::<HEADER_BYTES>().filter(|b| b.starts_with(MAGIC))
        else {
            return Err(Error::damaged("it does not start with a Strandlog header"));
        };
        let (fields, sum) = bytes.split_at(HEADER_BYTES - 4);
        if checksum(fields).to_le_bytes() != sum {
            return Err(Error::damaged("its header fails its checksum"));
        }
        let field = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        if field(8) > FORMAT {
            let message = format!(
                "it has format {}, and this build reads up to {FORMAT}; use a newer strandlog",
                field(8)
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let kind = Kind::ALL.into_iter().find(|&kind| kind as u16 == field(10));
        let kind = kind.ok_or_else(|| Error::damaged("it is a file of no known kind"))?;
        let mut rest = Reader::new(&bytes[16..]);
        let scheme = Scheme { codec: field(12), key: KeyId(rest.u64()?) };
        Ok(Self { kind, scheme, salt: rest.u64()?, inner: Scheme::decode(&mut rest)? })
    }

    /// The salt at the start of `file`, whatever its kind; `None` if it has no sound header.
    pub fn salt_of(file: &[u8]) -> Option<u64> {
        let (fields, sum) = file.get(..HEADER_BYTES)?.split_at(HEADER_BYTES - 4);
        Reader::new(&fields[24..]).u64().ok().filter(|_| checksum(fields).to_le_bytes() == sum)
    }

    /// Appends `contents` as the block that will lie at `position` in this file.
    ///
    /// A codec may change a block's length, so take it from how much `out` grew.
    pub fn put_block(&self, coding: &Coding, position: u64, contents: &[u8], out: &mut Vec<u8>) {
        self.put_bound(coding, (position, &[]), contents, out);
    }

    /// The same for a block that its codec is to bind to a `context` as well.
    pub fn put_bound(
        &self,
        coding: &Coding,
        (position, context): (u64, &[u8]),
        contents: &[u8],
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        out.put(&[0; BLOCK_PREFIX]);
        match self.scheme.is_plain() {
            true => out.put(contents),
            false => coding.encode(&self.place(position, context), contents, out),
        }
        let len = (out.len() - start - BLOCK_PREFIX) as u32;
        out[start + 4..start + BLOCK_PREFIX].copy_from_slice(&len.to_le_bytes());
        let sum = self.block_checksum(position, &out[start + 4..]);
        out[start..start + 4].copy_from_slice(&sum.to_le_bytes());
    }

    /// Takes the block that lay at `position` off `input`, and gives its contents.
    pub fn take_block<'a>(
        &self,
        coding: &Coding,
        position: u64,
        input: &mut Reader<'a>,
    ) -> Result<Cow<'a, [u8]>> {
        self.contents(coding, (position, &[]), self.take_stored(position, input)?)
    }

    /// The same, but it gives the stored bytes, and so needs no codec.
    pub fn take_stored<'a>(&self, position: u64, input: &mut Reader<'a>) -> Result<&'a [u8]> {
        let mut fields = *input;
        let checked = (|| {
            let (sum, covered) = (fields.u32().ok()?, fields.rest());
            let len = fields.u32().ok()? as usize;
            let stored = fields.take(len).ok()?;
            (self.block_checksum(position, &covered[..4 + len]) == sum).then_some(stored)
        })();
        let stored = checked.ok_or_else(|| {
            Error::damaged(format!("the block at byte {position} fails its checksum"))
        })?;
        *input = fields;
        Ok(stored)
    }

    /// The contents of a block whose `stored` bytes have passed their checksum.
    pub fn contents<'a>(
        &self,
        coding: &Coding,
        (position, context): (u64, &[u8]),
        stored: &'a [u8],
    ) -> Result<Cow<'a, [u8]>> {
        if self.scheme.is_plain() {
            return Ok(Cow::Borrowed(stored));
        }
        coding.decode(self.scheme.codec, &self.place(position, context), stored).map(Cow::Owned)
    }

    /// A whole file of one block.
    pub fn wrap(&self, coding: &Coding, contents: &[u8]) -> Vec<u8> {
        let mut file = self.encode().to_vec();
        self.put_block(coding, HEADER_BYTES as u64, contents, &mut file);
        file
    }

    /// The contents of a file that [`Header::wrap`] made.
    pub fn unwrap<'a>(coding: &Coding, file: &'a [u8], kind: Kind) -> Result<Cow<'a, [u8]>> {
        let header = Self::decode(file, kind)?;
        header.take_block(coding, HEADER_BYTES as u64, &mut Reader::new(&file[HEADER_BYTES..]))
    }

    fn place<'a>(&self, position: u64, context: &'a [u8]) -> Place<'a> {
        Place { key: self.scheme.key, kind: self.kind, salt: self.salt, position, context }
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

    const HEADER: Header = Header::plain(Kind::Table, 7);
    const PLAIN: &Coding = &Coding::PLAIN;

    #[test]
    fn every_flipped_bit_and_every_cut_is_damage() {
        let file = HEADER.wrap(PLAIN, b"contents");
        assert_eq!(*Header::unwrap(PLAIN, &file, Kind::Table).unwrap(), *b"contents");
        for bit in 0..file.len() * 8 {
            let mut flipped = file.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            for bad in [&flipped, &file[..bit / 8]] {
                assert_eq!(
                    Header::unwrap(PLAIN, bad, Kind::Table).unwrap_err().kind(),
                    ErrorKind::Damaged
                );
            }
        }
    }

    #[test]
    fn a_block_is_valid_only_in_its_own_place() {
        let mut block = Vec::new();
        HEADER.put_block(PLAIN, 64, b"contents", &mut block);
        assert!(HEADER.take_block(PLAIN, 64, &mut Reader::new(&block)).is_ok());
        assert!(HEADER.take_block(PLAIN, 65, &mut Reader::new(&block)).is_err());
        assert!(
            Header { salt: 8, ..HEADER }.take_block(PLAIN, 64, &mut Reader::new(&block)).is_err()
        );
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
