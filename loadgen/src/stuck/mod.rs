//! The workloads with stuck keys. Each runs at n, 2n and 4n, on a fresh server each time.
//!
//! All of a workload's numbers scale with its backlog, so that a cost of keys × records shows
//! as quadratic too. Baselines are taken in the largest run only, in turns with what they
//! are held against, and are no part of its cost.

mod blocked_key;
mod blocked_keys;
mod churn;
mod drain;
mod live;
mod many_holes;
mod one_hole;
mod poison;
mod slow_consumer;
mod trial;
mod wide;

use std::time::Instant;

use strandlog_model::Result;

use crate::data::MAX_KEYS;
use crate::machine::Cores;
use crate::report::{Cost, Growth, Step};
use crate::server::Server;
use crate::{Launch, Options, Progress, Stuck};
use trial::Trial;

/// Sizes are rounded down to a multiple of this, so that each workload's shape divides evenly.
const GRAIN: u64 = 4000;
/// The smallest size: `drain` needs two records for each of its keys at a quarter of it.
pub const LEAST: u64 = 2 * GRAIN;
/// The largest size: `wide` has a key for each record.
pub const MOST: u64 = MAX_KEYS as u64;
const MEMORY_BYTES: u64 = 256 << 20;

pub async fn run(workload: Stuck, options: &Options, progress: &Progress) -> Result<Growth> {
    let largest = (options.records.unwrap_or(workload.full_size()) / GRAIN * GRAIN) as u32;
    let memory = options.launch.memory.or(Some(MEMORY_BYTES));
    let launch = Launch { memory, ..options.launch.clone() };
    let cores = Cores::pick()?;
    cores.pin_load()?;

    let (mut steps, mut also, mut held) = (Vec::new(), Vec::new(), Vec::new());
    for records in [largest / 4, largest / 2, largest] {
        let start = Instant::now();
        let server = Server::start(&launch, cores)?;
        let mut trial = Trial::new(server, records, records == largest, options, progress).await?;
        let cost = progress.watch(attempt(workload, &mut trial)).await;
        let server = cost.map_err(|error| {
            trial.server.explain(error).at(format!("{} with {records} records", workload.name()))
        })?;
        let seconds = start.elapsed().as_secs_f64();
        steps.push(Step { records: records.into(), seconds, server, filling: trial.filling });
        (also, held) = (trial.also, trial.held);
    }
    Ok(Growth::judge(workload.name(), steps, also, held))
}

async fn attempt(workload: Stuck, trial: &mut Trial<'_>) -> Result<Cost> {
    match workload {
        Stuck::BlockedKey => blocked_key::run(trial).await,
        Stuck::OneHole => one_hole::run(trial).await,
        Stuck::ManyHoles => many_holes::run(trial).await,
        Stuck::SlowConsumer => slow_consumer::run(trial).await,
        Stuck::BlockedKeys => blocked_keys::run(trial).await,
        Stuck::Poison => poison::run(trial).await,
        Stuck::Churn => churn::run(trial).await,
        Stuck::Drain => drain::run(trial).await,
        Stuck::Wide => wide::run(trial).await,
    }?;
    trial.cost().await
}
