//! The catalog of a single node: a log of changes, one block for each commit.
//!
//! An empty block follows each commit once it is durable. So a bad block with a
//! good one after it is damage, and one without is a commit that a crash tore.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use strandlog_engine::catalog::{Catalog, Change};
use strandlog_model::bytes::Reader;
use strandlog_model::codec::{Coding, GROWTH};
use strandlog_model::file::{BLOCK_PREFIX, HEADER_BYTES, Header, Kind};
use strandlog_model::{Error, ErrorKind, Result};
use strandlog_server::CatalogStore;

use crate::directory::{self, Directory, failed};
use crate::twin::{self, Twin};

pub(crate) const NAME: &str = "catalog";
/// The log is rewritten when it has doubled, but not while it is this small.
const SMALL: u64 = 1 << 20;
/// The room that is kept allocated past the file's end, so that a full disk takes deletes.
const RESERVE: u64 = 256 << 10;

pub(crate) struct CatalogLog {
    path: PathBuf,
    file: File,
    twin: Twin,
    coding: Coding,
    header: Header,
    len: u64,
    rewrite_at: u64,
    /// Why it is unknown what the file holds. It lasts until a restart.
    failure: Option<Error>,
}

fn encode(changes: &[Change]) -> Vec<u8> {
    serde_json::to_vec(changes).expect("changes hold only what JSON can")
}

/// Writes all of `catalog` beside `path`. Gives that file, its header and its bytes.
fn write_next(path: &Path, catalog: &Catalog, coding: &Coding) -> Result<(File, Header, Vec<u8>)> {
    let header = coding.header(Kind::Catalog, directory::random()?);
    let mut bytes = header.wrap(coding, &encode(&catalog.changes().collect::<Vec<_>>()));
    header.put_block(coding, bytes.len() as u64, &[], &mut bytes);
    Ok((directory::write_next(path, &bytes)?, header, bytes))
}

/// The stored bytes of a block, and where it lies.
type Block<'a> = (Range<usize>, &'a [u8]);

/// The whole blocks in `bytes`, of which there is at least one. This needs no key.
pub(crate) fn blocks(bytes: &[u8]) -> Result<(Header, Vec<Block<'_>>)> {
    let header = Header::decode(bytes, Kind::Catalog)?;
    let block_at = |at: usize| {
        let stored = header.take_stored(at as u64, &mut Reader::new(&bytes[at..]));
        stored.map(|stored| (at..at + BLOCK_PREFIX + stored.len(), stored))
    };
    let (mut blocks, mut end) = (Vec::new(), HEADER_BYTES);
    while let Ok(block) = block_at(end) {
        end = block.0.end;
        blocks.push(block);
    }
    // Under a codec, commits are padded to more than that.
    let longest_mark = if header.scheme.is_plain() { 0 } else { GROWTH as u32 };
    let is_mark = |at: usize| {
        Reader::new(&bytes[at + 4..]).u32().is_ok_and(|len| len <= longest_mark)
            && block_at(at).is_ok()
    };
    let later = end + 1..(bytes.len() + 1).saturating_sub(BLOCK_PREFIX);
    if end == HEADER_BYTES || later.into_iter().any(is_mark) {
        return Err(Error::damaged(format!("the block at byte {end} fails its checksum")));
    }
    Ok((header, blocks))
}

/// The catalog in `bytes`, and where its last whole block ends.
pub(crate) fn decode(bytes: &[u8], coding: &Coding) -> Result<(Header, Catalog, usize)> {
    Revision::decode(bytes, coding).map(|it| (it.header, it.catalog, it.end))
}

/// What one copy of the catalog's file holds, and how it stands to the other.
pub(crate) struct Revision {
    pub catalog: Catalog,
    header: Header,
    /// Where its last commit ends, and where its last block does. That is a mark if they
    /// differ, which is written only once both copies have the commit.
    len: usize,
    end: usize,
}

impl Revision {
    pub fn decode(bytes: &[u8], coding: &Coding) -> Result<Self> {
        let (header, blocks) = blocks(bytes)?;
        let (mut catalog, mut len, mut end) = (Catalog::default(), HEADER_BYTES, HEADER_BYTES);
        for (Range { start, end: next }, stored) in blocks {
            let contents = header.contents(coding, (start as u64, &[]), stored)?;
            if !contents.is_empty() {
                let changes: Vec<Change> = serde_json::from_slice(&contents).map_err(|error| {
                    Error::damaged(format!("the block at byte {start} is malformed: {error}"))
                })?;
                changes.iter().for_each(|change| catalog.apply(change));
                len = next;
            }
            end = next;
        }
        Ok(Self { catalog, header, len, end })
    }

