//! Checking a directory whose key or codec is not at hand: every checksum, and nothing else.

use std::rc::Rc;

use futures_lite::future::block_on;
use strandlog_engine::verify::{self, Finding, Remedy, Report};
use strandlog_model::{Error, Result, ShardId};
use strandlog_tier::{Bucket, Store};

use super::{Inspection, Plan, read};
use crate::directory::{IDENTITY, Identity};
use crate::store::{TIE, Tie};
use crate::{catalog, twin};

impl Inspection {
    /// As [`Inspection::verify`], for a directory that cannot be read because of `why`.
    pub(super) fn verify_locked(&self, why: &Error, progress: &Rc<dyn Fn(u64)>) -> Result<Report> {
        let (mut plan, mut report) = (Plan::default(), Report::default());
        let path = self.directory.file(IDENTITY);
        let identity =
            plan.choose(path, Identity::decode, [|_, _| false, Identity::ne], &mut report)?;
        plan.shards = identity.map_or_else(|| self.directory.present_shards(), |it| it.shards);
        let (path, check) =
            (self.directory.file(catalog::NAME), |it: &[u8]| catalog::blocks(it).map(drop));
        for path in [&path, &twin::path_of(&path)] {
            let found = read(path, check)?.err();
            report.findings.extend(found.map(|it| Finding { remedy: Remedy::Unknown, ..it }));
        }
        for shard in (0..plan.shards).map(ShardId) {
            let (_, disk, runtime) = self.host(&plan, shard, progress);
            report.add(block_on(verify::checksums(disk, runtime))?);
        }
        let tie = self.directory.file(TIE);
        if (tie.exists() || twin::path_of(&tie).exists())
            && let Some(tie) = plan.choose(tie, Tie::decode, [|_, _| false; 2], &mut report)?
        {
            let url = self.store.as_deref().unwrap_or(&tie.url);
            report.findings.extend(damaged_objects(url, Remedy::Unknown)?);
        }
        Ok(Report { locked: Some(why.to_string()), ..report })
    }
}

/// The objects of the store at `url` that fail their checksums.
pub(super) fn damaged_objects(url: &str, remedy: Remedy) -> Result<Vec<Finding>> {
    let bucket = Bucket::open(url)?;
    let finding = |(name, error): (String, Error)| {
        Finding::new(bucket.describe(&name), format!("is damaged: {error}"), remedy)
    };
    Ok(block_on(bucket.damaged_objects())?.into_iter().map(finding).collect())
}
