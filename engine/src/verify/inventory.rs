//! Which files a shard has and should have, and how far each segment was durable.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::rc::Rc;

use strandlog_index::TableId;
use strandlog_model::codec::Scheme;
use strandlog_model::file::{HEADER_BYTES, Header};
use strandlog_model::{Epoch, Error, ErrorKind, Result};

use super::{Finding, Remedy, Report};
use crate::catalog::Catalog;
use crate::checkpoint::Checkpoint;
use crate::files::{Files, Name};
use crate::host::{Mode, PAGE};
use crate::log::{Layout, Piece, Salvage, SegmentId, SegmentMap};

/// The most that a segment of unknown length may have held.
pub(super) const LONGEST: u32 = 1 << 30;
/// More missing segments than this are taken for a stray file with a high number.
const MOST_MISSING: usize = 1 << 16;

type Names = HashSet<Name, foldhash::fast::FixedState>;

pub(crate) struct Inventory {
    /// `None` if there is none, or none that can be read.
    pub checkpoint: Option<Checkpoint>,
    /// Every segment from the first on that no other has absorbed, also those that are missing.
    pub segments: Vec<Segment>,
    /// Every table's file, whether the checkpoint names it or not.
    pub tables: Vec<TableId>,
}

pub(crate) struct Segment {
    pub id: SegmentId,
    /// `None` if it is missing.
    pub file: Option<Name>,
    pub size: u32,
    salt: u64,
    scheme: Scheme,
    /// It was durable up to here.
    pub len: u32,
    /// What it held beyond `len`, if anything, is gone without a trace.
    pub is_open_ended: bool,
    pub torn: Range<u32>,
    pub epoch: Option<Epoch>,
    /// If it was thinned: how many segments before it are part of it now.
    pub absorbed: Option<u32>,
    /// The damaged bytes, in order.
    pub flaws: Vec<Range<u32>>,
    /// Those of them that are blocks, once it has been walked.
    pub(super) walked: Option<Vec<Range<u32>>>,
    /// Its map is there and right.
    pub is_mapped: bool,
}

/// The pieces of a segment. One that is missing is a single flaw.
pub(crate) struct Walk {
    path: String,
    salvage: Option<Salvage>,
    len: u32,
    /// The flaws that it has met.
    pub(super) flaws: Vec<Range<u32>>,
    expected: Option<Vec<Range<u32>>>,
}

impl Walk {
    /// It fails at the end if it has met other flaws than the survey did: a repair
    /// would then drop bytes that it has neither set aside nor left a gap for.
    pub async fn next(&mut self) -> Result<Option<Piece<'_>>> {
        let piece = match &mut self.salvage {
            Some(salvage) => salvage.next(self.len).await?,
            None => match std::mem::take(&mut self.len) {
                0 => None,
                len => Some(Piece::Flaw(0..len, len.saturating_sub(PAGE as u32))),
            },
        };
        match &piece {
            Some(Piece::Flaw(bytes, _)) => self.flaws.push(bytes.clone()),
            None if self.expected.as_ref().is_some_and(|flaws| *flaws != self.flaws) => {
                let message = format!(
                    "{} reads differently each time; copy the data to a sound disk, and repair it there",
                    self.path
                );
                return Err(Error::new(ErrorKind::Failed, message));
            }
            _ => {}
        }
        Ok(piece)
    }
}

impl Segment {
    pub async fn open(&self, files: &Rc<Files>) -> Result<Option<Salvage>> {
        let Some(name) = self.file else { return Ok(None) };
        Salvage::open(files.clone(), name, self.id).await.map(Some)
    }

    pub async fn walk(&self, files: &Rc<Files>) -> Result<Walk> {
        let (path, salvage) = (files.describe(self.name()), self.open(files).await?);
        Ok(Walk { path, salvage, len: self.len, flaws: Vec::new(), expected: self.walked.clone() })
    }

    pub fn name(&self) -> Name {
        self.file.unwrap_or(Name::Segment(self.id))
    }

    pub fn is_packed(&self) -> bool {
        self.name() != Name::Segment(self.id)
    }

    pub fn empty_map(&self) -> SegmentMap {
        let mut map = SegmentMap::new(self.id, self.salt, self.scheme);
        (map.layout.packed, map.layout.len) = (self.is_packed(), self.len);
        map
    }

    pub(super) fn note_flaw(&mut self, bytes: Range<u32>) {
        match self.flaws.last_mut() {
            Some(last) if last.end >= bytes.start => last.end = bytes.end,
            _ => self.flaws.push(bytes),
        }
    }
}

/// `None` for damage, which the caller reports or works round.
pub(crate) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
        result => result.map(Some),
    }
}