    pub fn is_older_than(&self, other: &Self) -> bool {
        match self.header.salt == other.header.salt {
            true => self.len < other.len,
            false => self.catalog.last_id() < other.catalog.last_id(),
        }
    }

    /// Whether this second copy is older than the `first`, and a crash cannot be why.
    pub fn has_missed(&self, first: &Self) -> bool {
        self.is_older_than(first) && first.end > first.len
    }
}

impl CatalogLog {
    pub fn create(directory: &Directory, catalog: &Catalog) -> Result<()> {
        let path = directory.file(NAME);
        let (.., bytes) = write_next(&path, catalog, &directory.coding)?;
        directory::install(&path)?;
        Twin::of(&path, &bytes);
        Ok(())
    }

    pub fn open(directory: &Directory) -> Result<(Self, Catalog)> {
        let path = directory.file(NAME);
        if !path.exists() {
            return Err(Error::damaged(format!("{} is missing", path.display())));
        }
        let bytes = fs::read(&path).map_err(failed("read", &path))?;
        let coding = directory.coding.clone();
        let (header, catalog, end) =
            decode(&bytes, &coding).map_err(|error| error.at(path.display()))?;
        let copy = fs::read(twin::path_of(&path)).ok().filter(|copy| *copy != bytes);
        if let Some(Ok(copy)) = copy.as_deref().map(|copy| Revision::decode(copy, &coding))
            && Revision::decode(&bytes, &coding)?.is_older_than(&copy)
        {
            return Err(
                Error::damaged("the catalog is older than its second copy").at(path.display())
            );
        }
        if end < bytes.len() {
            tracing::warn!(
                "{} ends in a change that a crash tore, which is dropped",
                path.display()
            );
        }
        let (file, len) =
            (File::options().write(true).open(&path).map_err(failed("open", &path))?, end as u64);
        // Even a cut to the same length would give up the reserve.
        let cut = if end < bytes.len() { file.set_len(len) } else { Ok(()) };
        // After a kill the last commit may be only in the page cache, and shards are about to act on it.
        cut.and_then(|()| file.sync_data()).map_err(failed("sync", &path))?;
        let twin = Twin::of(&path, &bytes[..end]);
        let rewrite_at = SMALL.max(2 * len);
        let mut log = Self { path, file, twin, coding, header, len, rewrite_at, failure: None };
        // A file has one scheme, and nothing more may be written in the former.
        if header.scheme != log.coding.scheme() {
            log.install(write_next(&log.path, &catalog, &log.coding)?)?;
        }
        // On a full disk it goes on with what is left of the reserve.
        log.reserve(0).ok();
        Ok((log, catalog))
    }

    /// Makes sure of room for a commit of `bytes`, with the reserve behind it.
    fn reserve(&self, bytes: usize) -> Result<()> {
        let len = (bytes + 2 * (BLOCK_PREFIX + GROWTH)) as u64 + RESERVE;
        match fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.len, len) {
            // Such a file system reports a full disk at the write.
            Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
            Err(error) => Err(failed("grow", &self.path)(error.into())),
        }
    }

    /// Rewrites the log as one commit. An error is one after which the file is in doubt.
    fn shorten(&mut self, catalog: &Catalog) -> Result<()> {
        match write_next(&self.path, catalog, &self.coding) {
            Ok(next) => self.install(next),
            Err(error) => {
                tracing::warn!("the catalog keeps its history for now: {error}");
                self.rewrite_at = self.len + SMALL;
                Ok(())
            }
        }
    }

    fn install(&mut self, (file, header, bytes): (File, Header, Vec<u8>)) -> Result<()> {
        directory::install(&self.path)?;
        self.twin = Twin::of(&self.path, &bytes);
        (self.file, self.header, self.len) = (file, header, bytes.len() as u64);
        self.rewrite_at = SMALL.max(2 * self.len);
        Ok(())
    }

    /// Adds a block to the first copy, and gives it with its position.
    fn append(&mut self, contents: &[u8]) -> Result<(Vec<u8>, u64)> {
        let mut block = Vec::new();
        self.header.put_block(&self.coding, self.len, contents, &mut block);
        // What a failed write leaves is a torn tail, which the next one writes over.
        self.file.write_all_at(&block, self.len).map_err(failed("write", &self.path))?;
        let position = self.len;
        self.len += block.len() as u64;
        Ok((block, position))
    }

    fn commit_or_break(&mut self, catalog: &Catalog, changes: &[Change]) -> Result<Result<()>> {
        if self.len > self.rewrite_at {
            self.shorten(catalog)?;
        }
        let mut contents = encode(changes);
        if !self.header.scheme.is_plain() {
            // Or it would pass for a mark, and a torn mark before it for damage.
            contents.resize(contents.len().max(GROWTH + 1), b' ');
        }
        let room = self.reserve(contents.len());
        let room = if changes.iter().any(Change::is_deletion) { Ok(()) } else { room };
        let (block, position) = match room.and_then(|()| self.append(&contents)) {
            Ok(appended) => appended,
            Err(error) => return Ok(Err(error)),
        };
        self.file.sync_data().map_err(failed("sync", &self.path))?;
        self.twin.write(&block, position, true);
        // Without its mark the commit is as durable, and the next commit's mark covers it.
        if let Ok((mark, position)) = self.append(&[]) {
            self.twin.write(&mark, position, false);
        }
        Ok(Ok(()))
    }
}

