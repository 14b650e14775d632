//! Rewriting sealed segments, without their padding and without what was deleted.
//!
//! Every write is padded to a page, so a segment of lone appends is mostly
//! padding. It is rewritten without, and its old file becomes the next segment.
//! Replacing the map is the one step that switches readers to the new file.
//! A segment that was packed before is written as `.repacked`, and takes the
//! old one's name after that step.

use std::rc::Rc;
use std::time::Duration;

use strandlog_model::bytes::Reader;
use strandlog_model::file::Kind;
use strandlog_model::{Error, ErrorKind, GroupId, Result, TopicId};

use super::map::Layout;
use super::{Entry, EntryKind, Log, Rewriter, Scanner, SegmentId};
use crate::files::{Files, Name};
use crate::host::{Mode, PAGE};
use crate::signal::Turn;

/// Less than this is not worth a rewrite, unless it is a quarter of a segment.
const LEAST_GAIN: u32 = 256 << 10;
/// While the disk has room, cleaning writes at most so many bytes for each that it frees.
const MOST_COST: u32 = 16;

/// Says whose entries are still wanted.
pub(crate) trait Owners {
    fn has_topic(&self, topic: TopicId) -> bool;
    fn has_group(&self, group: GroupId) -> bool;
}

impl Layout {
    /// Whether it describes the segment's `.repacked` file, and so no longer its `.packed` one.
    pub async fn is_repacked(&self, files: &Files) -> Result<bool> {
        let start = files
            .read_surely(&files.open(Name::Repacked(self.segment), Mode::Read).await?, 0, PAGE)
            .await?;
        // The header and the first block both have the salt, and damage may have taken one.
        Ok(memchr::memmem::find(&start, &self.salt.to_le_bytes()).is_some())
    }
}

impl Log {
    pub fn least_gain(&self) -> u32 {
        LEAST_GAIN.min(self.segment_bytes / 4)
    }

    fn is_mostly_padding(&self, layout: &Layout) -> bool {
        layout.len.saturating_sub(layout.used) >= layout.used.max(self.least_gain())
    }

    /// Whether a segment that no checkpoint has passed would be packed if one did.
    pub fn has_padding_to_gain(&self) -> bool {
        self.state.borrow().fresh_maps.iter().any(|map| self.is_mostly_padding(&map.layout))
    }

    /// Ends the open segment if rewriting it would free anything.
    pub async fn seal_if_wasteful(&self, owners: &impl Owners) -> Result<()> {
        self.cut();
        let is_wasteful = self.state.borrow().fresh_maps.back().is_some_and(|map| {
            self.is_mostly_padding(&map.layout)
                || !map.topics.keys().all(|&it| owners.has_topic(it))
        });
        if is_wasteful { self.seal().await } else { Ok(()) }
    }

    /// Frees the space that a segment wastes. Recovery must no longer need it.
    pub async fn tidy(&self, segment: SegmentId, owners: &impl Owners) -> Result<()> {
        let _turn = self.rewriting.enter().await;
        if self.is_absorbed(segment).await {
            return Ok(());
        }
        let layout = self.root(segment).await?.layout;
        let name = Name::Segment(segment);
        if layout.packed {
            return self.remove_leftover(layout, owners).await.map(drop);
        }
        if self.files.tier.as_ref().is_some_and(|tier| tier.has(name)) {
            // A former life has tidied it, and then uploaded it.
            return Ok(());
        }
        if !self.is_mostly_padding(&layout) {
            self.files.reader(name).await?;
            let handle = self.files.open(name, Mode::Commit).await?;
            // A file that was used before has older records beyond its end, which may be deleted ones.
            let cut = async {
                handle.file.truncate(layout.len.into()).await.and(handle.file.sync().await)
            };
            return cut.await.map_err(|error| self.files.failed("shorten", name, &error));
        }
        self.rewrite(layout, async |name| self.pack(layout, name, owners).await).await?;
        self.files.counters.segments_packed.add(1);
        if self.has_spare.get()
            || Rc::strong_count(&self.spare_refusals) > 1
            || layout.len < self.segment_bytes / 2
            || self.files.reserve.is_tight()
            || layout.scheme != self.files.coding.scheme()
        {
            return self.files.remove(name).await;
        }
        self.files.rename(name, Name::Spare).await?;
        self.has_spare.set(true);
        Ok(())
    }

