//! Rewriting a sealed segment without the records that its topics have let go.
//!
//! What is left may be little, so it takes in the small segments before it, whose files then
//! go. Its opening and its map say how many it has *absorbed*. The index still names those,
//! and a read finds their records in the next segment that has a map. Until their files
//! are gone they are as good as before, so a crash can come at any step.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use strandlog_model::bytes::Reader;
use strandlog_model::{Epoch, Error, ErrorKind, Offset, Result, TopicId};

use super::map::{Layout, Strip};
use super::{Entry, EntryKind, Log, Opening, Owners, Rewriter, Scanner, SegmentId, SegmentMap};
use crate::files::Name;
use crate::retention::Offsets;

/// The segments that one rewrite takes in, at most.
const ABSORBED: usize = 16;

/// Says what is still wanted of each entry.
pub(crate) trait Sieve {
    async fn sift<'e>(
        &mut self,
        from: SegmentId,
        entry: Entry<'e>,
    ) -> Result<Option<Cow<'e, [u8]>>>;

    /// The entries that it has held back for the end.
    fn rest(&mut self) -> Vec<(EntryKind, Vec<u8>)>;
}

/// What a segment has of a topic that no longer needs all of it.
pub(crate) struct Share {
    pub topic: TopicId,
    pub span: Range<Offset>,
    /// About the bytes that a rewrite would free.
    pub freed: u64,
    /// No record of it is needed.
    pub is_empty: bool,
}

/// What a segment could lose, as far as its map tells.
pub(crate) struct Wear {
    pub segment: SegmentId,
    pub len: u32,
    pub shares: Vec<Share>,
}

impl Wear {
    /// `needed` gives a topic's set, or `None` if all of it may go.
    fn of(map: &SegmentMap, needed: impl Fn(TopicId) -> Option<Offsets>) -> Self {
        let bytes = |strip: &Strip| strip.spots.iter().map(|spot| u64::from(spot.len)).sum::<u64>();
        // A block may count for several topics, and what is no record goes with the records.
        let scale =
            f64::from(map.layout.len) / map.topics.values().map(bytes).sum::<u64>().max(1) as f64;
        let shares = map.topics.iter().filter_map(|(&topic, strip)| {
            let (span, needed) = (strip.spots.first()?.first..strip.end, needed(topic));
            let count = |span: Range<Offset>| needed.as_ref().map_or(0, |it| it.count(span));
            let counted = map.records.get(&topic).copied();
            let (had, has) = (counted.unwrap_or(span.end.0 - span.start.0), count(span.clone()));
            if has >= had {
                return None;
            }
            let by_block = strip.spots_from(span.start).map(|(spot, end)| {
                let (len, left) = (f64::from(spot.len), count(spot.first..end) as f64);
                match counted {
                    Some(_) => len * f64::from(left == 0.0),
                    None => len * (1.0 - left / end.0.saturating_sub(spot.first.0).max(1) as f64),
                }
            });
            let by_count = bytes(strip) as f64 * (1.0 - has as f64 / had as f64);
            let freed = by_block.sum::<f64>().max(counted.map_or(0.0, |_| by_count));
            Some(Share { topic, span, freed: (freed * scale).ceil() as u64, is_empty: has == 0 })
        });
        Self { segment: map.layout.segment, len: map.layout.len, shares: shares.collect() }
    }
}

impl Log {
    /// The wear of the segments that no checkpoint has passed, oldest first.
    pub fn fresh_wear(&self, needed: impl Fn(TopicId) -> Option<Offsets>) -> Vec<Wear> {
        self.state.borrow().fresh_maps.iter().map(|map| Wear::of(map, &needed)).collect()
    }

    pub async fn wear(
        &self,
        segment: SegmentId,
        needed: impl Fn(TopicId) -> Option<Offsets>,
    ) -> Result<Wear> {
        let _turn = self.rewriting.enter().await;
        let name = Name::Map(segment);
        let map = SegmentMap::decode(&self.files.read_whole(name).await?, &self.files.coding);
        Ok(Wear::of(&map.map_err(|error| error.at(self.files.describe(name)))?, needed))
    }

