//! Counting the records that survive. Offsets are dense, so each one that is absent, and
//! that its topic still keeps, was lost.
//!
//! Where a topic's last records were lost, only the checkpoint can say how many.
//! Past that, the topic skips as many offsets as the lost bytes could have held.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::quality::FixedState;
use strandlog_model::bytes::Reader;
use strandlog_model::record::Stored;
use strandlog_model::{
    Epoch, Gap, GroupId, KeyHash, Offset, Order, ShardId, Timestamp, TopicId, TopicInfo, Version,
};

use super::inventory::Inventory;
use super::removals::Removals;
use super::{Finding, Remedy, Report};
use crate::Options;
use crate::cache::Map;
use crate::catalog::{Catalog, Change};
use crate::checkpoint::{Checkpoint, Moment};
use crate::files::{Files, Name};
use crate::gaps::{DAWN, Hole, Holes};
use crate::group;
use crate::log::{Block, EntryKind, Place, SegmentId};
use crate::repair::Note;
use crate::retention::{Offsets, owner_of, shadow_of};

/// No record's entry is shorter.
pub(crate) const LEAST_ENTRY: u64 = 16;

/// Damaged bytes that may have held records.
struct Flaw {
    segment: SegmentId,
    bytes: Range<u32>,
    /// How many such bytes this flaw and all before it have.
    risk_so_far: u64,
    /// The broker times of the records on either side.
    since: Timestamp,
    until: Option<Timestamp>,
}

/// Offsets that no record has, and the flaws that lie where they should be.
struct Absence {
    hole: Hole,
    flaws: Range<usize>,
    /// The segment in which they were found to be absent.
    segment: SegmentId,
}

/// What has been seen of one topic.
pub(crate) struct Trail {
    pub info: Arc<TopicInfo>,
    /// Whether this shard takes any of its keys.
    is_here: bool,
    pub next: Offset,
    pub kept: Offsets,
    time: Timestamp,
    /// The flaws that lie before its last record.
    flaws_passed: usize,
    absences: Vec<Absence>,
    /// The gaps that earlier repairs have noted, by their first offset.
    noted: BTreeMap<Offset, Hole>,
    /// Its next offset according to the checkpoint.
    pub checkpointed: Offset,
    /// The sum of the [`fingerprint`]s of its records below that.
    pub digest: u64,
    /// Once the census is closed: all its gaps, old and new, in order.
    pub holes: Vec<Hole>,
}

pub(crate) struct Census {
    shard: ShardId,
    shards: u16,
    checkpoint: Moment,
    pub topics: BTreeMap<TopicId, Trail>,
    pub removals: Removals,
    groups: BTreeMap<GroupId, String>,
    flaws: Vec<Flaw>,
    /// The flaws whose `until` is known.
    flaws_closed: usize,
    pub time: Timestamp,
    pub epoch: Epoch,
    records: u64,
    last_id: u32,
    segment: SegmentId,
    /// The new gaps, and the segments that may have held their records.
    losses: Vec<(Gap, BTreeSet<SegmentId>)>,
    /// The segments in which a topic's offsets go back.
    disordered: BTreeSet<SegmentId>,
    /// Those with keys of another shard. Every shard has files of the same names.
    foreign: BTreeSet<SegmentId>,
    /// The groups that wait for records that they could not read.
    holding_back: BTreeSet<GroupId>,
    /// The segment of a repair that no checkpoint has passed.
    unfinished: Option<SegmentId>,
    /// No gap from before the checkpoint can have been taken for a new one.
    pub has_old_gaps: bool,
}

/// Stands for one version of a key, in a sum that does not depend on their order.
pub(super) fn fingerprint(key: &[u8], version: Version, offset: Offset) -> u64 {
    FixedState::default().hash_one((key, version, offset))
}

impl Trail {
    /// Notes that its next record would be at `offset`, with no time after `until`.
    fn reach(&mut self, offset: Offset, until: Timestamp, flaws: &[Flaw], segment: SegmentId) {
        if offset <= self.next {
            return;
        }
        let absent = std::mem::replace(&mut self.next, offset)..offset;
        let Some(offsets) = self.narrow(absent) else { return };
        let suspects = flaws.get(self.flaws_passed..).unwrap_or_default();
        let hole = Hole {
            is_counted: self.kept.count(offsets.clone()) == offsets.end.0 - offsets.start.0,
            offsets,
            since: suspects.first().map_or(self.time, |flaw| flaw.since),
            until: suspects.last().and_then(|flaw| flaw.until).map_or(until, |it| it.min(until)),
            keys_known: false,
        };
        self.absences.push(Absence { hole, flaws: self.flaws_passed..flaws.len(), segment });
    }

