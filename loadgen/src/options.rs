//! What may be varied about a workload.

use strandlog_model::{Error, Result, check_name, limits};

use crate::data::MAX_KEYS;
use crate::{Launch, Timed, Workload, stuck};

/// A ledger counts a key's versions in 32 bits.
const MAX_RECORDS: u64 = 2_000_000_000;

/// The flags of `strandlog bench`. `None` stands for the workload's own default.
#[derive(Clone, Debug)]
pub struct Options {
    /// The records to time, or those of the largest backlog.
    pub records: Option<u64>,
    /// The bytes of each value.
    pub size: usize,
    /// The keys that records are drawn from.
    pub keys: Option<u32>,
    /// For `latency`, the appends that are due each second, whether or not answers have come.
    pub rate: Option<u64>,
    /// The topic of all keys.
    pub topic: String,
    /// The address of a running server to use.
    pub server: Option<String>,
    /// How to start one otherwise.
    pub launch: Launch,
}

impl Options {
    pub(crate) fn check(&self, workload: Workload) -> Result<()> {
        let refuse = |reason: &str| Err(Error::bad_input(reason));
        check_name("topic", &self.topic)?;
        within("size", Some(self.size as u64), 0, limits::VALUE_BYTES as u64)?;
        within("keys", self.keys.map(u64::from), 1, MAX_KEYS.into())?;
        within("rate", self.rate, 1, MAX_RECORDS / 10)?;
        if self.rate.is_some() && workload != Workload::Timed(Timed::Latency) {
            return refuse("--rate applies to the workload latency only");
        }
        let shapes_server = self.launch.memory.is_some() || self.launch.spin.is_some();
        match workload {
            Workload::Timed(_) if self.server.is_some() && shapes_server => {
                refuse("--memory and --spin are for a server that bench starts; drop --server")
            }
            Workload::Timed(_) => within("records", self.records, 1, MAX_RECORDS),
            Workload::Stuck(_) if self.server.is_some() => refuse(
                "this workload starts a fresh server for each size; \
                 drop --server and unset STRANDLOG_SERVER",
            ),
            Workload::Stuck(_) if self.keys.is_some() => {
                refuse("this workload's keys follow from its size; set --records, not --keys")
            }
            Workload::Stuck(_) => within("records", self.records, stuck::LEAST, stuck::MOST),
        }
    }
}

fn within(flag: &str, number: Option<u64>, least: u64, most: u64) -> Result<()> {
    match number {
        Some(number) if !(least..=most).contains(&number) => Err(Error::bad_input(format!(
            "--{flag} is {number}; it must be from {least} to {most}"
        ))),
        _ => Ok(()),
    }
}
