//! One run of one system, in terms that all systems share.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use strandlog_loadgen::machine::{Process, own_cpu_time};
use strandlog_loadgen::report::{Latencies, Percentiles, Speed};
use strandlog_loadgen::warm_up_appends;

use crate::markdown::figure;

/// What one run measured.
#[derive(Serialize)]
pub struct Sample {
    /// The records that were timed.
    pub records: u64,
    /// The throughput.
    pub records_per_second: f64,
    /// The latencies, if the run took them.
    pub latency: Option<Percentiles>,
    /// The share of its core that the server used. Near 1, the client was not the limit.
    pub server_busy: f64,
    /// The share of its core that the load used.
    pub load_busy: f64,
}

impl Sample {
    /// From a report of `strandlog bench`.
    pub fn of(speed: &Speed) -> Self {
        Self {
            records: speed.records,
            records_per_second: speed.records_per_second,
            latency: Some(speed.latency),
            server_busy: speed.server.cpu_nanos as f64 / 1e9 / speed.seconds,
            load_busy: speed.load_cpu_nanos as f64 / 1e9 / speed.seconds,
        }
    }

    /// Times `work`, which moves `records` records through `server`.
    pub fn of_bulk(
        server: &Process,
        records: u64,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let (server_before, load_before) = (server.cpu_time()?, own_cpu_time());
        let start = Instant::now();
        work()?;
        let elapsed = start.elapsed();
        let share = |cpu: Duration| cpu.div_duration_f64(elapsed);
        Ok(Self {
            records,
            records_per_second: records as f64 / elapsed.as_secs_f64(),
            latency: None,
            server_busy: share(server.cpu_time()? - server_before),
            load_busy: share(own_cpu_time() - load_before),
        })
    }

    /// Times `records` calls of `append` one by one, after the warm-up that Strandlog gets.
    pub fn of_lone(
        server: &Process,
        records: u64,
        mut append: impl FnMut() -> Result<()>,
    ) -> Result<Self> {
        (0..warm_up_appends(records)).try_for_each(|_| append())?;
        let mut latencies = Latencies::default();
        let sample = Self::of_bulk(server, records, || {
            for _ in 0..records {
                let start = Instant::now();
                append()?;
                latencies.record(start.elapsed());
            }
            Ok(())
        })?;
        Ok(Self { latency: Some(latencies.percentiles()), ..sample })
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records/s", figure(self.records_per_second))?;
        self.latency.map_or(Ok(()), |latency| write!(f, ", p50 {} µs", figure(latency.p50_micros)))
    }
}
