//! Scans of a tree by prefix.
//!
//! A scan's only lasting state is the key from which it goes on. Its cursors are
//! made again from that key after a flush, an error or a dropped call, so a scan
//! at rest keeps no memtable alive, and none of the three makes it skip an entry.

use std::rc::{Rc, Weak};

use smallvec::SmallVec;
use strandlog_model::{Offset, Result, Version};

use crate::entry::{TOPIC_BYTES, VersionRun, put_version, split_topic, split_version};
use crate::memtable::{Memtable, MemtableCursor};
use crate::merge::{Merge, Source};
use crate::run::RunCursor;
use crate::store::Pace;
use crate::table::Purpose;
use crate::{Head, Index, Tree};

/// Cursors, and the memtables that they were made over.
struct View {
    merge: Merge,
    memtables: SmallVec<[Weak<Memtable>; 2]>,
}

type Held = SmallVec<[Rc<Memtable>; 2]>;

/// Gives the live entries of a tree that start with a prefix.
pub(crate) struct Entries {
    index: Index,
    tree: Tree,
    prefix: Vec<u8>,
    /// No key below this is still to be given. It is never below `prefix`.
    from: Vec<u8>,
    view: Option<Box<View>>,
    is_over: bool,
    pace: Pace,
}

impl Entries {
    pub fn new(index: Index, tree: Tree, prefix: &[u8], from: &[u8]) -> Self {
        let (prefix, from) = (prefix.to_vec(), from.max(prefix).to_vec());
        let is_over = !from.starts_with(&prefix);
        Self { index, tree, prefix, from, view: None, is_over, pace: Pace::default() }
    }

    /// Stands on the first live entry from `from` on. The caller then raises `from`.
    async fn seek(&mut self) -> Result<Option<(&Source, &mut Vec<u8>)>> {
        if self.is_over {
            return Ok(None);
        }
        let kept = self.view.take().and_then(|view| {
            let held = view.memtables.iter().map(Weak::upgrade).collect::<Option<Held>>()?;
            Some((view, held))
        });
        let (mut view, _held) = match kept {
            Some(kept) => kept,
            None => Box::pin(self.open()).await?,
        };
        while let Some(source) = view.merge.current() {
            if *source.key() >= *self.from {
                if source.value().is_some_and(|value| !self.is_forgotten(source.key(), value)) {
                    let view = self.view.insert(view);
                    return Ok(view.merge.current().map(|source| (source, &mut self.from)));
                }
                if self.tree != Tree::HISTORY {
                    // A scan whose calls keep being dropped still gets past a stretch of tombstones.
                    source.key().clone_into(&mut self.from);
                }
            }
            if self.pace.entry(source.value().map_or(0, <[u8]>::len)) {
                self.index.store.storage.pause().await;
            }
            view.merge.advance().await?;
        }
        self.is_over = true;
        Ok(None)
    }

    #[inline]
    fn is_forgotten(&self, key: &[u8], value: &[u8]) -> bool {
        self.tree == Tree::HISTORY
            && matches!((split_topic(key), VersionRun::decode(value)), (Ok((topic, _)), Ok(run))
                if self.index.store.storage.is_forgotten(topic, run.last))
    }

    async fn open(&self) -> Result<(Box<View>, Held)> {
        let Self { index, tree, prefix, from, .. } = self;
        let held: Held = index.state.borrow().memtables().cloned().collect();
        let runs = index.runs(*tree);
        let mut sources = Vec::new();
        for memtable in &held {
            if tree.is_plain() {
                let cursor = MemtableCursor::plain(memtable, *tree, prefix, from);
                sources.extend(cursor.map(Source::Memtable));
                continue;
            }
            for batch in memtable.keys.batches(&index.store.storage).await {
                let cursor = MemtableCursor::keys(memtable, batch, *tree, prefix, from);
                sources.extend(cursor.map(Source::Memtable));
            }
        }
        for run in runs.0.iter() {
            let cursor = RunCursor::seek(run, prefix, from, Purpose::Read).await?;
            sources.extend(cursor.map(|cursor| Source::Run(Box::new(cursor))));
        }
        let memtables = held.iter().map(Rc::downgrade).collect();
        Ok((Box::new(View { merge: Merge::new(sources, prefix.len()), memtables }), held))
    }

    /// The next entry's source, which has a value.
    async fn next(&mut self) -> Result<Option<&Source>> {
        Ok(self.seek().await?.map(|(source, from)| {
            source.key().clone_into(from);
            from.push(0);
            source
        }))
    }
}

/// The entries of a plain tree, in order. See [`Index::scan`].
pub struct Scan(pub(crate) Entries);

impl Scan {
    /// The next key and its value.
    pub async fn next(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(self.0.next().await?.map(|source| (source.key(), source.value().unwrap_or_default())))
    }
}

/// The heads of keys, in order. See [`Index::heads`].
pub struct HeadScan(pub(crate) Entries);

impl HeadScan {
    /// The next key and its head.
    pub async fn next(&mut self) -> Result<Option<(&[u8], Head)>> {
        let Some(source) = self.0.next().await? else { return Ok(None) };
        let head = Head::decode(source.value().unwrap_or_default()).map_err(|e| source.blame(e))?;
        Ok(Some((&source.key()[TOPIC_BYTES..], head)))
    }
}

/// The runs of versions of keys. See [`Index::histories`].
pub struct HistoryScan {
    entries: Entries,
    offsets: Vec<Offset>,
}

impl HistoryScan {
    pub(crate) fn new(entries: Entries) -> Self {
        Self { entries, offsets: Vec::new() }
    }

    /// The next run: its key, its first version, and the offsets of that and the following ones.
    pub async fn next(&mut self) -> Result<Option<(&[u8], Version, &[Offset])>> {
        let Some((source, from)) = self.entries.seek().await? else { return Ok(None) };
        let blame = |error| source.blame(error);
        let (key, last) = split_version(source.key()).map_err(blame)?;
        // Since the last call, the run that was given may have grown or been joined to the next.
        let resumed = split_version(from).ok().filter(|&(resumed, _)| resumed == key);
        let wanted = resumed.map_or(Version(0), |(_, version)| version);
        let first = VersionRun::decode(source.value().unwrap_or_default())
            .and_then(|run| run.unpack(last, wanted, &mut self.offsets))
            .map_err(blame)?;
        key.clone_into(from);
        put_version(from, last.next());
        if last == last.next() {
            from.push(0);
        }
        Ok(Some((&key[TOPIC_BYTES..], first, &self.offsets)))
    }
}
