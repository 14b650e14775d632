//! Mending a stopped shard: all that survives in its log stays, and the rest is derived anew.
//!
//! A crash at any step leaves a shard that the next repair takes up:
//!
//! 1. The damaged bytes are copied aside.
//! 2. A new index grows beside the old, which is still asked what only it knows.
//! 3. One new segment notes the gaps, the lost heads and each group's state. It
//!    appears whole, and from then on the shard refuses to open.
//! 4. Each damaged segment is replaced by a packed one of its sound blocks.
//! 5. A checkpoint past the new segment names the new index, and the shard opens again.

mod groups;
mod note;
mod rebuild;
mod remains;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::slice;

use strandlog_index::Index;
use strandlog_model::file::Kind;
use strandlog_model::{Epoch, Error, Offset, Result, TopicId};

pub(crate) use self::note::Note;
use self::rebuild::Rebuild;
use crate::Options;
use crate::catalog::Catalog;
use crate::files::{Files, Name, Sink};
use crate::gaps::Holes;
use crate::host::{Disk, Mode, Runtime};
use crate::log::{EntryKind, Opening, Piece, Place, Rewriter, SegmentId};
use crate::retention::owner_of;
use crate::tables::Tables;
use crate::verify::census::{Census, Trail};
use crate::verify::inventory::{Inventory, Segment, unless_damaged};
use crate::verify::{Remedy, Report, Survey};

const COPY_BYTES: usize = 1 << 20;
/// A repair notes no more lost heads once its segment is this long.
const NOTE_BYTES: u32 = 1 << 30;
const NEXT: Name = Name::Next(Kind::Segment);

/// Mends all that [`crate::verify::verify`] would find, and gives that report.
///
/// It changes nothing if that finds nothing, or something that only a backup can mend.
pub async fn repair(
    options: Options,
    disk: Rc<dyn Disk>,
    runtime: Rc<dyn Runtime>,
    catalog: &Catalog,
) -> Result<Report> {
    let files = Rc::new(Files::wary(disk, runtime));
    let Survey { inventory, census, mut report } =
        Survey::take(options, files.clone(), catalog).await?;
    if let Some(hopeless) = report.findings.iter().find(|it| it.remedy == Remedy::Restore) {
        let (file, fault) = (&hopeless.file, &hopeless.fault);
        return Err(Error::damaged(format!("{file} {fault}; restore it from a backup")));
    }
    if report.findings.is_empty() {
        // A repair that was killed at its last step has left its checkpoint in the cache.
        return files.sync_directory().await.map(|()| report);
    }
    let segment =
        SegmentId(inventory.segments.last().map_or(0, |last| last.id.0).saturating_add(1));
    sync_last(&files, &inventory).await?;
    set_aside(&files, segment, &inventory, &mut report).await?;

    let old = inventory.checkpoint.as_ref();
    let old_index = Rc::new(Tables::new(files.clone())).index(options.budget, old);
    let old_index = unless_damaged(old_index)?.filter(|_| old.is_some());
    let named = old_index.iter().flat_map(|index| index.tables());
    let last_table = named.chain(inventory.tables.iter().copied()).max();
    let mut rebuild = Rebuild::new(options, files.clone(), catalog, &census, last_table)?;
    rebuild.check_catalog(report.last_id)?;
    rebuild.recall_groups(&inventory, old_index.as_deref()).await?;
    for segment in &inventory.segments {
        rebuild.replay(segment, &census).await?;
    }
    rebuild.settle_remains(old_index.as_deref()).await?;

    // A segment of which nothing is left may have begun an epoch.
    let silent = inventory.segments.iter().rev().take_while(|it| it.epoch.is_none()).count();
    let epoch = Epoch(census.epoch.0.saturating_add(silent as u32 + 1));
    rebuild.enter_epoch(epoch);
    let mut notes = Rewriter::create(files.clone(), NEXT, segment, epoch).await?;
    notes.open(Opening::after(inventory.segments.last().map_or(0, |it| it.len))).await?;
    notes.put(EntryKind::Repair, &Note::Begun.encode()).await?;
    note_losses(&rebuild, &census, old_index.as_deref(), &mut notes).await?;
    rebuild.restate_groups(&mut notes).await?;
    rebuild.restate_remains(&mut notes).await?;
    notes.mark().await?;
    let place = Place { segment, position: notes.finish().await?.layout.len };
    files.rename(NEXT, Name::Segment(segment)).await?;
    files.sync_directory().await?;

    let (mut previous_len, mut epoch) = (0, Epoch(0));
    for segment in &inventory.segments {
        epoch = segment.epoch.unwrap_or(epoch);
        if !segment.flaws.is_empty() {
            replace(
                &rebuild,
                &files,
                segment,
                Opening { previous_len, absorbed: segment.absorbed },
                epoch,
            )
            .await?;
        }
        previous_len = segment.len;
    }
    rebuild.finish(place, old.map(|it| it.tidied).unwrap_or_default()).await?;
    for &table in &inventory.tables {
        files.remove(Name::Table(table)).await?;
    }
    files.sync_directory().await.map(|()| report)
}