    /// Rewrites a tidied segment, with the small ones before it, as `sieve` says.
    pub async fn thin(
        &self,
        wear: &Wear,
        owners: &impl Owners,
        sieve: &mut impl Sieve,
    ) -> Result<()> {
        let _turn = self.rewriting.enter().await;
        // Or a segment that was absorbed could take in another, and then be removed with it.
        self.remove_absorbed(owners).await?;
        if !self.maps.is_mapped(wear.segment) {
            return Ok(());
        }
        if !self.maps.may_thin(wear.segment) {
            return Err(Error::damaged("a segment that may have absorbed it is damaged"));
        }
        let sources = self.sources(wear).await?;
        let (segment, layout) = (wear.segment, sources[sources.len() - 1].0);
        if layout.packed {
            // The last rewrite may have given up on this, and its file must not be written over.
            self.finish_repacking(segment).await?;
        }
        self.maps.has_leftovers.set(true);
        self.rewrite(layout, async |name| self.gather_thinly(&sources, name, sieve).await).await?;
        self.files.counters.segments_thinned.add(1);
        self.files.remove(Name::Segment(segment)).await?;
        self.remove_within(sources[0].0.first()..segment).await?;
        self.maps.has_leftovers.set(false);
        Ok(())
    }

    pub(super) async fn open_source(&self, layout: Layout) -> Result<(Scanner, Opening, Epoch)> {
        let mut scanner =
            Scanner::open_file(self.files.clone(), layout.name(), layout.segment).await?;
        let (opening, epoch, salt) = scanner.whole_opening().await?;
        if salt != layout.salt {
            let path = self.files.describe(layout.name());
            return Err(Error::damaged(format!("{path} is not the file that its map describes")));
        }
        Ok((scanner, opening, epoch))
    }

    /// The segment of `wear` and those that it is to absorb, oldest first, each with its epoch.
    async fn sources(&self, wear: &Wear) -> Result<Vec<(Layout, Epoch)>> {
        let own = self.root(wear.segment).await?.layout;
        let mut sources = vec![(own, self.open_source(own).await?.2)];
        let freed = wear.shares.iter().map(|share| share.freed).sum();
        let (mut bytes, most) =
            (u64::from(own.len).saturating_sub(freed), u64::from(self.segment_bytes));
        while sources.len() <= ABSORBED
            && let before = SegmentId(sources[sources.len() - 1].0.first().0.saturating_sub(1))
            && self.maps.may_thin(before)
            && let Ok(root) = self.root(before).await
        {
            let (layout, is_bare) = (root.layout, root.pages.is_empty());
            let len = u64::from(layout.len);
            // Only into one of a like size, so that no record is copied more than a few times.
            let is_small =
                len <= (2 * bytes).max(self.least_gain().into()) && bytes + len <= most / 2;
            // Nothing else would ever rewrite one that had only acks.
            let is_new = is_bare && layout.absorbed.is_none() && bytes + len <= most + most / 2;
            if !(is_small || is_new) {
                break;
            }
            // A repair tells where each epoch ended by the segments that have its records.
            match self.open_source(layout).await {
                Ok((_, _, epoch)) if is_bare || epoch == sources[0].1 => {
                    sources.push((layout, epoch))
                }
                _ => break,
            }
            bytes += len;
        }
        sources.reverse();
        Ok(sources)
    }