    /// From the first of `offsets` that it keeps to the last.
    fn narrow(&self, offsets: Range<Offset>) -> Option<Range<Offset>> {
        Some(self.kept.first_from(offsets.start)..self.kept.last_in(offsets)?.next())
    }

    /// Whether one of its `holes` is from an earlier repair.
    pub fn was_noted(&self, hole: &Hole) -> bool {
        let before = self.noted.range(..=hole.offsets.start).next_back();
        before.is_some_and(|(_, noted)| noted.offsets.end > hole.offsets.start)
    }

    /// Those of a shadow name no offsets, since a snapshot has none.
    fn notice(&self, id: TopicId, hole: &Hole, shard: ShardId) -> Gap {
        let mut gap = hole.notice(&self.info.name, shard);
        if owner_of(id) != id {
            (gap.offsets, gap.cause) = (Range::default(), Some("they are snapshots".to_owned()));
        }
        gap
    }

    /// Splits `absent` into the gaps that were noted before and those that are new.
    fn split(&self, absent: &Hole) -> Vec<(Hole, bool)> {
        let (mut parts, Range { start: mut at, end }) = (Vec::new(), absent.offsets.clone());
        while at < end {
            let noted = self.noted.range(..=at).next_back().map(|(_, hole)| hole);
            let (like, until, is_new) = match noted.filter(|hole| hole.offsets.end > at) {
                Some(noted) => (noted, noted.offsets.end, false),
                None => {
                    (absent, self.noted.range(at.next()..).next().map_or(end, |it| *it.0), true)
                }
            };
            let offsets = std::mem::replace(&mut at, until.min(end))..at;
            parts.extend(
                self.narrow(offsets).map(|offsets| (Hole { offsets, ..like.clone() }, is_new)),
            );
        }
        parts
    }

    /// Adds to its `holes` the parts of earlier gaps that it no longer keeps. Their keys may have
    /// older records left, and only the gap tells a group that the later ones follow those.
    fn keep_removed_gaps(&mut self) {
        let first = self.kept.first_from(Offset(0));
        let (mut removed, mut at) = (Vec::new(), first);
        for noted in self.noted.values() {
            let (holes, end) = (Holes(&self.holes), noted.offsets.end);
            at = at.max(noted.offsets.start);
            while let offsets = holes.stretch(at..end)
                && !offsets.is_empty()
            {
                at = offsets.end;
                if self.kept.count(offsets.clone()) == 0 {
                    removed.push(Hole { offsets, ..noted.clone() });
                }
            }
        }
        self.holes.extend(removed);
        self.holes.sort_by_key(|hole| hole.offsets.start);
    }
}

impl Census {
    pub(super) fn new(
        options: Options,
        catalog: &Catalog,
        checkpoint: Option<&Checkpoint>,
        removals: Removals,
    ) -> Self {
        let Options { id: shard, shards, .. } = options;
        let checkpoint = checkpoint.map(|it| it.moment.clone()).unwrap_or_default();
        let (mut topics, mut groups) = (BTreeMap::new(), BTreeMap::new());
        for change in catalog.changes() {
            match change {
                Change::PutTopic { topic, .. } => {
                    let trail = |id| Trail {
                        info: topic.clone(),
                        is_here: topic.settings.order != Order::Total || topic.home == shard,
                        next: Offset(0),
                        kept: removals.kept(id),
                        time: DAWN,
                        flaws_passed: 0,
                        absences: Vec::new(),
                        noted: BTreeMap::new(),
                        checkpointed: Offset(0),
                        digest: 0,
                        holes: Vec::new(),
                    };
                    topics.extend([topic.id, shadow_of(topic.id)].map(|id| (id, trail(id))));
                }
                Change::PutGroup { group, .. } => _ = groups.insert(group.id, group.name.clone()),
                _ => {}
            }
        }
        for (id, next, _) in &checkpoint.topics {
            topics.entry(*id).and_modify(|trail| trail.checkpointed = *next);
        }
        Self {
            shard,
            shards,
            topics,
            removals,
            groups,
            flaws: Vec::new(),
            flaws_closed: 0,
            time: DAWN,
            epoch: checkpoint.epoch,
            records: 0,
            last_id: checkpoint.last_id,
            segment: SegmentId(1),
            losses: Vec::new(),
            disordered: BTreeSet::new(),
            foreign: BTreeSet::new(),
            holding_back: BTreeSet::new(),
            unfinished: None,
            has_old_gaps: false,
            checkpoint,
        }
    }

