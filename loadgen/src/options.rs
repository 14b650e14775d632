//! What may be varied about a workload.

use std::path::PathBuf;
use std::time::Duration;

use strandlog_client::ClientBuilder;
use strandlog_model::{Durability, Error, Result, check_name, limits};

use crate::data::MAX_KEYS;
use crate::{Inside, Launch, Paired, Timed, Via, Workload, failover, stuck};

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
    /// The appends that are due each second, whether or not answers have come.
    pub rate: Option<u64>,
    /// The topic of all keys.
    pub topic: String,
    /// That topic's durability.
    pub durability: Option<Durability>,
    /// For `tail`, who receives the records.
    pub via: Option<Via>,
    /// For `import` and `append-schema`, the file.
    pub file: Option<PathBuf>,
    /// The template of that file's keys, below the topic.
    pub key: Option<String>,
    /// For a workload with an object store, the URL of one to use in place of its own.
    pub store: Option<String>,
    /// For `failover`, the URL of an etcd.
    pub etcd: Option<String>,
    /// For `failover`, the lease of its nodes.
    pub lease: Option<Duration>,
    /// For `append-lean`, a build with no extensions.
    pub lean: Option<PathBuf>,
    /// The address of a running server to use.
    pub server: Option<String>,
    /// The token and the trust for that server.
    pub client: ClientBuilder,
    /// How to start one otherwise.
    pub launch: Launch,
    /// The parts of the program that `import`, `cores` and `append-schema` call.
    pub inside: Inside,
}

impl Options {
    pub(crate) fn check(&self, workload: Workload) -> Result<()> {
        let refuse = |reason: &str| Err(Error::bad_input(reason));
        check_name("topic", &self.topic)?;
        within("size", Some(self.size as u64), 0, limits::VALUE_BYTES as u64)?;
        within("keys", self.keys.map(u64::from), 1, MAX_KEYS.into())?;
        within("rate", self.rate, 1, MAX_RECORDS / 10)?;
        self.check_that_flags_apply(workload)?;
        let shapes_server = self.launch.memory.is_some() || self.launch.spin.is_some();
        match workload {
            _ if self.server.is_some() && !is_among(workload, &ON_ANY_SERVER) => refuse(
                "this workload starts servers of its own; drop --server and unset STRANDLOG_SERVER",
            ),
            _ if self.server.is_some() && shapes_server => {
                refuse("--memory and --spin are for a server that bench starts; drop --server")
            }
            Workload::Timed(Timed::Import) => self.check_import(),
            Workload::Timed(Timed::Cores) if self.launch.spin.is_some() => {
                refuse("the shards of this workload never wait for a request; drop --spin")
            }
            Workload::Timed(_) => within("records", self.records, 1, MAX_RECORDS),
            Workload::Paired(paired) if self.keys.is_some() && !paired.draws_keys() => {
                refuse("this workload has keys of its own; drop --keys")
            }
            Workload::Paired(Paired::AppendSchema) if self.size != workload.value_bytes() => {
                refuse("the rows give the values; drop --size")
            }
            Workload::Paired(Paired::AppendLean) if self.lean.is_none() => {
                refuse("name a binary that was built with --no-default-features in --lean")
            }
            Workload::Paired(paired) => {
                within("records", self.records, paired.least_size(), MAX_RECORDS)
            }
            Workload::Stuck(_) if self.keys.is_some() => {
                refuse("this workload's keys follow from its size; set --records, not --keys")
            }
            Workload::Stuck(_) => within("records", self.records, stuck::LEAST, stuck::MOST),
            Workload::Failover => self.check_failover(),
        }
    }

    fn check_that_flags_apply(&self, workload: Workload) -> Result<()> {
        let timed = |some: &[Timed]| some.iter().copied().map(Workload::Timed).collect();
        let with_store =
            Paired::ALL.into_iter().filter(|taker| taker.has_store()).map(Workload::Paired);
        let with_file = [Workload::Timed(Timed::Import), Workload::Paired(Paired::AppendSchema)];
        let flags: [(&str, bool, Vec<Workload>); 9] = [
            ("rate", self.rate.is_some(), timed(&[Timed::Latency, Timed::Tail])),
            ("durability", self.durability.is_some(), timed(&ON_ANY_SERVER)),
            ("via", self.via.is_some(), timed(&[Timed::Tail])),
            ("file", self.file.is_some(), with_file.into()),
            ("key", self.key.is_some(), timed(&[Timed::Import])),
            ("store", self.store.is_some(), with_store.chain([Workload::Failover]).collect()),
            ("etcd", self.etcd.is_some(), vec![Workload::Failover]),
            ("lease", self.lease.is_some(), vec![Workload::Failover]),
            ("lean", self.lean.is_some(), vec![Workload::Paired(Paired::AppendLean)]),
        ];
        for (flag, is_given, takers) in flags {
            if is_given && !takers.contains(&workload) {
                let names: Vec<&str> = takers.into_iter().map(Workload::name).collect();
                let message = format!("--{flag} applies to {} only", names.join(", "));
                return Err(Error::bad_input(message));
            }
        }
        Ok(())
    }

    fn check_failover(&self) -> Result<()> {
        if self.etcd.is_none() {
            return Err(Error::bad_input("this workload starts a cluster; name an etcd in --etcd"));
        }
        if self.lease > Some(failover::LONGEST_LEASE) {
            let most = failover::LONGEST_LEASE.as_secs();
            return Err(Error::bad_input(format!("--lease is at most {most}s in this workload")));
        }
        within("keys", self.keys.map(u64::from), failover::PROBES.into(), MAX_KEYS.into())?;
        within("records", self.records, failover::LEAST, MAX_RECORDS)
    }

    fn check_import(&self) -> Result<()> {
        if self.keys.is_some() || self.size != Workload::Timed(Timed::Import).value_bytes() {
            return Err(Error::bad_input("the rows give keys and values; drop --keys and --size"));
        }
        if self.file.is_some() && self.records.is_some() {
            return Err(Error::bad_input("--records is for generated rows; drop it or --file"));
        }
        within("records", self.records, 1, MAX_RECORDS)
    }
}

/// The workloads that need nothing of a server but its address.
const ON_ANY_SERVER: [Timed; 4] = [Timed::Append, Timed::Latency, Timed::Consume, Timed::Tail];

fn is_among(workload: Workload, some: &[Timed]) -> bool {
    matches!(workload, Workload::Timed(timed) if some.contains(&timed))
}

fn within(flag: &str, number: Option<u64>, least: u64, most: u64) -> Result<()> {
    match number {
        Some(number) if !(least..=most).contains(&number) => Err(Error::bad_input(format!(
            "--{flag} is {number}; it must be from {least} to {most}"
        ))),
        _ => Ok(()),
    }
}
