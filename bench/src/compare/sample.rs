//! One run of one system, in terms that all systems share.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use strandlog_loadgen::machine::{Process, own_cpu_time};
use strandlog_loadgen::report::{Latencies, Percentiles, Speed, Verdict};
use strandlog_loadgen::warm_up_appends;

use super::peer::Job;
use crate::markdown::figure;

/// What one run measured.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    /// The records that were timed.
    pub records: u64,
    /// The throughput.
    pub records_per_second: f64,
    /// The same in bytes, of which only values count.
    pub bytes_per_second: f64,
    /// The latencies, if the run took them.
    pub latency: Option<Percentiles>,
    /// The share of its core that the server used. Near 1, the client was not the limit.
    pub server_busy: f64,
    /// The share of its core that the load used.
    pub load_busy: f64,
    /// The cores' worth of time that a virtual machine's host withheld, from start to end.
    #[serde(default)]
    pub stolen: f64,
    /// The targets that the run judged by itself.
    pub also: Vec<Verdict>,
    /// A peer's own account of its version.
    pub version: Option<String>,
}

/// One figure of a sample.
#[derive(Clone, Copy)]
pub enum Metric {
    Speed,
    Bytes,
    ServerBusy,
    LoadBusy,
    Stolen,
    P50,
    P90,
    P99,
    P999,
}

impl Metric {
    /// The figure in [`Metric::unit`], if `sample` has it.
    pub fn of(self, sample: &Sample) -> Option<f64> {
        Some(match self {
            Self::Speed => sample.records_per_second,
            Self::Bytes => sample.bytes_per_second / 1e6,
            Self::ServerBusy => sample.server_busy,
            Self::LoadBusy => sample.load_busy,
            Self::Stolen => sample.stolen,
            Self::P50 => sample.latency?.p50_micros,
            Self::P90 => sample.latency?.p90_micros,
            Self::P99 => sample.latency?.p99_micros,
            Self::P999 => sample.latency?.p999_micros,
        })
    }

    /// What it is counted in.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Speed => "records/s",
            Self::Bytes => "MB/s",
            Self::ServerBusy | Self::LoadBusy | Self::Stolen => "cores",
            Self::P50 | Self::P90 | Self::P99 | Self::P999 => "µs",
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::P50 => "p50",
            Self::P90 => "p90",
            Self::P99 => "p99",
            Self::P999 => "p99.9",
            other => other.unit(),
        })
    }
}

impl Sample {
    /// From a report of `strandlog bench`.
    pub fn of(speed: Speed) -> Self {
        Self {
            records: speed.records,
            records_per_second: speed.records_per_second,
            bytes_per_second: speed.value_bytes_per_second,
            latency: Some(speed.latency),
            server_busy: speed.server.cpu_nanos as f64 / 1e9 / speed.seconds,
            load_busy: speed.load_cpu_nanos as f64 / 1e9 / speed.seconds,
            also: speed.also,
            ..Self::default()
        }
    }

    /// Times `work`, which moves the records of `job` through `server`.
    pub fn of_bulk(
        server: &Process,
        job: &Job<'_>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let (server_before, load_before) = (server.cpu_time()?, own_cpu_time());
        let start = Instant::now();
        work()?;
        let elapsed = start.elapsed();
        let share = |cpu: Duration| cpu.div_duration_f64(elapsed);
        let records_per_second = job.records as f64 / elapsed.as_secs_f64();
        Ok(Self {
            records: job.records,
            records_per_second,
            bytes_per_second: records_per_second * job.size as f64,
            server_busy: share(server.cpu_time()? - server_before),
            load_busy: share(own_cpu_time() - load_before),
            ..Self::default()
        })
    }

    /// Times a call of `append` for each record of `job`, after the warm-up that Strandlog gets.
    pub fn of_lone(
        server: &Process,
        job: &Job<'_>,
        mut append: impl FnMut() -> Result<()>,
    ) -> Result<Self> {
        (0..warm_up_appends(job.records)).try_for_each(|_| append())?;
        let mut latencies = Latencies::default();
        let sample = Self::of_bulk(server, job, || {
            for _ in 0..job.records {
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
        if self.records == 0 {
            return write!(f, "{} MB/s", figure(self.bytes_per_second / 1e6));
        }
        write!(f, "{} records/s", figure(self.records_per_second))?;
        self.latency.map_or(Ok(()), |latency| write!(f, ", p50 {} µs", figure(latency.p50_micros)))
    }
}