impl Inventory {
    pub(super) async fn take(
        files: &Rc<Files>,
        catalog: &Catalog,
        report: &mut Report,
    ) -> Result<Self> {
        let listed = files.list().await?;
        let names: Vec<_> = listed.iter().filter_map(|name| Name::parse(name)).collect();
        for &name in &names {
            refuse_unreadable(files, name).await?;
        }
        let table = |name: &Name| if let Name::Table(table) = name { Some(*table) } else { None };
        let tables = names.iter().filter_map(table).collect();
        let names: Names = names.into_iter().collect();
        let checkpoint = read_checkpoint(files, &names, report).await?;
        let place = checkpoint.as_ref().map(|it| it.moment.place).unwrap_or_default();

        let numbers: BTreeSet<_> = names.iter().filter_map(|name| name.segment()).collect();
        // The catalog changes only once every shard has started, and so has a file.
        let has_run = SegmentId((names.is_empty() && catalog.last_id() > 0).into());
        let last = numbers.last().copied().unwrap_or_default().max(place.segment).max(has_run);

        // From the last to the first, since each opening says where the one before ended.
        let (mut segments, mut sealed_at) = (Vec::new(), None);
        let (mut next, mut missing) = (last, 0);
        while next > SegmentId(0) {
            let id = next;
            missing += usize::from(!numbers.contains(&id));
            if missing > MOST_MISSING {
                let (path, count) = (files.disk.describe(""), numbers.len());
                return Err(Error::damaged(format!(
                    "{path} has {count} of {} segments; move stray files out of it, or restore it from a backup",
                    last.0
                )));
            }
            let mut layout = None;
            if names.contains(&Name::Map(id)) {
                layout = unless_damaged(Layout::read(files, id).await)?;
            }
            let mut segment = Segment {
                id,
                file: match layout.filter(|_| names.contains(&Name::Repacked(id))) {
                    Some(layout) if layout.is_repacked(files).await? => Some(Name::Repacked(id)),
                    _ => choose(id, &names, layout),
                },
                size: 0,
                salt: 0,
                scheme: Scheme::PLAIN,
                len: 0,
                is_open_ended: false,
                torn: 0..0,
                epoch: None,
                absorbed: None,
                flaws: Vec::new(),
                walked: None,
                is_mapped: false,
            };
            let mut salvage = segment.open(files).await?;
            let mut opening = None;
            if let Some(salvage) = &mut salvage {
                (segment.size, segment.salt) = (salvage.size(), salvage.salt().unwrap_or(0));
                segment.scheme = salvage.scheme();
                opening = salvage.opening().await?;
                if !salvage.has_sound_header() {
                    segment.note_flaw(0..HEADER_BYTES as u32);
                }
            }
            let mapped = layout.filter(|it| segment.file.is_none() || it.salt == segment.salt);
            segment.absorbed = opening.map_or(mapped.and_then(|it| it.absorbed), |it| it.absorbed);
            next = SegmentId((id.0 - 1).saturating_sub(segment.absorbed.unwrap_or(0)));
            let sealed = std::mem::replace(&mut sealed_at, opening.map(|it| it.previous_len));
            let vouched = if id == place.segment { place.position } else { 0 };
            let mut sealed = sealed.filter(|_| !segment.is_packed());
            // An opening that a repair has written gives the length of the packed file, if there was one.
            if let (Some(len), Some(salvage)) = (&mut sealed, &mut salvage)
                && segments.last().is_some_and(Segment::is_packed)
            {
                *len = match mapped {
                    Some(layout) => layout.len,
                    None => salvage.last_end().await?,
                }
                .max(*len);
            }
            let known = match (sealed, mapped) {
                (Some(len), _) | (None, Some(Layout { len, .. })) => Some(len.min(1 << 31)),
                (None, None) => None,
            };
            segment.len = match (known, &mut salvage) {
                (Some(len), _) => len,
                (None, None) => vouched,
                (None, Some(_)) if segment.is_packed() => {
                    segment.size.next_multiple_of(PAGE as u32)
                }
                (None, Some(salvage)) if segments.is_empty() => {
                    segment.torn = salvage.tail(vouched).await?;
                    segment.torn.start
                }
                (None, Some(salvage)) => salvage.last_end().await?.max(vouched),
            };
            if segment.len == 0 && salvage.is_some() && id == last && id > place.segment {
                // A crash came before its opening was durable, so it holds nothing.
                sealed_at = None;
                continue;
            }
            segment.len = segment.len.max(PAGE as u32);
            let is_closed =
                checkpoint.as_ref().is_some_and(|it| it.moment.is_closed && id <= place.segment);
            segment.is_open_ended = known.is_none() && segment.size < segment.len && !is_closed;
            segments.push(segment);
        }
        segments.reverse();
        Ok(Self { checkpoint, segments, tables })
    }
}

/// The file that holds a segment. While it is being packed there are two, and its map decides.
fn choose(id: SegmentId, names: &Names, layout: Option<Layout>) -> Option<Name> {
    let mapped = layout.map(|layout| Layout { segment: id, ..layout }.name());
    mapped
        .into_iter()
        .chain([Name::Segment(id), Name::Packed(id)])
        .find(|name| names.contains(name))
}

/// Fails for a file of a newer format or under a missing key, before anything can pass for damage.
async fn refuse_unreadable(files: &Files, name: Name) -> Result<()> {
    let start = files.read_some(&files.open(name, Mode::Read).await?, 0, HEADER_BYTES).await?;
    let checked = Header::decode_any(&start).and_then(|header| files.coding.check(header.scheme));
    unless_damaged(checked).map(drop).map_err(|error| error.at(files.describe(name)))
}

async fn read_checkpoint(
    files: &Files,
    names: &Names,
    report: &mut Report,
) -> Result<Option<Checkpoint>> {
    let finding = |fault| Finding::new(files.describe(Name::Checkpoint), fault, Remedy::Derive);
    if !names.contains(&Name::Checkpoint) {
        // A shard writes one before its first map or table.
        if names.iter().any(|name| !matches!(name, Name::Segment(_))) {
            report.findings.push(finding("is missing"));
        }
        return Ok(None);
    }
    let bytes = files.read_whole(Name::Checkpoint).await?;
    let checkpoint = unless_damaged(Checkpoint::decode(&bytes, &files.coding))?;
    if checkpoint.is_none() {
        report.findings.push(finding("is damaged").at(0..bytes.len() as u64));
    }
    Ok(checkpoint)
}