impl CatalogStore for CatalogLog {
    fn commit(&mut self, catalog: &Catalog, changes: &[Change]) -> Result<()> {
        if let Some(failure) = &self.failure {
            let message = format!(
                "topics, groups and tenants cannot change until the server is restarted: {failure}"
            );
            return Err(Error::new(ErrorKind::Failed, message));
        }
        self.commit_or_break(catalog, changes)
            .inspect_err(|error| self.failure = Some(error.clone()))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codings() -> Vec<Coding> {
        #[cfg(feature = "encryption")]
        let encrypted = {
            use strandlog_encryption::{Encryption, Key};
            Some(Coding::new(Encryption::new(Key::new(&[1; 32]), [])))
        };
        #[cfg(not(feature = "encryption"))]
        let encrypted = None;
        [Coding::PLAIN].into_iter().chain(encrypted).collect()
    }

    /// Gives where its last mark starts, too.
    fn log_of_three_commits(coding: &Coding) -> (Vec<u8>, usize) {
        let temporary = tempfile::tempdir().unwrap();
        let directory = Directory::lock(temporary.path(), coding.clone()).unwrap();
        CatalogLog::create(&directory, &Catalog::default()).unwrap();
        let (mut log, catalog) = CatalogLog::open(&directory).unwrap();
        (1..=3).for_each(|id| log.commit(&catalog, &[Change::UsedIds(id)]).unwrap());
        let bytes = fs::read(directory.file(NAME)).unwrap();
        let mark = blocks(&bytes).unwrap().1.last().unwrap().0.start;
        (bytes, mark)
    }

    #[test]
    fn a_flipped_bit_never_drops_a_commit_in_silence() {
        codings().iter().for_each(flip_each_byte);
    }

    fn flip_each_byte(coding: &Coding) {
        let (bytes, mark) = log_of_three_commits(coding);
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x10;
            match decode(&flipped, coding) {
                Ok((_, catalog, _)) => {
                    assert_eq!((catalog.last_id(), at >= mark), (3, true))
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::Damaged),
            }
        }
    }

    #[test]
    fn a_log_that_cannot_be_rewritten_still_takes_commits() {
        let temporary = tempfile::tempdir().unwrap();
        let directory = Directory::lock(temporary.path(), Default::default()).unwrap();
        CatalogLog::create(&directory, &Catalog::default()).unwrap();
        let (mut log, mut catalog) = CatalogLog::open(&directory).unwrap();
        let obstacle = directory.file("catalog.next");
        fs::create_dir(&obstacle).unwrap();
        for id in 1..=2 {
            let salt = log.header.salt;
            log.rewrite_at = 0;
            log.commit(&catalog, &[Change::UsedIds(id)]).unwrap();
            assert_eq!(log.header.salt != salt, id == 2);
            catalog = decode(&fs::read(&log.path).unwrap(), &Coding::PLAIN).unwrap().1;
            assert_eq!(catalog.last_id(), id);
            fs::remove_dir(&obstacle).ok();
        }
    }

    #[test]
    fn a_torn_commit_is_dropped() {
        for coding in codings() {
            let (bytes, mark) = log_of_three_commits(&coding);
            assert_eq!(decode(&bytes[..mark - 1], &coding).unwrap().1.last_id(), 2);
        }
    }
}
