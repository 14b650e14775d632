//! Walking a segment block by block, past whatever is damaged.

use std::ops::Range;
use std::rc::Rc;

use strandlog_model::bytes::Reader;
use strandlog_model::codec::Scheme;
use strandlog_model::file;
use strandlog_model::record::Stored;
use strandlog_model::{Epoch, ErrorKind, Result};

use super::block::{self, Header};
use super::scan::{Block, READ_BYTES};
use super::{Entry, EntryKind, Opening, Scanner, SegmentId};
use crate::files::{Files, Name};
use crate::host::PAGE;

const FIRST_BLOCK: u32 = file::HEADER_BYTES as u32;

/// The next part of a segment.
pub(crate) enum Piece<'a> {
    /// A block whose checksum holds, and whose entries can all be decoded.
    Block(Block<'a>, Epoch),
    /// The bytes up to the next such block, and how many of them may have held records or deltas.
    Flaw(Range<u32>, u32),
}

pub(crate) struct Salvage {
    scanner: Scanner,
    segment: SegmentId,
    is_packed: bool,
    /// The salt in the file's header, if that is whole.
    header_salt: Option<u64>,
    position: u32,
    /// It decodes no block, and goes by checksums alone.
    is_blind: bool,
}

impl Block<'_> {
    /// The entries of a block that a [`Salvage`] gave, each with its record if it is one.
    pub fn each(&self) -> impl Iterator<Item = (Entry<'_>, Option<Stored<'_>>)> {
        decoded(&self.entries).map_while(Result::ok)
    }
}

fn decoded(entries: &[u8]) -> impl Iterator<Item = Result<(Entry<'_>, Option<Stored<'_>>)>> {
    let mut input = Reader::new(entries);
    std::iter::from_fn(move || {
        (!input.is_empty()).then(|| {
            let entry = Entry::decode(&mut input)?;
            let record = (entry.kind == EntryKind::Record)
                .then(|| Stored::decode(&mut Reader::new(entry.sized)));
            Ok((entry, record.transpose()?))
        })
    })
}

impl Salvage {
    pub async fn open(files: Rc<Files>, name: Name, segment: SegmentId) -> Result<Self> {
        let scanner = Scanner::open_file(files, name, segment).await?;
        let header_salt = scanner.header.map(|header| header.salt);
        let (is_packed, is_blind) = (name != Name::Segment(segment), false);
        let mut salvage =
            Self { scanner, segment, is_packed, header_salt, position: FIRST_BLOCK, is_blind };
        if salvage.scanner.block_at(FIRST_BLOCK, PAGE).await?.is_none() {
            salvage.find_salt().await?;
            salvage.rewind();
        }
        Ok(salvage)
    }

    /// The same for one who lacks the key. Only [`Salvage::next_flaw`] can walk it.
    pub async fn open_blind(files: Rc<Files>, name: Name, segment: SegmentId) -> Result<Self> {
        Ok(Self { is_blind: true, ..Self::open(files, name, segment).await? })
    }

    /// Finds a valid block, by whose salt all others are then found.
    async fn find_salt(&mut self) -> Result<()> {
        let scanner = &mut self.scanner;
        // Every write starts on a page. Elsewhere a value could pass for a block,
        // so only a packed file of one write, with no header to go by, is searched there.
        let steps = [PAGE, 1].into_iter().take(if self.is_packed { 2 } else { 1 });
        for step in steps {
            scanner.rewind(0);
            for position in (0..scanner.size()).step_by(step) {
                scanner.forget_before(position);
                if scanner.block_at(position, READ_BYTES).await?.is_some() {
                    return Ok(());
                }
            }
            if let Some(salt) = self.header_salt {
                scanner.expect_salt(salt);
                break;
            }
        }
        Ok(())
    }

    fn rewind(&mut self) {
        self.scanner.rewind(0);
        self.position = FIRST_BLOCK;
    }

    pub fn size(&self) -> u32 {
        self.scanner.size()
    }

    pub fn salt(&self) -> Option<u64> {
        self.scanner.salt()
    }

    pub fn scheme(&self) -> Scheme {
        self.scanner.scheme()
    }

    pub fn has_sound_header(&self) -> bool {
        self.header_salt.is_some() && self.header_salt == self.salt()
    }

    /// What its first entry says, unless that is lost. Ask before walking.
    pub async fn opening(&mut self) -> Result<Option<Opening>> {
        let Some(header) = self.sound_block(FIRST_BLOCK).await? else { return Ok(None) };
        let block = self.scanner.block(FIRST_BLOCK..FIRST_BLOCK + header.len as u32)?;
        let opening = block.each().next().filter(|(entry, _)| entry.kind == EntryKind::Opening);
        opening.map(|(entry, _)| Opening::decode(entry.contents)).transpose()
    }

