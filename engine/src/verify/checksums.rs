//! Checking a shard without its key: every block's checksum, and nothing that a block says.
//!
//! So it cannot know which files there should be, or how long each was.

use std::ops::Range;
use std::rc::Rc;

use strandlog_model::Result;
use strandlog_model::bytes::Reader;
use strandlog_model::file::{BLOCK_PREFIX, HEADER_BYTES, Header, Kind};

use super::{Finding, Remedy, Report};
use crate::files::{Files, Name, SINK_BYTES};
use crate::host::{Disk, PAGE, Runtime};
use crate::log::{Salvage, SegmentId, SegmentMap};

/// Checks the checksums of the local files of the shard in `disk`, and changes nothing.
pub async fn checksums(disk: Rc<dyn Disk>, runtime: Rc<dyn Runtime>) -> Result<Report> {
    let (files, mut report) = (Rc::new(Files::new(disk, runtime)), Report::default());
    let listed = files.list().await?;
    let mut names: Vec<_> = listed.iter().filter_map(|name| Name::parse(name)).collect();
    names.sort_unstable();
    let has = |name: Name| names.binary_search(&name).is_ok();
    let mut last = names.iter().filter_map(|name| name.segment()).max().unwrap_or_default();
    if has(Name::Segment(last)) && open_end(&files, last).await? == 0 {
        // A crash came before its opening was durable, so the one before may be torn.
        last.0 = last.0.saturating_sub(1);
    }
    for &name in &names {
        let flaws = match name {
            Name::Segment(id) if id > last => continue,
            Name::Segment(id) => {
                // A repair leaves a torn tail in place.
                let is_open = id == last || listed.contains(&Name::Torn(id).to_string());
                segment_flaws(&files, name, id, is_open).await?
            }
            // A crash may have cut short the packing.
            Name::Packed(id) if has(Name::Segment(id)) => continue,
            Name::Packed(id) => segment_flaws(&files, name, id, false).await?,
            Name::Checkpoint => whole_flaws(&files, name, Kind::Checkpoint).await?,
            Name::Map(_) => whole_flaws(&files, name, Kind::Map).await?,
            Name::Table(_) => whole_flaws(&files, name, Kind::Table).await?,
            _ => continue,
        };
        if !flaws.is_empty() {
            let finding = Finding::new(files.describe(name), "is damaged", Remedy::Unknown);
            report.findings.push(Finding { bytes: flaws, ..finding });
        }
    }
    Ok(report)
}

/// Where the whole writes end in a segment that may have a torn tail.
async fn open_end(files: &Rc<Files>, id: SegmentId) -> Result<u32> {
    Ok(Salvage::open_blind(files.clone(), Name::Segment(id), id).await?.tail(0).await?.start)
}

async fn segment_flaws(
    files: &Rc<Files>,
    name: Name,
    id: SegmentId,
    is_open: bool,
) -> Result<Vec<Range<u64>>> {
    let open = || Salvage::open_blind(files.clone(), name, id);
    let mut salvage = open().await?;
    let len = match name {
        Name::Packed(_) => salvage.size().max(PAGE as u32),
        _ if is_open => open_end(files, id).await?,
        _ => open().await?.last_end().await?,
    };
    let mut flaws = Vec::from_iter((!salvage.has_sound_header()).then_some(0..HEADER_BYTES as u64));
    while let Some(flaw) = salvage.next_flaw(len).await? {
        flaws.push(flaw.start.into()..flaw.end.into());
    }
    Ok(flaws)
}

async fn whole_flaws(files: &Files, name: Name, kind: Kind) -> Result<Vec<Range<u64>>> {
    let file = files.read_whole(name).await?;
    let len = file.len() as u64;
    // A kill leaves a table that was being written at such a length, and no checkpoint names it.
    let is_unfinished = kind == Kind::Table && file.len().is_multiple_of(SINK_BYTES);
    let flaw = check_blocks(&file, kind).err().filter(|flaw| !is_unfinished || flaw.end <= len);
    Ok(Vec::from_iter(flaw.map(|flaw| flaw.start..flaw.end.min(len))))
}

/// Checks the header of a `file` that is no segment, and its blocks up to its padding.
/// Gives the bytes that the first bad one claims.
fn check_blocks(file: &[u8], kind: Kind) -> Result<(), Range<u64>> {
    let header = Header::decode(file, kind).map_err(|_| 0..HEADER_BYTES as u64)?;
    let (mut rest, mut first_end) = (Reader::new(&file[HEADER_BYTES..]), None);
    loop {
        let at = (file.len() - rest.rest().len()) as u64;
        let is_padding = rest.rest().len() < PAGE && rest.rest().iter().all(|&byte| byte == 0);
        if at > HEADER_BYTES as u64 {
            if is_padding || kind == Kind::Checkpoint {
                return Ok(());
            }
            first_end.get_or_insert(at);
        }
        let place = match first_end.filter(|_| kind == Kind::Map) {
            Some(root_end) => SegmentMap::page_place((at - root_end) as u32),
            None => at,
        };
        if header.take_stored(place, &mut rest).is_err() {
            let len = rest.take(4).and_then(|_| rest.u32()).unwrap_or(0);
            return Err(at..at + BLOCK_PREFIX as u64 + u64::from(len));
        }
    }
}