/// After a kill the last writes may be only in the device's cache, and the new segment
/// is about to say that they are durable.
async fn sync_last(files: &Files, inventory: &Inventory) -> Result<()> {
    let Some(name) = inventory.segments.last().and_then(|last| last.file) else { return Ok(()) };
    let synced = files.open(name, Mode::Commit).await?.file.sync().await;
    synced.map_err(|error| files.failed("sync", name, &error))
}

/// Copies the bytes that the findings name into files of their own. Each is named
/// after the segment of this repair, so that a later one overwrites none.
async fn set_aside(
    files: &Rc<Files>,
    repair: SegmentId,
    inventory: &Inventory,
    report: &mut Report,
) -> Result<()> {
    let names = files.list().await?;
    let names = names.iter().filter_map(|name| Name::parse(name));
    let paths: BTreeMap<_, _> = names.map(|it| (files.describe(it), it)).collect();
    for finding in &report.findings {
        let Some(&name) = paths.get(&finding.file) else { continue };
        let handle = files.open(name, Mode::Read).await?;
        let size = files.size(&handle).await?;
        // Of a derived file only the first bad block is known, and all of it is replaced.
        let whole = 0..size;
        let is_log = name.segment().is_some() && !matches!(name, Name::Map(_));
        let ranges = if is_log || finding.bytes.is_empty() {
            &finding.bytes[..]
        } else {
            slice::from_ref(&whole)
        };
        for Range { start, end } in ranges.iter().map(|it| it.start..it.end.min(size)) {
            if start >= end {
                continue;
            }
            let mut sink = Sink::create(files.clone(), NEXT).await?;
            for at in (start..end).step_by(COPY_BYTES) {
                sink.write(&files.read(&handle, at, COPY_BYTES.min((end - at) as usize)).await?)
                    .await?;
            }
            sink.finish().await?;
            let aside = format!("{name}.{start}-{end}.{}.damaged", repair.0);
            let renamed = files.disk.rename(&NEXT.to_string(), &aside).await;
            renamed.map_err(|error| files.failed("rename", NEXT, &error))?;
            // Or a crash could undo this rename and keep the next use of its name.
            files.sync_directory().await?;
            report.set_aside.push(files.disk.describe(&aside));
        }
    }
    if let Some(last) = inventory.segments.last().filter(|last| !last.torn.is_empty())
        && let Some(salvage) = last.open(files).await?
    {
        salvage.set_aside_torn(last.torn.clone()).await?;
    }
    files.sync_directory().await
}

/// Notes every gap, the keys whose last record the old index knows to have been in one, and
/// where each topic ends.
async fn note_losses(
    rebuild: &Rebuild,
    census: &Census,
    old_index: Option<&Index>,
    notes: &mut Rewriter,
) -> Result<()> {
    for (&topic, trail) in census.topics.iter().filter(|(_, trail)| !trail.holes.is_empty()) {
        let mut has_all_heads = false;
        if let Some(index) = old_index {
            let mut heads = index.heads(topic, b"", None);
            while notes.written() < NOTE_BYTES
                && let Some(next) = unless_damaged(heads.next().await)?
            {
                let Some((key, head)) = next else {
                    has_all_heads = true;
                    break;
                };
                if Holes(&trail.holes).at(head.offset).is_some() {
                    notes
                        .put(EntryKind::Repair, &Note::LostHead(topic, key, head).encode())
                        .await?;
                    rebuild.keep_head(topic, key, head).await?;
                }
            }
        }
        for mut hole in trail.holes.iter().cloned() {
            let was_indexed = hole.offsets.end <= trail.checkpointed && !trail.was_noted(&hole);
            hole.keys_known |= has_all_heads && was_indexed && census.has_old_gaps;
            rebuild.keep_gap(topic, &hole).await?;
            notes.put(EntryKind::Repair, &Note::Gap(topic, hole).encode()).await?;
        }
    }
    let is_used = |&(&id, trail): &(&TopicId, &Trail)| owner_of(id) == id || trail.next > Offset(0);
    for (&topic, trail) in census.topics.iter().filter(is_used) {
        notes.put(EntryKind::Repair, &Note::End(topic, trail.next, census.time).encode()).await?;
    }
    Ok(())
}

/// Puts a packed file of a segment's sound blocks in its place.
async fn replace(
    rebuild: &Rebuild,
    files: &Rc<Files>,
    segment: &Segment,
    opening: Opening,
    epoch: Epoch,
) -> Result<()> {
    let mut packed = Rewriter::create(files.clone(), NEXT, segment.id, epoch).await?;
    packed.open(opening).await?;
    let mut walk = segment.walk(files).await?;
    while let Some(piece) = walk.next().await? {
        let Piece::Block(block, _) = piece else { continue };
        for (entry, _) in block.each().filter(|(entry, _)| entry.kind != EntryKind::Opening) {
            packed.put(entry.kind, entry.contents).await?;
        }
    }
    let mut map = packed.finish().await?;
    map.layout.packed = true;
    files.rename(NEXT, Name::Packed(segment.id)).await?;
    files.sync_directory().await?;
    rebuild.keep_map(&map, true).await?;
    files.remove(Name::Segment(segment.id)).await
}