    /// Takes deleted topics out of a tidied segment, if that frees enough; or anything, if room `is_tight`.
    pub async fn clean(
        &self,
        segment: SegmentId,
        owners: &impl Owners,
        is_tight: bool,
    ) -> Result<()> {
        let _turn = self.rewriting.enter().await;
        if self.is_absorbed(segment).await {
            return Ok(());
        }
        let root = self.root(segment).await?;
        let (layout, mut most) = (root.layout, 0);
        if layout.packed {
            self.remove_leftover(layout, owners).await?;
        }
        let least = u64::from(if is_tight { 0 } else { layout.len / MOST_COST }).max(PAGE as u64);
        // The map bounds the gain from above, since a block may hold other topics too.
        for &page in root.pages.iter().filter(|page| !owners.has_topic(page.topic)) {
            most +=
                self.page(&root, page).await?.spots.iter().map(|it| u64::from(it.len)).sum::<u64>();
            if most >= least {
                break;
            }
        }
        if most < least {
            return Ok(());
        }
        if layout.packed {
            // The last rewrite may have given up on this, and its file must not be written over.
            self.finish_repacking(segment).await?;
        }
        let mut gain = 0;
        let count = async |entry: Entry<'_>, is_wanted: bool| {
            gain += if is_wanted { 0 } else { entry.sized.len() as u64 };
            Ok(())
        };
        self.sift(layout, owners, count).await?;
        if gain < least {
            return Ok(());
        }
        self.rewrite(layout, async |name| self.pack(layout, name, owners).await).await?;
        self.files.counters.segments_cleaned.add(1);
        self.files.remove(Name::Segment(segment)).await
    }

    /// Finishes what a rewrite has left of a tidied segment, and keeps its files as they then are.
    pub async fn hold_still(
        &self,
        segment: SegmentId,
        owners: &impl Owners,
        is_repacked: impl Fn() -> bool,
    ) -> Result<Turn<'_>> {
        let turn = self.rewriting.enter().await;
        if is_repacked() {
            self.finish_repacking(segment).await?;
        }
        if self.maps.is_mapped(segment)
            && let Ok(root) = self.root(segment).await
            && root.layout.packed
        {
            // A map must be durable before the file that it replaced is removed.
            self.files.sync_directory().await?;
            self.remove_leftover(root.layout, owners).await?;
        }
        Ok(turn)
    }

    /// Removes the former file of a packed segment, if a crash after the switch has left it.
    /// It stays if the packed file has been damaged since, as the only whole copy. Says whether it is gone.
    pub(super) async fn remove_leftover(
        &self,
        layout: Layout,
        owners: &impl Owners,
    ) -> Result<bool> {
        let name = Name::Segment(layout.segment);
        // A missing file counts as damage too.
        let is_damage = |error: &Error| error.kind() == ErrorKind::Damaged;
        match self.files.open(name, Mode::Read).await {
            Err(error) if is_damage(&error) => return Ok(true),
            opened => drop(opened?),
        }
        match self.sift(layout, owners, async |_, _| Ok(())).await {
            Ok(()) => {
                self.files.remove(name).await?;
                self.files.sync_directory().await.map(|()| true)
            }
            Err(error) if is_damage(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Hands `take` each entry of a segment, and whether it is still wanted.
    async fn sift(
        &self,
        layout: Layout,
        owners: &impl Owners,
        mut take: impl AsyncFnMut(Entry<'_>, bool) -> Result<()>,
    ) -> Result<()> {
        let mut scanner =
            Scanner::open_file(self.files.clone(), layout.name(), layout.segment).await?;
        let mut follows_deleted = false;
        while scanner.end() < layout.len
            && let Some(blocks) = scanner.next_write().await?
        {
            for block in blocks {
                let mut entries = Reader::new(&block.entries);
                while !entries.is_empty() {
                    let entry = Entry::decode(&mut entries)?;
                    let owner = || Reader::new(entry.contents).varint32();
                    let is_wanted = match entry.kind {
                        EntryKind::Record | EntryKind::Removal => {
                            owners.has_topic(TopicId(owner()?))
                        }
                        EntryKind::Delta => owners.has_group(GroupId(owner()?)),
                        // A batch's entry follows its records.
                        EntryKind::Batch => !follows_deleted,
                        EntryKind::Opening | EntryKind::Repair => true,
                    };
                    follows_deleted = entry.kind == EntryKind::Record && !is_wanted;
                    take(entry, is_wanted).await?;
                }
            }
            self.files.runtime.pause().await;
        }
        scanner.check_sealed_at(layout.len).await
    }

    /// Has `fill` write a segment's next packed file, and switches readers to that.
    pub(super) async fn rewrite(
        &self,
        layout: Layout,
        fill: impl AsyncFnOnce(Name) -> Result<Rewriter>,
    ) -> Result<()> {
        let segment = layout.segment;
        let name = if layout.packed { Name::Repacked(segment) } else { Name::Packed(segment) };
        let written = async {
            let mut map = fill(name).await?.finish().await?;
            map.layout.packed = true;
            self.files.sync_directory().await.map(|()| map)
        };
        let map = match written.await {
            Ok(map) => map.encode(self.files.header(Kind::Map), &self.files.coding),
            Err(error) => return self.files.remove(name).await.and(Err(error)),
        };
        let _turn = self.maps.switching.enter().await;
        let mut switched =
            self.files.replace(Name::Map(segment), Name::Next(Kind::Segment), &map).await;
        if layout.packed {
            // Until this is done the map may not fit the file, so its readers wait.
            let mut waits = (0..8).map(|power| Duration::from_millis(10 << power));
            while let Err(error) = self.finish_repacking(segment).await {
                let Some(wait) = waits.next() else {
                    switched = Err(error);
                    break;
                };
                self.files.runtime.sleep(wait).await;
            }
        }
        self.maps.rewritten(segment);
        switched
    }

    pub(super) async fn pack(
        &self,
        layout: Layout,
        name: Name,
        owners: &impl Owners,
    ) -> Result<Rewriter> {
        let (_, _, epoch) = self.open_source(layout).await?;
        let mut packed = Rewriter::create(self.files.clone(), name, layout.segment, epoch).await?;
        let copy = async |entry: Entry<'_>, is_wanted: bool| match is_wanted {
            true => packed.put(entry.kind, entry.contents).await,
            false => Ok(()),
        };
        self.sift(layout, owners, copy).await?;
        Ok(packed)
    }

    /// Puts a `.repacked` file in its place if the map is its own, and otherwise removes it.
    pub async fn finish_repacking(&self, segment: SegmentId) -> Result<()> {
        let (files, name) = (&self.files, Name::Repacked(segment));
        // The map that decides must be the one that a crash would leave.
        files.sync_directory().await?;
        if !files.list().await?.contains(&name.to_string()) {
            return Ok(());
        }
        match Layout::read(files, segment).await?.is_repacked(files).await? {
            true => files.rename(name, Name::Packed(segment)).await?,
            false => files.remove(name).await?,
        }
        files.sync_directory().await
    }
}
