//! Checking and mending a stopped shard whose files may be in the store.
//!
//! What is evicted is checked there. A damaged local file whose replica is sound costs no record.

use std::rc::Rc;

use strandlog_model::Result;

use super::{Tier, Tiering};
use crate::Options;
use crate::catalog::Catalog;
use crate::files::Name;
use crate::host::{Disk, Runtime};
use crate::log::SegmentId;
use crate::verify::{self, Finding, Remedy, Report};

/// As [`verify::verify`], for a shard with a store. It reads all that is only there.
pub async fn verify_tiered(
    options: Options,
    (disk, runtime): (Rc<dyn Disk>, Rc<dyn Runtime>),
    tiering: Tiering,
    catalog: &Catalog,
) -> Result<Report> {
    let (tier, head) = Tier::inspect(&options, tiering, disk, runtime).await?;
    let (mut report, _) = survey(options, &tier, catalog).await?;
    let first = tier.published.borrow().checkpoint.moment.place.segment.0;
    for segment in (first..=head.mark.segment).map(SegmentId) {
        let path = tier.local.describe(&Name::Segment(segment).to_string());
        let is_stored = |found: &Finding| {
            let end = found.bytes.last().map_or(u32::MAX, |bytes| bytes.end as u32);
            found.file == path
                && found.remedy != Remedy::Restore
                && tier.has_log(head, segment, end)
        };
        if let Some(at) = report.findings.iter().position(is_stored) {
            let found = report.findings.remove(at);
            let is_elsewhere = |loss| report.findings.iter().any(|it| it.losses.contains(loss));
            let saved: Vec<_> = found.losses.iter().filter(|&loss| !is_elsewhere(loss)).collect();
            report.losses.retain(|loss| !saved.contains(&loss));
            report.findings.insert(at, healable(found));
        }
    }
    Ok(report)
}

/// As [`verify::repair`], for a shard with a store. The next start uploads what it has changed.
pub async fn repair_tiered(
    options: Options,
    (disk, runtime): (Rc<dyn Disk>, Rc<dyn Runtime>),
    tiering: Tiering,
    catalog: &Catalog,
) -> Result<Report> {
    let open = || Tier::inspect(&options, tiering.clone(), disk.clone(), runtime.clone());
    let (tier, head) = open().await?;
    let files = Rc::new(tier.files());
    tier.mend_log(&files, head, true).await?;
    let (_, healable) = survey(options, &open().await?.0, catalog).await?;
    for name in healable {
        files.fetch(&tier, name).await?;
    }
    files.sync_directory().await?;
    verify::repair(options, tier.disk(), runtime, catalog).await
}

/// Verifies, and names the damaged local files whose replicas are sound. It leaves `tier` of no more use.
async fn survey(
    options: Options,
    tier: &Rc<Tier>,
    catalog: &Catalog,
) -> Result<(Report, Vec<Name>)> {
    let verify = || verify::verify(options, tier.disk(), tier.runtime.clone(), catalog);
    let first = verify().await?;
    let path = |name: Name| tier.local.describe(&name.to_string());
    let local = tier.holdings.borrow().starting_with("");
    let local = local.iter().filter_map(|name| Name::parse(name)).filter(|&name| tier.has(name));
    let finding = |report: &Report, name| {
        let path = path(name);
        report.findings.iter().find(|it| it.file == path).cloned()
    };
    let mut suspects: Vec<_> = local.filter_map(|it| Some((it, finding(&first, it)?))).collect();
    if suspects.is_empty() {
        return Ok((first, Vec::new()));
    }
    suspects.iter().for_each(|(name, _)| tier.holdings.borrow_mut().evict(&name.to_string()));
    let mut report = verify().await?;
    suspects.retain(|&(name, _)| finding(&report, name).is_none());
    let names = suspects.iter().map(|&(name, _)| name).collect();
    report.findings.extend(suspects.into_iter().map(|(_, found)| healable(found)));
    Ok((report, names))
}

fn healable(found: Finding) -> Finding {
    let fault = format!("{}, and the store has a copy", found.fault);
    Finding { fault, remedy: Remedy::Derive, losses: Vec::new(), ..found }
}