    /// Takes in the gaps that the index has, if they can be read.
    pub(super) fn recall_gaps(&mut self, gaps: Option<Map<TopicId, Vec<Hole>>>) {
        self.has_old_gaps = gaps.is_some();
        for (topic, holes) in gaps.into_iter().flatten() {
            let noted = holes.into_iter().map(|hole| (hole.offsets.start, hole));
            self.topics.entry(topic).and_modify(|trail| trail.noted.extend(noted));
        }
    }

    pub(super) fn note_flaw(&mut self, segment: SegmentId, bytes: Range<u32>, risk: u32) {
        self.segment = segment;
        if risk > 0 {
            let risk_so_far = self.risk_before(self.flaws.len()) + u64::from(risk);
            self.flaws.push(Flaw { segment, bytes, risk_so_far, since: self.time, until: None });
        }
    }

    fn risk_before(&self, flaw: usize) -> u64 {
        self.flaws[..flaw].last().map_or(0, |flaw| flaw.risk_so_far)
    }

    pub(super) fn count(&mut self, segment: SegmentId, block: &Block<'_>, epoch: Epoch) {
        (self.segment, self.epoch) = (segment, self.epoch.max(epoch));
        for (entry, record) in block.each() {
            match (record, entry.kind) {
                (Some(record), _) => self.count_record(&record),
                (None, EntryKind::Delta) => self.count_delta(entry.contents),
                (None, EntryKind::Repair) => {
                    if (Place { segment, position: block.position }) >= self.checkpoint.place {
                        self.unfinished = Some(segment);
                    }
                    match Note::decode(entry.contents) {
                        Ok(Note::Gap(topic, hole)) => self.count_gap(topic, hole),
                        Ok(Note::End(topic, next, time)) => self.count_end(topic, next, time),
                        _ => {}
                    }
                }
                _ => {}
            }
        }
    }

    fn count_record(&mut self, Stored { stamp, body, .. }: &Stored<'_>) {
        self.time = self.time.max(stamp.time);
        self.last_id = self.last_id.max(owner_of(stamp.topic).0);
        let open = std::mem::replace(&mut self.flaws_closed, self.flaws.len());
        self.flaws[open..].iter_mut().for_each(|flaw| flaw.until = Some(stamp.time));
        let Some(trail) = self.topics.get_mut(&stamp.topic) else { return };
        if trail.info.shard_of(KeyHash::of(body.key), self.shards) != self.shard {
            self.foreign.insert(self.segment);
            return;
        }
        if stamp.offset < trail.next {
            self.disordered.insert(self.segment);
            return;
        }
        trail.reach(stamp.offset, stamp.time, &self.flaws, self.segment);
        (trail.next, trail.time) = (stamp.offset.next(), stamp.time);
        trail.flaws_passed = self.flaws.len();
        if !trail.kept.contains(stamp.offset) {
            return;
        }
        if stamp.offset < trail.checkpointed {
            trail.digest =
                trail.digest.wrapping_add(fingerprint(body.key, stamp.version, stamp.offset));
        }
        self.records += u64::from(owner_of(stamp.topic) == stamp.topic);
    }

    fn count_delta(&mut self, delta: &[u8]) {
        let mut delta = Reader::new(delta);
        let Ok(id) = delta.varint32() else { return };
        self.last_id = self.last_id.max(id);
        match group::holds_back(delta) {
            true => self.holding_back.insert(GroupId(id)),
            false => self.holding_back.remove(&GroupId(id)),
        };
    }

    fn count_gap(&mut self, topic: TopicId, hole: Hole) {
        self.time = self.time.max(hole.until);
        let Some(trail) = self.topics.get_mut(&topic) else { return };
        trail.reach(hole.offsets.end, hole.until, &self.flaws, self.segment);
        trail.noted.insert(hole.offsets.start, hole);
    }

    /// A repair found that the topic ended here, so no flaw before this hides more of it.
    fn count_end(&mut self, topic: TopicId, next: Offset, time: Timestamp) {
        self.time = self.time.max(time);
        let Some(trail) = self.topics.get_mut(&topic) else { return };
        trail.reach(next, time, &self.flaws, self.segment);
        trail.flaws_passed = self.flaws.len();
    }

