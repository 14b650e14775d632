//! Reading a segment from its start, trusting nothing, and judging where it ends.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;
use std::rc::Rc;

use memchr::memmem;
use strandlog_model::bytes::Reader;
use strandlog_model::codec::{Scheme, log};
use strandlog_model::file::{self, Kind};
use strandlog_model::{Epoch, Error, ErrorKind, Result};

use super::block::{self, Header, Origin};
use super::{Entry, EntryKind, Opening, SegmentId};
use crate::files::{Files, Handle, Name, Sink};
use crate::host::{Mode, PAGE};

pub(super) const READ_BYTES: usize = 1 << 20;
/// More than any write holds.
const WRITE_LIMIT: u32 = 32 << 20;

pub(crate) struct Scanner {
    files: Rc<Files>,
    handle: Handle,
    segment: SegmentId,
    /// That of its first valid block, once one has been seen.
    origin: Option<Origin>,
    /// The file's header, if that is whole, and the scheme of its first valid block.
    pub(super) header: Option<file::Header>,
    scheme: Option<Scheme>,
    size: u32,
    /// The file's bytes from `base` on.
    bytes: Vec<u8>,
    base: u32,
    /// The end of the last whole write.
    end: u32,
    /// Where the first block that failed should have started; never before `end`.
    bad: u32,
    /// It takes a second look at bytes that have failed.
    is_wary: bool,
}

/// One block of a whole write.
pub(crate) struct Block<'a> {
    pub position: u32,
    pub len: u32,
    pub entries: Cow<'a, [u8]>,
}

impl Scanner {
    pub async fn open(files: Rc<Files>, segment: SegmentId) -> Result<Self> {
        Self::open_file(files, Name::Segment(segment), segment).await
    }

    /// Opens `name`, which holds `segment` with its padding or without.
    pub async fn open_file(files: Rc<Files>, name: Name, segment: SegmentId) -> Result<Self> {
        let handle = files.open(name, Mode::Read).await?;
        let size = files.size(&handle).await?.min(1 << 31) as u32;
        let (origin, bytes) = (None, Vec::new());
        let mut scanner = Self {
            files,
            handle,
            segment,
            origin,
            header: None,
            scheme: None,
            size,
            bytes,
            base: 0,
            end: 0,
            bad: 0,
            is_wary: false,
        };
        // Blocks vouch for themselves, so a damaged header costs nothing. A newer one must stop us.
        match file::Header::decode(scanner.view(0, file::HEADER_BYTES, PAGE).await?, Kind::Segment)
        {
            Err(error) if error.kind() == ErrorKind::Unsupported => Err(error.at(scanner.path())),
            header => Ok(Self { header: header.ok(), ..scanner }),
        }
    }

    fn path(&self) -> String {
        self.files.describe(self.handle.name)
    }

    /// The end of the last whole write.
    pub fn end(&self) -> u32 {
        self.end
    }

    pub(super) fn size(&self) -> u32 {
        self.size
    }

    pub(super) fn salt(&self) -> Option<u64> {
        self.origin.map(|origin| origin.salt)
    }

    /// How its blocks are stored. The header of a file that is used again may be of its former use.
    pub fn scheme(&self) -> Scheme {
        let header = self.header.filter(|header| Some(header.salt) == self.salt());
        header.map(|header| header.scheme).or(self.scheme).unwrap_or_default()
    }

    /// Looks for blocks with `salt` only, though it has seen none.
    pub(super) fn expect_salt(&mut self, salt: u64) {
        self.origin = Some(Origin { salt, segment: self.segment, epoch: Epoch(0), durable: 0 });
    }

    /// Goes on from `end`, as if a whole write ended there.
    pub(super) fn rewind(&mut self, end: u32) {
        self.bytes.clear();
        (self.base, self.end, self.bad) = (end, end, end);
    }

