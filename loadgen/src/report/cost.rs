//! What a stretch of work cost the server, by its own counters.

use serde::{Deserialize, Serialize};
use strandlog_model::report::Stats;
use strandlog_model::{Error, ErrorKind, Result};

/// The server's counters, or their rise over a stretch of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    /// The CPU time of its process.
    pub cpu_nanos: u64,
    /// The bytes of every block that it asked for, cached or not.
    pub bytes_read: u64,
    /// The bytes that it wrote.
    pub bytes_written: u64,
    /// The part of those that is its log, without padding.
    pub bytes_logged: u64,
    /// The reads that reached the disk.
    pub device_reads: u64,
    /// Their bytes.
    #[serde(default)]
    pub device_bytes_read: u64,
    /// The writes that reached the disk.
    pub device_writes: u64,
    /// The records that its readers and groups looked at.
    pub records_examined: u64,
    /// The searches of its key index.
    pub index_lookups: u64,
    /// The most memory that it has had resident since it started.
    pub peak_resident_bytes: u64,
}

/// The figure called `name`. One that is missing must not read as zero, which would meet every target.
pub(crate) fn figure(stats: &Stats, name: &str) -> Result<u64> {
    stats.get(name).ok_or_else(|| {
        Error::new(ErrorKind::Unsupported, format!("the server does not report {name}"))
    })
}

impl Cost {
    /// All that a server has done since it started.
    pub(crate) fn of(stats: &Stats) -> Result<Self> {
        let get = |name| figure(stats, name);
        Ok(Self {
            cpu_nanos: get("cpu_nanos")?,
            bytes_read: get("bytes_read")?,
            bytes_written: get("bytes_written")?,
            bytes_logged: get("bytes_logged")?,
            device_reads: get("device_reads")?,
            device_bytes_read: get("device_bytes_read")?,
            device_writes: get("device_writes")?,
            records_examined: get("records_examined")?,
            index_lookups: get("index_lookups")?,
            peak_resident_bytes: get("peak_resident_bytes")?,
        })
    }

    /// The part of this that came after `earlier`.
    pub(crate) fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    /// This and `other` together.
    pub(crate) fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    fn combine(self, other: Self, counter: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_nanos: counter(self.cpu_nanos, other.cpu_nanos),
            bytes_read: counter(self.bytes_read, other.bytes_read),
            bytes_written: counter(self.bytes_written, other.bytes_written),
            bytes_logged: counter(self.bytes_logged, other.bytes_logged),
            device_reads: counter(self.device_reads, other.device_reads),
            device_bytes_read: counter(self.device_bytes_read, other.device_bytes_read),
            device_writes: counter(self.device_writes, other.device_writes),
            records_examined: counter(self.records_examined, other.records_examined),
            index_lookups: counter(self.index_lookups, other.index_lookups),
            peak_resident_bytes: self.peak_resident_bytes.max(other.peak_resident_bytes),
        }
    }
}
