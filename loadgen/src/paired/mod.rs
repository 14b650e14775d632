//! The workloads of the object tier, a system of record, tenants, extensions and Kafka. Each has
//! its own baseline.
//!
//! All of a server's threads are on its core, also those that compress and upload. So is the
//! client that takes a baseline from the store. The store itself is on the load's core.

mod cold_key;
mod cold_scan;
mod guarded;
mod hook;
mod kafka;
mod kcat;
mod lean;
mod neighbour;
mod pinned;
mod plain;
mod run;
mod schema;
mod stored;
mod tenants;
mod tls;
mod upload;
mod wait_for;

use std::time::Instant;

use strandlog_model::Result;

use crate::feed::Guard;
use crate::report::Contrast;
use crate::{Options, Paired, Progress};
use run::Run;

pub async fn run(workload: Paired, options: &Options, progress: &Progress) -> Result<Contrast> {
    let start = Instant::now();
    let mut run = Run::start(workload, options, progress).await?;
    let outcome = progress.watch(attempt(workload, &mut run)).await;
    outcome.map_err(|error| run.server.explain(error))?;
    Ok(Contrast {
        workload: workload.name().into(),
        records: run.records,
        size: run.size,
        seconds: start.elapsed().as_secs_f64(),
        sides: run.sides,
        verdicts: run.verdicts,
        held: run.held,
    })
}

async fn attempt(workload: Paired, run: &mut Run<'_>) -> Result<()> {
    match workload {
        Paired::AppendUpload => upload::run(run).await,
        Paired::AppendStore => stored::run(run).await,
        Paired::ColdScan => cold_scan::run(run).await,
        Paired::ColdKey => cold_key::run(run).await,
        Paired::Pinned | Paired::PinnedStore => pinned::run(run).await,
        Paired::AppendExpect => guarded::run(run, Guard::Version).await,
        Paired::AppendId => guarded::run(run, Guard::Id).await,
        Paired::WaitFor => wait_for::run(run).await,
        Paired::Tenants => tenants::run(run).await,
        Paired::Neighbour => neighbour::run(run).await,
        Paired::AppendTls => tls::run(run).await,
        Paired::AppendLean => lean::run(run).await,
        Paired::AppendHook => hook::run(run).await,
        Paired::AppendSchema => schema::run(run).await,
        Paired::KafkaProduce => kafka::produce(run).await,
        Paired::KafkaConsume => kafka::consume(run).await,
    }
}