    /// What the first entry says, with the segment's epoch and salt. It is known to have been durable.
    pub async fn whole_opening(&mut self) -> Result<(Opening, Epoch, u64)> {
        let position = file::HEADER_BYTES as u32;
        if let Some(header) = self.block_at(position, PAGE).await?
            && let block = self.block(position..position + header.len as u32)?
            && let Ok(Entry { kind: EntryKind::Opening, contents, .. }) =
                Entry::decode(&mut Reader::new(&block.entries))
        {
            return Ok((Opening::decode(contents)?, header.origin.epoch, header.origin.salt));
        }
        Err(self.damage(0, PAGE as u32))
    }

    fn damage(&self, from: u32, to: u32) -> Error {
        Error::damaged(format!(
            "{} is damaged from byte {from} to byte {to}, in a part that was durable; \
             nothing has been changed, so a copy of this file from a backup would mend it",
            self.path(),
        ))
    }

    /// The blocks of the next write, if all of them are there. One that has its checksum
    /// and cannot be decoded is an error, and so never passes for a torn tail.
    pub async fn next_write(&mut self) -> Result<Option<Vec<Block<'_>>>> {
        let blocks = self.pass_write().await?;
        blocks.map(|blocks| blocks.into_iter().map(|range| self.block(range)).collect()).transpose()
    }

    /// The same without decoding them.
    pub(super) async fn pass_write(&mut self) -> Result<Option<Vec<Range<u32>>>> {
        let mut blocks = self.find_write().await?;
        if blocks.is_none() {
            // The last write would be cut off as torn, though only the read may be at fault.
            self.rewind(self.end);
            self.is_wary = true;
            let again = self.find_write().await;
            self.is_wary = false;
            blocks = again?;
        }
        Ok(blocks)
    }

    async fn find_write(&mut self) -> Result<Option<Vec<Range<u32>>>> {
        self.forget_before(self.end);
        let mut position = self.end.max(file::HEADER_BYTES as u32);
        let mut blocks = Vec::new();
        while position - self.end < WRITE_LIMIT
            && let Some(header) = self.block_at(position, READ_BYTES).await?
        {
            blocks.push(position..position + header.len as u32);
            position += header.len as u32;
            if header.last {
                self.end = position.next_multiple_of(PAGE as u32);
                self.bad = self.end;
                return Ok(Some(blocks));
            }
        }
        self.bad = position;
        Ok(None)
    }

    /// Judges what follows the last whole write. If the segment is known to be
    /// durable up to `vouched`, or a later block's mark says that it was, that
    /// is damage. Otherwise it is a torn tail, which nobody was told is stored;
    /// this gives its extent, which is empty if there is none.
    pub async fn judge(&mut self, vouched: u32) -> Result<Range<u32>> {
        let (mut mark, mut resumes) = (vouched, None);
        let mut torn_end =
            if self.bad > self.end.max(file::HEADER_BYTES as u32) { self.bad } else { self.end };
        let mut position = self.bad;
        while let Some(found) = self.find_block(position).await? {
            position = found + 1;
            match self.block_at(found, READ_BYTES).await? {
                Some(header) => {
                    resumes.get_or_insert(found);
                    mark = mark.max(header.origin.durable);
                    position = found + header.len as u32;
                    torn_end = position;
                }
                None if self.origin.is_some() => torn_end = (found + PAGE as u32).min(self.size),
                None => {}
            }
        }
        if mark <= self.end {
            return Ok(self.end..torn_end);
        }
        Err(self.damage(self.bad, resumes.unwrap_or(mark).max(self.bad)))
    }

    /// Checks that the last whole write ends at `len`, where the segment was sealed.
    pub async fn check_sealed_at(&mut self, len: u32) -> Result<()> {
        match self.end.cmp(&len) {
            Ordering::Equal => Ok(()),
            Ordering::Less => self.judge(len).await.map(drop),
            Ordering::Greater => Err(self.damage(len, self.end)),
        }
    }

    /// Copies `torn` to a file of its own.
    pub async fn set_aside(&self, torn: Range<u32>) -> Result<()> {
        let mut sink = Sink::create(self.files.clone(), Name::Torn(self.segment)).await?;
        for start in torn.clone().step_by(READ_BYTES) {
            let len = READ_BYTES.min((torn.end - start) as usize);
            sink.write(&self.files.read_some(&self.handle, start.into(), len).await?).await?;
        }
        sink.finish().await
    }

    /// The next place from `position` on where a block of this segment may start.
    pub(super) async fn find_block(&mut self, mut position: u32) -> Result<Option<u32>> {
        let segment = self.segment;
        while position < self.size {
            self.forget_before(position);
            let salt = self.origin.map(|origin| origin.salt.to_le_bytes());
            let bytes = self.view(position, PAGE + block::HEADER, READ_BYTES).await?;
            let found = match salt {
                Some(salt) => memmem::find(bytes.get(block::SALT_AT..).unwrap_or_default(), &salt),
                // Without the salt a value could pass for a block; but every write starts on a page.
                None => ((position.next_multiple_of(PAGE as u32) - position) as usize..bytes.len())
                    .step_by(PAGE)
                    .find(|&at| {
                        Header::peek(&bytes[at..], segment, position + at as u32).is_some()
                    }),
            };
            if let Some(at) = found {
                return Ok(Some(position + at as u32));
            }
            position += bytes.len().saturating_sub(block::HEADER).max(block::HEADER) as u32;
        }
        Ok(None)
    }

    /// The header of the block at `position`, if a valid one of this segment lies there.
    pub(super) async fn block_at(&mut self, position: u32, ahead: usize) -> Result<Option<Header>> {
        let (segment, origin) = (self.segment, self.origin);
        let header =
            Header::peek(self.view(position, block::HEADER, ahead).await?, segment, position)
                .filter(|header| origin.is_none_or(|origin| origin.salt == header.origin.salt));
        let Some(header) = header else { return Ok(None) };
        let Some(block) = header.checked(self.view(position, header.len, ahead).await?) else {
            return Ok(None);
        };
        let scheme = log::scheme_of(block);
        self.scheme.get_or_insert(scheme);
        self.origin.get_or_insert(header.origin);
        Ok(Some(header))
    }

    pub(super) fn block(&self, range: Range<u32>) -> Result<Block<'_>> {
        let bytes =
            &self.bytes[(range.start - self.base) as usize..(range.end - self.base) as usize];
        let entries =
            block::entries(bytes, self.scheme(), &self.files.coding).map_err(|error| {
                error.at(format_args!("{}, in the block at byte {}", self.path(), range.start))
            })?;
        Ok(Block { position: range.start, len: bytes.len() as u32, entries })
    }

    /// The bytes from `position` on: at least `len` of them, unless the file ends first.
    pub(super) async fn view(&mut self, position: u32, len: usize, ahead: usize) -> Result<&[u8]> {
        let skip = (position - self.base) as usize;
        let loaded = self.base + self.bytes.len() as u32;
        if self.bytes.len() < skip + len && loaded < self.size {
            let len = (skip + len - self.bytes.len()).max(ahead).next_multiple_of(PAGE);
            let len = len.min((self.size - loaded) as usize);
            let more = match self.is_wary {
                true => self.files.read_surely(&self.handle, loaded.into(), len).await?,
                false => self.files.read(&self.handle, loaded.into(), len).await?,
            };
            self.bytes.extend_from_slice(&more);
        }
        Ok(self.bytes.get(skip..).unwrap_or_default())
    }

    pub(super) fn forget_before(&mut self, position: u32) {
        let done = ((position - self.base) as usize).min(self.bytes.len());
        // Moving the rest down only when it is the smaller part keeps the copying linear.
        if done > self.bytes.len() - done {
            self.bytes.drain(..done);
            self.base += done as u32;
        }
    }
}