    /// Works out what each topic has lost after its last record.
    pub(super) fn close(&mut self, now: Timestamp) {
        let Moment { place, time, .. } = self.checkpoint;
        self.time = self.time.max(time);
        let count = |position: fn(&Flaw) -> u32| {
            self.flaws
                .partition_point(|it| Place { segment: it.segment, position: position(it) } < place)
        };
        let (begun, ended) = (count(|it| it.bytes.start), count(|it| it.bytes.end - 1));
        let mut topics = std::mem::take(&mut self.topics);
        for (&id, trail) in &mut topics {
            trail.reach(trail.checkpointed, time, &self.flaws[..begun], place.segment);
            trail.reach(trail.kept.reach(), self.time.max(now), &self.flaws, self.segment);
            trail.flaws_passed = trail.flaws_passed.max(ended);
            let risk = self.risk_before(self.flaws.len()) - self.risk_before(trail.flaws_passed);
            // The loss of a topic's first snapshots only brings back the records that they replaced.
            let is_used = owner_of(id) == id || trail.next > Offset(0);
            if risk > 0 && trail.is_here && is_used {
                let end = Offset(trail.next.0.saturating_add(risk.div_ceil(LEAST_ENTRY)));
                trail.reach(end, self.time.max(now), &self.flaws, self.segment);
                trail.absences.last_mut().into_iter().for_each(|it| it.hole.is_counted = false);
            }
            for absence in std::mem::take(&mut trail.absences) {
                for (hole, is_new) in trail.split(&absence.hole) {
                    if is_new {
                        let suspects = self.flaws.get(absence.flaws.clone()).unwrap_or_default();
                        let mut segments: BTreeSet<_> =
                            suspects.iter().map(|it| it.segment).collect();
                        segments.extend(suspects.is_empty().then_some(absence.segment));
                        self.losses.push((trail.notice(id, &hole, self.shard), segments));
                    }
                    trail.holes.push(hole);
                }
            }
            trail.keep_removed_gaps();
        }
        self.topics = topics;
    }

    /// Adds the findings about the log.
    pub(super) fn report(&self, files: &Files, inventory: &Inventory, report: &mut Report) {
        (report.records, report.last_id) = (self.records, self.last_id);
        let mut losses = BTreeMap::<_, Vec<_>>::new();
        for (gap, segments) in &self.losses {
            segments.iter().for_each(|&it| losses.entry(it).or_default().push(gap.clone()));
            report.losses.push(gap.clone());
        }
        for (&id, trail) in &self.topics {
            let is_felt = |hole: &Hole| trail.kept.count(hole.offsets.clone()) > 0;
            let old = trail.holes.iter().filter(|hole| trail.was_noted(hole) && is_felt(hole));
            report.gaps.extend(old.map(|hole| trail.notice(id, hole, self.shard)));
        }
        for segment in &inventory.segments {
            let losses = losses.remove(&segment.id).unwrap_or_default();
            let mut remedy = if losses.is_empty() { Remedy::Derive } else { Remedy::LeaveGap };
            let fault = match segment.file {
                _ if self.foreign.contains(&segment.id) => {
                    remedy = Remedy::Restore;
                    "holds another shard's keys, so it is in the wrong directory"
                }
                _ if self.disordered.contains(&segment.id) => {
                    remedy = Remedy::Restore;
                    "repeats offsets of an earlier segment, so it is not of this shard's history"
                }
                None => "is missing",
                Some(_) if segment.size < segment.len && !segment.flaws.is_empty() => {
                    "is cut short"
                }
                Some(_) if !segment.flaws.is_empty() => "is damaged",
                Some(_) if !losses.is_empty() => {
                    "ends or follows a stretch of the log that lacks records"
                }
                Some(_) if self.unfinished == Some(segment.id) => {
                    "belongs to a repair that did not finish"
                }
                Some(_) => continue,
            };
            let flaws = segment.flaws.iter().filter(|_| segment.file.is_some());
            let bytes = flaws.map(|flaw| flaw.start.into()..flaw.end.into()).collect();
            let finding = Finding::new(files.describe(segment.name()), fault, remedy);
            report.findings.push(Finding { bytes, losses, ..finding });
        }
        for name in self.holding_back.iter().filter_map(|id| self.groups.get(id)) {
            let fault =
                format!("has the group {name:?} waiting for records that it could not read");
            report.findings.push(Finding::new(
                files.describe(Name::Checkpoint),
                fault,
                Remedy::Derive,
            ));
        }
    }
}
