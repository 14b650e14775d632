//! From an offset to its block: the index names the segment, and its map the block.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use strandlog_model::bytes::Reader;
use strandlog_model::file::Kind;
use strandlog_model::{Error, ErrorKind, Offset, Result, TopicId};

use super::map::{Layout, PageRef, Root, Spot, Strip};
use super::{Log, SegmentId, SegmentMap};
use crate::cache::Cache;
use crate::files::Name;
use crate::signal::Gate;
use crate::trees::{self, TreeKey};

/// Locators kept in memory.
const SPANS: usize = 8192;
/// A larger map is only ever read by the page.
const WHOLE_BYTES: usize = 256 << 10;
/// The maps that are asked for a segment that has none. After a crash some may be of absorbed ones.
const HOLDERS: usize = 64;

/// A block that holds `spot.first..end` of some topic.
#[derive(Clone, Copy, Debug)]
pub(super) struct Located {
    pub layout: Layout,
    pub spot: Spot,
    pub end: Offset,
}

/// What is cached of the maps on disk.
pub(super) struct Maps {
    /// (topic, offset after its last in a segment) → its first offset there, and the segment.
    spans: RefCell<BTreeMap<(TopicId, Offset), (Offset, SegmentId)>>,
    roots: RefCell<Cache<SegmentId, Rc<Root>>>,
    /// By the salt of the map's file, so that a rewritten map finds none of the old pages.
    pages: RefCell<Cache<(u64, u32), Rc<Strip>>>,
    /// Whole files, by the same salt. They take a fifth of the memory of their decoded pages.
    files: RefCell<Cache<u64, Rc<[u8]>>>,
    /// Counts the segments that were rewritten. A read that saw it change may have met either file.
    pub rewrites: Cell<u64>,
    /// Held from before a map is replaced until that is counted.
    pub switching: Gate,
    /// The segments that have a map on disk.
    mapped: RefCell<BTreeSet<SegmentId>>,
    /// Some of those may have been absorbed.
    pub has_leftovers: Cell<bool>,
    /// Those of which damage hides whether they have been.
    pub unsound: RefCell<Vec<Range<SegmentId>>>,
}

impl Log {
    /// The memory of the maps that are cached.
    pub fn map_bytes(&self) -> usize {
        let Maps { roots, pages, files, .. } = &self.maps;
        roots.borrow().cost() + pages.borrow().cost() + files.borrow().cost()
    }
}

impl Maps {
    pub fn new(bytes: usize) -> Self {
        Self {
            spans: RefCell::default(),
            roots: RefCell::new(Cache::new(bytes / 8)),
            pages: RefCell::new(Cache::new(bytes / 8 * 3)),
            files: RefCell::new(Cache::new(bytes / 2)),
            rewrites: Cell::new(0),
            switching: Gate::new(1),
            mapped: RefCell::default(),
            has_leftovers: Cell::new(true),
            unsound: RefCell::default(),
        }
    }

    pub fn is_mapped(&self, segment: SegmentId) -> bool {
        self.mapped.borrow().contains(&segment)
    }

    pub fn may_thin(&self, segment: SegmentId) -> bool {
        self.is_mapped(segment) && !self.unsound.borrow().iter().any(|it| it.contains(&segment))
    }

    /// Sends the readers of `segments` to the one that has absorbed them.
    pub fn unmap(&self, segments: Range<SegmentId>) {
        let gone: Vec<_> = self.mapped.borrow_mut().extract_if(segments, |_| true).collect();
        gone.into_iter().for_each(|segment| self.rewritten(segment));
    }

    fn keep_file(&self, salt: u64, file: &[u8]) -> Rc<[u8]> {
        let (file, mut files) = (Rc::<[u8]>::from(file), self.files.borrow_mut());
        if file.len() <= WHOLE_BYTES.min(files.capacity() / 2) && files.get(salt).is_none() {
            files.insert(salt, file.clone(), 64 + file.len());
        }
        file
    }

    pub fn rewritten(&self, segment: SegmentId) {
        self.roots.borrow_mut().remove(&segment);
        self.rewrites.set(self.rewrites.get() + 1);
    }
}