    /// What follows the whole writes of a segment that is durable up to `vouched` at least:
    /// its torn tail, which starts where it ends. Recovery comes to the same verdict.
    pub async fn tail(&mut self, vouched: u32) -> Result<Range<u32>> {
        let (mut mark, size) = (vouched, self.size());
        while let Some(piece) = self.step(size).await? {
            mark = piece.map_or(mark, |header| mark.max(header.origin.durable));
        }
        self.scanner.rewind(mark.next_multiple_of(PAGE as u32));
        while self.scanner.pass_write().await?.is_some() {}
        self.scanner.judge(0).await
    }

    /// The end of its last block, for a segment that was sealed at an unknown length.
    /// One that is damaged is known by its salt or by its place.
    pub async fn last_end(&mut self) -> Result<u32> {
        let (mut end, size) = (PAGE as u32, self.size());
        while let Some(piece) = self.step(size).await? {
            end = piece.map_or(end, |_| self.position);
        }
        self.scanner.rewind(end);
        let (salt, mut next) = (self.salt().map(u64::to_le_bytes), Some(end));
        while let Some(start) = next {
            let bytes = self.scanner.view(start, block::HEADER, READ_BYTES).await?;
            let len = Header::peek(bytes, self.segment, start).map(|header| header.len);
            let has_salt = salt.is_some_and(|it| {
                bytes.get(block::SALT_AT..).is_some_and(|rest| rest.starts_with(&it))
            });
            if let Some(len) = len.or(has_salt.then_some(PAGE)) {
                end = end.max(start.saturating_add(len as u32).min(size));
            }
            next = self.scanner.find_block(start + 1).await?;
        }
        Ok(end.next_multiple_of(PAGE as u32))
    }

    pub async fn set_aside_torn(&self, torn: Range<u32>) -> Result<()> {
        self.scanner.set_aside(torn).await
    }

    /// The next piece of a segment that ends at `len`.
    pub async fn next(&mut self, len: u32) -> Result<Option<Piece<'_>>> {
        let start = self.position;
        let harmless = self.harmless_bytes(start).await?;
        let Some(piece) = self.step(len).await? else { return Ok(None) };
        Ok(Some(match piece {
            Some(Header { len, origin, .. }) => {
                Piece::Block(self.scanner.block(start..start + len as u32)?, origin.epoch)
            }
            None => {
                Piece::Flaw(start..self.position, (self.position - start).saturating_sub(harmless))
            }
        }))
    }

    /// The next bytes that are no block, in a segment that ends at `len`.
    pub async fn next_flaw(&mut self, len: u32) -> Result<Option<Range<u32>>> {
        loop {
            let start = self.position;
            match self.step(len).await? {
                Some(Some(_)) => {}
                flaw => return Ok(flaw.map(|_| start..self.position)),
            }
        }
    }

    /// The bytes from `start` on that are sure to have held neither records nor deltas:
    /// the opening, which is a write by itself, or a write that is only a mark.
    async fn harmless_bytes(&mut self, start: u32) -> Result<u32> {
        if self.is_packed {
            return Ok(0);
        }
        if start == FIRST_BLOCK {
            return Ok(PAGE as u32 - start);
        }
        let is_mark = (start as usize).is_multiple_of(PAGE)
            && block::looks_blank(self.scanner.view(start, PAGE, READ_BYTES).await?);
        Ok(if is_mark { PAGE as u32 } else { 0 })
    }

    /// Moves past a block and gives its header, or past a flaw.
    async fn step(&mut self, len: u32) -> Result<Option<Option<Header>>> {
        let start = self.position;
        if start >= len {
            return Ok(None);
        }
        self.scanner.forget_before(start);
        if let Some(header) = self.sound_block(start).await? {
            let end = start + header.len as u32;
            self.position = if header.last { end.next_multiple_of(PAGE as u32) } else { end };
            return Ok(Some(Some(header)));
        }
        let mut from = start + 1;
        self.position = loop {
            match self.scanner.find_block(from).await?.filter(|&found| found < len) {
                Some(found) if self.sound_block(found).await?.is_some() => break found,
                Some(found) => from = found + 1,
                None => break len,
            }
        };
        if self.position == len {
            // The search may have run far past it.
            self.scanner.rewind(len);
        }
        Ok(Some(None))
    }

    async fn sound_block(&mut self, position: u32) -> Result<Option<Header>> {
        let header = self.scanner.block_at(position, READ_BYTES).await?;
        let Some(Header { len, .. }) = header.filter(|_| !self.is_blind) else { return Ok(header) };
        match self.scanner.block(position..position + len as u32) {
            Ok(block) => Ok(header.filter(|_| decoded(&block.entries).all(|entry| entry.is_ok()))),
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
            Err(error) => Err(error),
        }
    }
}
