//! Where a table's blocks lie, as its fences, its root and the manifest say it.

use strandlog_model::bytes::{Put, Reader};
use strandlog_model::codec::Scheme;
use strandlog_model::{Error, Result};

use super::block::malformed;
use crate::cache::Part;
use crate::entry::check_flags;
use crate::{PLAIN_VALUE_BYTES, TableId};

/// Starts the last block of a table, which goes on with its tree and its [`Layout`].
pub(super) const TRAILER_MAGIC: &[u8; 16] = b"STRANDLG trailer";
/// No block is longer, so no handle can ask for more memory than this.
const MAX_BLOCK_BYTES: u32 = 2 * PLAIN_VALUE_BYTES as u32;
/// No table has more blocks of one kind.
const MAX_BLOCKS: u32 = 1 << 16;

/// The flag of a layout that ends in its table's scheme.
const CODED: u64 = 1;

/// The place of a block in its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Handle {
    pub position: u64,
    /// As stored, with the checksum.
    pub len: u32,
}

impl Handle {
    const BYTES: usize = 12;

    pub fn end(self) -> u64 {
        self.position.saturating_add(self.len.into())
    }

    /// Of fixed width, so that the root's list of filter pages needs no search.
    pub fn encode(self, out: &mut Vec<u8>) {
        out.put(&self.position.to_le_bytes());
        out.put(&self.len.to_le_bytes());
    }

    fn decode(fields: &mut Reader<'_>) -> Result<Self> {
        Ok(Self { position: fields.u64()?, len: fields.u32()? })
    }

    pub fn of_filter_page(root: &[u8], page: u32) -> Result<Self> {
        let rest = root.get(page as usize * Self::BYTES..).ok_or_else(malformed)?;
        Self::decode(&mut Reader::new(rest))
    }
}

/// The value of an entry in a root or a fence block: the block that ends with its key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Child {
    pub number: u32,
    pub handle: Handle,
}

impl Child {
    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_varint(self.number.into());
        out.put_varint(self.handle.position);
        out.put_varint(self.handle.len.into());
    }

    pub fn decode(value: Option<&[u8]>) -> Result<Self> {
        let mut fields = Reader::new(value.ok_or_else(malformed)?);
        let number = fields.varint32()?;
        Ok(Self { number, handle: Handle { position: fields.varint()?, len: fields.varint32()? } })
    }
}

/// All that is known of a table without reading it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub id: u64,
    pub salt: u64,
    /// The last block but for the trailer.
    pub root: Handle,
    pub data_blocks: u32,
    pub fence_blocks: u32,
    pub filter_pages: u32,
    pub entries: u64,
    pub tombstones: u64,
    pub first_key: Vec<u8>,
    pub last_key: Vec<u8>,
    pub scheme: Scheme,
}

impl Layout {
    pub fn id(&self) -> TableId {
        TableId(self.id)
    }

    pub fn bytes(&self) -> u64 {
        self.root.end()
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        let filters = (0..self.filter_pages).map(Part::Filter);
        let fences = (0..self.fence_blocks).map(Part::Fence);
        filters.chain(fences).chain((0..self.data_blocks).map(Part::Data)).chain([Part::Root])
    }

    /// Checks a handle that came from the disk, before memory is set aside for its block.
    pub fn check(&self, handle: Handle) -> Result<()> {
        if handle.len > MAX_BLOCK_BYTES || handle.end() > self.bytes() {
            return Err(Error::damaged("a block is said to lie beyond the table's end"));
        }
        Ok(())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        // Flags, each of which announces a field after the last key.
        out.put_varint(if self.scheme.is_plain() { 0 } else { CODED });
        out.put_varint(self.id);
        out.put(&self.salt.to_le_bytes());
        self.root.encode(out);
        for count in [self.data_blocks, self.fence_blocks, self.filter_pages] {
            out.put_varint(count.into());
        }
        out.put_varint(self.entries);
        out.put_varint(self.tombstones);
        out.put_sized(&self.first_key);
        out.put_sized(&self.last_key);
        if !self.scheme.is_plain() {
            self.scheme.encode(out);
        }
    }

    pub fn decode(fields: &mut Reader<'_>) -> Result<Self> {
        let flags = fields.varint()?;
        check_flags(flags & !CODED)?;
        let layout = Self {
            id: fields.varint()?,
            salt: fields.u64()?,
            root: Handle::decode(fields)?,
            data_blocks: fields.varint32()?,
            fence_blocks: fields.varint32()?,
            filter_pages: fields.varint32()?,
            entries: fields.varint32()?.into(),
            tombstones: fields.varint32()?.into(),
            first_key: fields.sized()?.to_vec(),
            last_key: fields.sized()?.to_vec(),
            scheme: if flags & CODED == 0 { Scheme::PLAIN } else { Scheme::decode(fields)? },
        };
        let counts = [layout.data_blocks, layout.fence_blocks, layout.filter_pages];
        let is_sound = counts.iter().all(|count| (1..=MAX_BLOCKS).contains(count))
            && layout.bytes() <= u32::MAX.into()
            && layout.tombstones <= layout.entries
            && layout.first_key <= layout.last_key;
        if !is_sound {
            return Err(Error::damaged(format!("table {} has an impossible layout", layout.id)));
        }
        Ok(layout)
    }
}
