//! Checking the directory of a cluster's node: every checksum, and nothing else.
//!
//! Its shards may have gone on elsewhere since, so their files need not fit the store's.
//! Nothing here writes to the store.

use std::rc::Rc;

use futures_lite::future::block_on;
use strandlog_engine::verify::{self, Finding, Remedy, Report};
use strandlog_model::{Result, ShardId};

use super::locked::damaged_objects;
use super::{Inspection, Plan, read};
use crate::store::{ENROLMENT, Enrolment};

const WHY: &str = "it belongs to a node of a cluster, whose shards may have moved on since; \
    a server that has restored the cluster's store can be checked in full";

impl Inspection {
    /// As [`Inspection::verify`], for such a directory.
    pub(super) fn verify_enrolled(&mut self, progress: &Rc<dyn Fn(u64)>) -> Result<Report> {
        let (mut plan, mut report) = (Plan::default(), Report::default());
        let path = self.directory.file(ENROLMENT);
        let flaw = read(&path, Enrolment::decode)?.err();
        for shard in self.directory.local_shards() {
            let (_, disk, runtime) = self.host(&plan, ShardId(shard), progress);
            let found = block_on(verify::checksums(disk, runtime))?;
            // Without the enrolment, nothing says whose shards they are.
            if flaw.is_some() || !found.findings.is_empty() {
                plan.dispensable.push(self.directory.shard(shard));
            }
            report.add(found);
        }
        if let Some(flaw) = flaw {
            report.findings.push(Finding { remedy: Remedy::Unknown, ..flaw });
            plan.dispensable.push(path);
        }
        if let Some(url) = &self.store {
            report.findings.extend(damaged_objects(url, Remedy::Restore)?);
        }
        self.conclude(plan, Report { locked: Some(WHY.to_owned()), ..report })
    }
}
