//! Holding maps and the index against the log that they are derived from.

use std::rc::Rc;

use strandlog_index::{Head, Index, verify_table};
use strandlog_model::bytes::Reader;
use strandlog_model::codec::Coding;
use strandlog_model::file::{HEADER_BYTES, Header, Kind};
use strandlog_model::{Error, ErrorKind, Offset, Result};

use super::census::{Census, fingerprint};
use super::inventory::unless_damaged;
use super::{Finding, Remedy, Report};
use crate::checkpoint::Checkpoint;
use crate::files::{Files, Name, Slice};
use crate::gaps::Holes;
use crate::log::{SegmentId, SegmentMap};
use crate::tables::Tables;
use crate::{Options, trees};

fn finding(files: &Files, name: Name, fault: impl Into<String>) -> Finding {
    Finding::new(files.describe(name), fault, Remedy::Derive)
}

/// The file `name`, or a finding that it is missing.
async fn read(files: &Files, name: Name, report: &mut Report) -> Result<Option<Slice>> {
    let bytes = unless_damaged(files.read_whole(name).await)?;
    if bytes.is_none() {
        report.findings.push(finding(files, name, "is missing"));
    }
    Ok(bytes)
}

/// Says whether a map is sound and, if its segment is `whole`, the one that this gives.
pub(super) async fn check_map(
    files: &Files,
    segment: SegmentId,
    whole: Option<&SegmentMap>,
    report: &mut Report,
) -> Result<bool> {
    let name = Name::Map(segment);
    let Some(file) = read(files, name, report).await? else { return Ok(false) };
    let file = &*file;
    let found = match SegmentMap::check(file, &files.coding) {
        Err(bytes) => finding(files, name, "is damaged").at(bytes),
        Ok(header) if whole.is_none_or(|map| map.is_in(file, header, &files.coding)) => {
            return Ok(true);
        }
        Ok(_) => finding(files, name, "does not agree with its segment").at(0..file.len() as u64),
    };
    report.findings.push(found);
    Ok(false)
}

/// Where the first bad block of a table starts, and where it claims to end.
fn first_bad_block(file: &[u8], coding: &Coding) -> std::ops::Range<u64> {
    let Ok(header) = Header::decode(file, Kind::Table) else { return 0..HEADER_BYTES as u64 };
    let mut rest = Reader::new(&file[HEADER_BYTES..]);
    loop {
        let start = (file.len() - rest.rest().len()) as u64;
        let mut prefix = rest;
        if header.take_block(coding, start, &mut rest).is_err() {
            let len = prefix.take(4).and_then(|_| prefix.u32()).unwrap_or(0);
            return start..(start + 8 + u64::from(len)).min(file.len() as u64);
        }
    }
}

pub(super) async fn check_index(
    options: Options,
    files: &Rc<Files>,
    checkpoint: &Checkpoint,
    census: &Census,
    report: &mut Report,
) -> Result<()> {
    let before = report.findings.len();
    let checked = async {
        let tables = Rc::new(Tables::new(files.clone()));
        let index = tables.clone().index(options.budget, Some(checkpoint))?;
        for table in index.tables() {
            let name = Name::Table(table);
            let Some(file) = read(files, name, report).await? else { continue };
            let file = &*file;
            let found = match unless_damaged(verify_table(file, &files.coding))
                .map_err(|e| e.at(files.describe(name)))?
            {
                Some(summary) if summary.id == table => continue,
                Some(_) => finding(files, name, "is another table").at(0..file.len() as u64),
                None => finding(files, name, "is damaged").at(first_bad_block(file, &files.coding)),
            };
            report.findings.push(found);
        }
        if report.findings.len() > before {
            return Ok(());
        }
        tables.remains.load(&index, |_| true, |_, _| Ok(())).await?;
        compare(&index, census).await
    };
    match checked.await {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            let fault = format!("names an index that does not agree with the log: {error}");
            report.findings.push(finding(files, Name::Checkpoint, fault));
            Ok(())
        }
        checked => checked,
    }
}

/// Reads all that the index holds, and checks that it has each record at its version and offset.
async fn compare(index: &Index, census: &Census) -> Result<()> {
    for (&topic, trail) in census.topics.iter().filter(|(_, trail)| trail.checkpointed.0 > 0) {
        let (holes, mut digest) = (Holes(&trail.holes), 0_u64);
        let (mut runs, mut heads) = (index.histories(topic, b""), index.heads(topic, b"", None));
        let (mut key_now, mut head_now, mut last_kept) = (Vec::new(), None, Offset(0));
        let mut agrees = true;
        // A key's last run must have met its head, unless that has gone before older records.
        // It does if a group holds those because it could not read them.
        let is_met = |head: Option<Head>, last_kept| {
            head.is_none_or(|head| !trail.kept.contains(head.offset) && head.offset > last_kept)
        };
        // Of a key with no record left, the index may have the head, some history, both or neither.
        let mut next_head = async |wanted: &[u8]| loop {
            match heads.next().await? {
                Some((key, head)) if key != wanted && !trail.kept.contains(head.offset) => {}
                found => return Ok::<_, Error>(found.map(|(key, head)| (key.to_vec(), head))),
            }
        };
        while let Some((key, mut version, offsets)) = runs.next().await? {
            if !offsets.iter().any(|&offset| trail.kept.contains(offset)) {
                continue;
            }
            if key != key_now {
                agrees &= is_met(head_now, last_kept);
                head_now = next_head(key).await?.filter(|(of, _)| *of == key).map(|(_, head)| head);
                agrees &= head_now.is_some();
                key.clone_into(&mut key_now);
            }
            for &offset in offsets {
                last_kept = if trail.kept.contains(offset) { offset } else { last_kept };
                if holes.at(offset).is_none() && trail.kept.contains(offset) {
                    digest = digest.wrapping_add(fingerprint(key, version, offset));
                }
                head_now.take_if(|head| (head.version, head.offset) == (version, offset));
                version = version.next();
            }
        }
        agrees &= is_met(head_now, last_kept) && next_head(b"").await?.is_none();
        if !agrees || digest != trail.digest {
            return Err(Error::damaged(format!(
                "the keys of the topic {:?} differ",
                trail.info.name
            )));
        }
    }
    for tree in trees::ALL {
        let mut entries = index.scan(tree, &[], &[]);
        while entries.next().await?.is_some() {}
    }
    Ok(())
}
