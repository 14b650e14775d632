//! Checking the files of a stopped shard, and mending them. `docs/repair.md` gives the rules.
//!
//! The log is the one source of truth. An [`inventory`] finds its segments, a
//! [`census`] of their records finds what is lost, and all that is [`derived`]
//! from them is held against that.

pub(crate) mod census;
mod checksums;
mod derived;
pub(crate) mod inventory;
mod removals;
mod report;

use std::rc::Rc;

use strandlog_model::Result;

pub use self::checksums::checksums;
pub use self::report::{Finding, Remedy, Report};
use self::{census::Census, inventory::Inventory, removals::Removals};
use crate::Options;
use crate::catalog::Catalog;
use crate::files::Files;
use crate::gaps::Gaps;
use crate::host::{Disk, Runtime};
use crate::log::{Piece, SegmentMap};
pub use crate::repair::repair;
use crate::tables::Tables;
pub use crate::tier::{repair_tiered, verify_tiered};

/// More than the bytes of entries that a codec can put in one stored byte, since each block has its header.
const DENSITY: u32 = 128;

/// Checks every file of the shard in `disk`, and changes nothing.
///
/// Damage is in the report. It fails only if a file cannot be read, has a newer format,
/// or needs a key that is missing.
pub async fn verify(
    options: Options,
    disk: Rc<dyn Disk>,
    runtime: Rc<dyn Runtime>,
    catalog: &Catalog,
) -> Result<Report> {
    Ok(Survey::take(options, Rc::new(Files::new(disk, runtime)), catalog).await?.report)
}

/// All that is known of a shard once its files have been read.
pub(crate) struct Survey {
    pub inventory: Inventory,
    pub census: Census,
    pub report: Report,
}

impl Survey {
    pub async fn take(options: Options, files: Rc<Files>, catalog: &Catalog) -> Result<Self> {
        let mut report = Report::default();
        let mut inventory = Inventory::take(&files, catalog, &mut report).await?;
        let removals = Removals::find(options, &files, &inventory).await?;
        let mut census = Census::new(options, catalog, inventory.checkpoint.as_ref(), removals);
        // The index has the gaps too, in case their notes are damaged.
        if let Some(checkpoint) = &inventory.checkpoint {
            let index = Rc::new(Tables::new(files.clone())).index(options.budget, Some(checkpoint));
            let gaps = async { Gaps::load(&*index?).await };
            census.recall_gaps(inventory::unless_damaged(gaps.await)?);
        }
        let mapped_below = inventory.checkpoint.as_ref().map(|it| it.moment.place.segment);
        let density = if files.coding.shrinks() { DENSITY } else { 1 };
        for segment in &mut inventory.segments {
            let mut walk = segment.walk(&files).await?;
            let mut map = segment.empty_map();
            while let Some(piece) = walk.next().await? {
                match piece {
                    Piece::Block(block, epoch) => {
                        segment.epoch = Some(epoch);
                        census.count(segment.id, &block, epoch);
                        map.take_in(&block);
                    }
                    Piece::Flaw(bytes, risk) => {
                        census.note_flaw(segment.id, bytes.clone(), risk.saturating_mul(density));
                        segment.note_flaw(bytes);
                    }
                }
            }
            segment.walked = Some(walk.flaws);
            if segment.is_open_ended {
                census.note_flaw(segment.id, segment.len..segment.len + 1, inventory::LONGEST);
            }
            if mapped_below.is_some_and(|below| segment.id < below) {
                let whole: Option<&SegmentMap> = segment.flaws.is_empty().then_some(&map);
                segment.is_mapped =
                    derived::check_map(&files, segment.id, whole, &mut report).await?;
            }
        }
        census.close(files.runtime.now());
        census.report(&files, &inventory, &mut report);
        if let Some(checkpoint) = &inventory.checkpoint {
            derived::check_index(options, &files, checkpoint, &census, &mut report).await?;
        }
        Ok(Self { inventory, census, report })
    }
}