impl Log {
    /// Hands `take` the block that holds `offset` and, while it asks for more, some that follow.
    pub(super) async fn locate(
        &self,
        topic: TopicId,
        offset: Offset,
        mut take: impl FnMut(Located) -> bool,
    ) -> Result<()> {
        let mut offer = |layout: Layout, strip: &Strip| {
            let mut spots = strip.spots_from(offset).peekable();
            let found = spots.peek().is_some();
            spots.all(|(spot, end)| take(Located { layout, spot, end }));
            found
        };
        {
            let state = &mut *self.state.borrow_mut();
            // A `buffered` record is visible while its block is still open.
            if let (Some(draft), Some(map)) = (&mut state.draft, state.fresh_maps.back_mut())
                && map.topics.get(&topic).is_none_or(|strip| offset >= strip.end)
            {
                draft.close_block(false, map);
            }
            let mut fresh = state.fresh_maps.iter().rev();
            if fresh.any(|map| map.topics.get(&topic).is_some_and(|strip| offer(map.layout, strip)))
            {
                return Ok(());
            }
        }
        let mut segment = self.span_of(topic, offset).await?.1;
        if !self.maps.is_mapped(segment) {
            segment = Box::pin(self.holder_of(segment)).await?;
        }
        let root = self.root(segment).await?;
        if let Some(page) = root.page(topic, offset)
            && offer(root.layout, &*self.page(&root, page).await?)
        {
            return Ok(());
        }
        let path = self.files.describe(Name::Map(root.layout.segment));
        Err(Error::damaged(format!("{path} lacks offset {offset} of topic {topic}")))
    }

    /// Notes that the directory has a map of `segment`.
    pub fn adopt_map(&self, segment: SegmentId) {
        self.maps.mapped.borrow_mut().insert(segment);
    }

    /// Those of `segments` that have a map.
    pub fn sealed(&self, segments: Range<SegmentId>) -> Vec<SegmentId> {
        self.maps.mapped.borrow().range(segments).copied().collect()
    }

    /// The segment that has absorbed `segment`, or else that one.
    pub async fn holder_of(&self, segment: SegmentId) -> Result<SegmentId> {
        let mut at = segment;
        for _ in 0..HOLDERS {
            let Some(next) = self.maps.mapped.borrow().range(at..).next().copied() else { break };
            if next == segment || self.root(next).await?.layout.first() <= segment {
                return Ok(next);
            }
            at = SegmentId(next.0.saturating_add(1));
        }
        Ok(segment)
    }

    pub(super) async fn is_absorbed(&self, segment: SegmentId) -> bool {
        self.holder_of(segment).await.is_ok_and(|holder| holder != segment)
    }

    /// Counts the times that a segment's files have changed.
    pub fn rewrites(&self) -> u64 {
        self.maps.rewrites.get()
    }

    /// The segment that first held `offset`, and all that it holds of the topic.
    pub(super) async fn span_of(
        &self,
        topic: TopicId,
        offset: Offset,
    ) -> Result<(Range<Offset>, SegmentId)> {
        if let Some((&(of, end), &(first, segment))) =
            self.maps.spans.borrow().range((topic, offset.next())..).next()
            && of == topic
            && first <= offset
        {
            return Ok((first..end, segment));
        }
        let prefix = TreeKey::of(topic.0);
        let mut scan =
            self.index.scan(trees::LOCATORS, &prefix, &prefix.clone().number(offset.next().0));
        let Some((key, value)) = scan.next().await? else {
            return Err(Error::damaged(format!(
                "no segment holds offset {offset} of topic {topic}"
            )));
        };
        let ([end], mut value) = (trees::numbers(key)?, Reader::new(value));
        let (first, segment) = (Offset(value.varint()?), SegmentId(value.varint32()?));
        let mut spans = self.maps.spans.borrow_mut();
        if spans.len() == SPANS {
            spans.clear();
        }
        spans.insert((topic, Offset(end)), (first, segment));
        Ok((first..Offset(end), segment))
    }

    pub(super) async fn root(&self, segment: SegmentId) -> Result<Rc<Root>> {
        if let Some(root) = self.maps.roots.borrow_mut().get(segment) {
            return Ok(root);
        }
        let rewrites = self.maps.rewrites.get();
        let root = Root::read(&self.files, segment).await;
        let root = Rc::new(root.inspect_err(|error| self.distrust(Name::Map(segment), error))?);
        if self.maps.rewrites.get() == rewrites {
            let cost = 128 + size_of_val(&*root.pages);
            self.maps.roots.borrow_mut().insert(segment, root.clone(), cost);
        }
        Ok(root)
    }