    async fn gather_thinly(
        &self,
        sources: &[(Layout, Epoch)],
        name: Name,
        sieve: &mut impl Sieve,
    ) -> Result<Rewriter> {
        let (Layout { segment, .. }, epoch) = sources[sources.len() - 1];
        let mut thinned = Rewriter::create(self.files.clone(), name, segment, epoch).await?;
        for (number, &(layout, _)) in sources.iter().enumerate() {
            let (mut scanner, opening, _) = self.open_source(layout).await?;
            if number == 0 {
                let opening = Opening { absorbed: Some(segment.0 - layout.first().0), ..opening };
                thinned.put(EntryKind::Opening, &opening.encode()).await?;
            }
            while scanner.end() < layout.len
                && let Some(blocks) = scanner.next_write().await?
            {
                for block in blocks {
                    let mut entries = Reader::new(&block.entries);
                    while !entries.is_empty() {
                        let entry = Entry::decode(&mut entries)?;
                        if entry.kind != EntryKind::Opening
                            && let Some(contents) = sieve.sift(layout.segment, entry).await?
                        {
                            thinned.put(entry.kind, &contents).await?;
                        }
                    }
                }
                self.files.runtime.pause().await;
            }
            scanner.check_sealed_at(layout.len).await?;
        }
        for (kind, contents) in sieve.rest() {
            thinned.put(kind, &contents).await?;
        }
        Ok(thinned)
    }

    /// Removes what a crash or a failure may have left of absorbed segments.
    pub async fn remove_leftovers(&self, owners: &impl Owners) -> Result<()> {
        let _turn = self.rewriting.enter().await;
        self.remove_absorbed(owners).await
    }

    async fn remove_absorbed(&self, owners: &impl Owners) -> Result<()> {
        if !self.maps.has_leftovers.get() {
            return Ok(());
        }
        self.maps.unsound.take();
        let names = self.files.list().await?;
        let mut names: Vec<_> = names.iter().filter_map(|name| Name::parse(name)).collect();
        names.sort_unstable();
        let present: BTreeSet<_> = names.iter().filter_map(|name| name.segment()).collect();
        for &name in names.iter().rev() {
            let Name::Packed(segment) = name else { continue };
            if !self.maps.is_mapped(segment) {
                continue;
            }
            if names.binary_search(&Name::Repacked(segment)).is_ok() {
                self.finish_repacking(segment).await?;
                self.maps.rewritten(segment);
            }
            let layout = match self.root(segment).await {
                Ok(root) => root.layout,
                // It may have absorbed some before it, though hardly more than a few rewrites take in.
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    let first = present.range(..segment).nth_back(4 * ABSORBED).copied();
                    self.maps
                        .unsound
                        .borrow_mut()
                        .push(first.unwrap_or_default()..SegmentId(segment.0 + 1));
                    continue;
                }
                Err(error) => return Err(error),
            };
            let has_former = layout.packed && names.binary_search(&Name::Segment(segment)).is_ok();
            if has_former || present.range(layout.first()..segment).next().is_some() {
                // A map must be durable before the files that it replaced are removed.
                self.files.sync_directory().await?;
                if self.remove_leftover(layout, owners).await? {
                    self.remove_within(layout.first()..segment).await?;
                } else {
                    self.maps.unsound.borrow_mut().push(layout.first()..SegmentId(segment.0 + 1));
                }
            }
        }
        self.maps.has_leftovers.set(false);
        Ok(())
    }

    /// Removes the files of `segments`, which the next has absorbed. Its own former file is gone.
    async fn remove_within(&self, segments: Range<SegmentId>) -> Result<()> {
        // Without its map, a check would take that former file for the segment.
        self.files.sync_directory().await?;
        if segments.is_empty() {
            return Ok(());
        }
        let names = self.files.list().await?;
        let names = names.iter().filter_map(|name| Name::parse(name));
        let mut names: Vec<_> =
            names.filter(|name| name.segment().is_some_and(|it| segments.contains(&it))).collect();
        self.maps.unmap(segments);
        // Maps first: a segment that has one must have its records.
        names.sort_unstable_by(|a, b| b.cmp(a));
        let (maps, rest) = names.split_at(names.partition_point(|it| matches!(it, Name::Map(_))));
        for names in [maps, rest] {
            for &name in names {
                self.files.remove(name).await?;
            }
            self.files.sync_directory().await?;
        }
        Ok(())
    }
}
