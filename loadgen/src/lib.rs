//! Strandlog's benchmark workloads.
//!
//! They reach a server through its client alone, or through what their caller lends as [`Inside`].
//! They reach an object store as a server does.
//! They check all that they get back:
//! [`run`] fails on a record that is lost, doubled, reordered or changed. A target that
//! is missed is no failure, but a [`Verdict`](report::Verdict) in the report.

pub mod data;
mod failover;
mod feed;
mod group;
mod inside;
mod ledger;
pub mod machine;
mod options;
mod orders;
mod paired;
mod progress;
pub mod report;
mod server;
mod speed;
mod spent;
mod store;
mod stuck;
mod turns;
mod workload;

use strandlog_model::Result;

pub use inside::{Drive, Inside};
pub use options::Options;
pub use progress::Progress;
use report::Report;
pub use server::Launch;
pub use speed::warm_up_appends;
pub use workload::{Paired, Stuck, Timed, Via, Workload};

/// Runs `workload`. Dropping the future kills the servers that it started, and removes their files.
///
/// Run it on a runtime of one thread. If it starts a server, it pins that thread to another core.
pub async fn run(workload: Workload, options: &Options, progress: &Progress) -> Result<Report> {
    options.check(workload)?;
    Ok(match workload {
        Workload::Timed(timed) => Report::Speed(speed::run(timed, options, progress).await?.into()),
        Workload::Stuck(stuck) => {
            Report::Growth(stuck::run(stuck, options, progress).await?.into())
        }
        Workload::Paired(paired) => {
            Report::Contrast(paired::run(paired, options, progress).await?.into())
        }
        Workload::Failover => Report::Contrast(failover::run(options, progress).await?.into()),
    })
}