    pub(super) async fn page(&self, root: &Root, page: PageRef) -> Result<Rc<Strip>> {
        let key = (root.header.salt, page.start);
        if let Some(strip) = self.maps.pages.borrow_mut().get(key) {
            return Ok(strip);
        }
        let name = Name::Map(root.layout.segment);
        let position = root.pages_at + u64::from(page.start);
        let decode = |bytes: &[u8]| {
            let (place, path) = (SegmentMap::page_place(page.start), || self.files.describe(name));
            let stored = root.header.take_stored(place, &mut Reader::new(bytes)).map_err(|_| {
                Error::damaged(format!(
                    "{}: the block at byte {position} fails its checksum",
                    path()
                ))
            })?;
            let block = root.header.contents(&self.files.coding, (place, &[]), stored);
            Strip::decode(&block.map_err(|error| error.at(path()))?)
        };
        let strip = async {
            // Only a read of the page itself can tell that it is damaged.
            let file = self.whole_map(root).await;
            if let Some(Ok(strip)) = file.and_then(|file| file.get(position as usize..).map(decode))
            {
                return Ok(strip);
            }
            let handle = self.files.reader(name).await?;
            decode(&self.files.read(&handle, position, page.len as usize).await?)
        };
        let strip = Rc::new(strip.await.inspect_err(|error| self.distrust(name, error))?);
        self.files.counters.bytes_read.add(page.len as usize);
        self.maps.pages.borrow_mut().insert(key, strip.clone(), 128 + size_of_val(&*strip.spots));
        Ok(strip)
    }

    /// Has the next read of a map that gave `error` open it anew.
    fn distrust(&self, name: Name, error: &Error) {
        self.files.forget(name);
        if error.kind() == ErrorKind::Damaged {
            self.files.suspect(name);
        }
    }

    /// A map's file, unchecked. It is read only while there is room to spare for it: a key's
    /// records lie far apart, and each would otherwise cost a second read for its page.
    async fn whole_map(&self, root: &Root) -> Option<Rc<[u8]>> {
        if let Some(file) = self.maps.files.borrow_mut().get(root.header.salt) {
            return Some(file);
        }
        let last = root.pages.last()?;
        let len = root.pages_at as usize + last.start as usize + last.len as usize;
        if len > WHOLE_BYTES || !self.maps.files.borrow().has_room(len) {
            return None;
        }
        let handle = self.files.reader(Name::Map(root.layout.segment)).await.ok()?;
        Some(self.maps.keep_file(root.header.salt, &self.files.read(&handle, 0, len).await.ok()?))
    }

    /// Whether so many maps are in memory that a checkpoint should move them to disk.
    pub fn has_many_maps(&self) -> bool {
        let maps = &self.state.borrow().fresh_maps;
        let sealed = maps.iter().take(maps.len().saturating_sub(1));
        maps.len() > 16 || sealed.map(|map| map.spots()).sum::<usize>() > 1 << 16
    }

    /// Enters the segments before `segment` in the index.
    pub fn index_sealed(&self, segment: SegmentId) {
        for map in self.state.borrow().fresh_maps.iter().filter(|map| map.layout.segment < segment)
        {
            map.enter(&self.index);
        }
    }

    /// Writes the maps of the segments before `segment`, and lets go of them.
    pub async fn write_sealed(&self, segment: SegmentId) -> Result<()> {
        loop {
            let oldest = (self.state.borrow().fresh_maps.front())
                .filter(|map| map.layout.segment < segment)
                .map(|map| (map, self.files.header(Kind::Map)))
                .map(|(map, header)| {
                    (map.layout.segment, header.salt, map.encode(header, &self.files.coding))
                });
            let Some((sealed, salt, file)) = oldest else { return Ok(()) };
            self.files.replace(Name::Map(sealed), Name::Next(Kind::Map), &file).await?;
            self.maps.keep_file(salt, &file);
            self.adopt_map(sealed);
            self.state.borrow_mut().fresh_maps.pop_front();
        }
    }
}
