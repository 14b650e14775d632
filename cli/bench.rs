//! `bench`: runs a workload of the load generator, and prints what it found.

mod bar;
mod inside;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use strandlog_loadgen::machine::Scratch;
use strandlog_loadgen::report::Report;
use strandlog_loadgen::{Launch, Options, Progress, Timed, Via, Workload};
use strandlog_model::{Durability, Error, ErrorKind, Result};

use self::inside::INSIDE;
use crate::args::Global;
use crate::exit::Stop;
use crate::notation::{duration, size};
use crate::output;
use crate::signal::Interrupts;

const WORKLOADS: &str = "\
Workloads that measure speed:
  append         10M pipelined appends
  latency        20,000 appends one at a time, or with --rate 10 s of them at that rate
  consume        a group acknowledges 5M records, until its acks are durable
  tail           10 s of 10,000 records a second, from their append to a follower or consumer
  replay         2M records of 1 KiB are read from a cold disk
  key-read       cold keys of 20 records are read from among 50M, and from among 5M
  cores          10M appends on two shards and on one, driven in this process
  import         a file is imported 20 times over, against parsing and encoding it alone
  append-http    10M appends through POST /v1/records, 1,000 to a request

Workloads with stuck keys, each run at a quarter, half and all of its size:
  blocked-key    10M records of one held key, then 100,000 healthy keys
  one-hole       one record is held while 10M others are acknowledged
  many-holes     every second of 4M keys is acknowledged, then the server is killed
  slow-consumer  8 consumers share 5M records, and one takes 10 s a record
  blocked-keys   2M keys are nacked for an hour with 4 records behind each; one is live
  poison         10M records of 100,000 keys, of which 1% always fail
  churn          1,000 joins and leaves with 100,000 keys out, among 1M records
  drain          1,000 interleaved keys of 10,000 records, released one at a time
  wide           10M keys under 10,000 live subscriptions

Workloads with a baseline of their own:
  append-upload  10M appends while a store takes the log, against those with no store
  append-store   100 lone appends at store durability, then 16 and 256 producers, against a put
  cold-scan      2M records of 1 KiB are read from the store, against downloading their objects
  cold-key       the requests for keys that lie in few or many chunks, with few or many records
  pinned         10M records of 1 KiB pass their retention, with one owed in each segment
  pinned-store   the same with a store
  append-expect  10M appends that each expect a version, against plain ones
  append-id      10M appends that each have an id, against plain ones
  wait-for       10,000 lone appends that each wait for a consumer's ack, against plain ones
  tenants        10,000 tenants are made, each with a token, a topic and a record
  neighbour      20 s of 1,000 appends a second beside a tenant that floods and replays, and alone
  append-tls     10M appends over TLS with a token, against plain ones
  append-lean    10M appends to a topic with no extension, against those to a build with none
  append-hook    10M appends through a WASM hook that accepts all, against plain ones
  append-schema  6M order events are appended under a JSON Schema, against its validator alone
  kafka-produce  librdkafka produces 10M records, against native appends; it needs kcat
  kafka-consume  librdkafka consumes 5M records in a group, against a native one; it needs kcat

A workload with a cluster of three nodes, which needs --etcd:
  failover       the wait for appends after a node is killed or frozen, with up to 10M records

Without --server it starts a server on one core, runs the load on another, and removes the
data afterwards. A lost, doubled or reordered record fails the run; a missed target does not.";

/// The flags of `bench`.
#[derive(Debug, clap::Args)]
#[command(after_help = WORKLOADS)]
pub struct Args {
    /// One of the workloads below
    workload: Workload,
    /// How many records to time, or to have in the largest backlog
    #[arg(long, value_name = "N")]
    records: Option<u64>,
    /// The size of each value [default: 100; 1KiB where a workload says so]
    #[arg(long, value_parser = size::parse)]
    size: Option<u64>,
    /// How many keys the records are drawn from [default: 100000]
    #[arg(long, value_name = "N")]
    keys: Option<u32>,
    /// For latency and tail: append this many records a second, without waiting for answers
    #[arg(long, value_name = "N")]
    rate: Option<u64>,
    /// The topic to append to
    #[arg(long, default_value = "bench")]
    topic: String,
    /// Create the topic with this durability: buffered or disk
    #[arg(long, value_name = "LEVEL")]
    durability: Option<Durability>,
    /// For tail: who receives the records, a follower or a consumer [default: follower]
    #[arg(long, value_name = "RECEIVER")]
    via: Option<Via>,
    /// For import, the file; for append-schema, one with the same columns as the default
    /// [default: generated order events]
    #[arg(long)]
    file: Option<PathBuf>,
    /// For import: each row's key below the topic [default: {direction}/{id}]
    #[arg(long, value_name = "TEMPLATE")]
    key: Option<String>,
    /// For a workload with a store: use a new folder of this one, and empty it afterwards
    /// [default: an S3 endpoint of its own on loopback, which takes 20 ms]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// For failover: an etcd, in which it takes a new prefix and leaves one key
    #[arg(long, value_name = "URL")]
    etcd: Option<String>,
    /// For failover: the lease of its nodes [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    lease: Option<Duration>,
    /// For append-lean: a binary that was built with --no-default-features
    #[arg(long, value_name = "FILE")]
    lean: Option<PathBuf>,
    /// Keep its own server's data under this directory [default: the temporary one; /dev/shm
    /// for cores]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Its own server's memory [default: the server's; 256MiB with stuck keys and append-id]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory: Option<u64>,
    /// How long its own server polls before it sleeps
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    spin: Option<Duration>,
}

/// Runs the workload on `server`, or else on a server of its own.
pub fn run(args: Args, global: &Global) -> Result<()> {
    let (server, json) = (global.server.clone(), global.json);
    let Args {
        workload,
        records,
        size,
        keys,
        rate,
        topic,
        durability,
        via,
        file,
        key,
        store,
        etcd,
        lease,
        lean,
        dir,
        memory,
        spin,
    } = args;
    if server.is_some() && dir.is_some() {
        return Err(Error::bad_input("--dir is for a server that bench starts; drop --server"));
    }
    let dir = if server.is_some() { PathBuf::new() } else { data_directory(workload, dir) };
    if cfg!(debug_assertions) {
        output::tell("warning", "this is a debug build; measure with --release");
    }
    let binary = std::env::current_exe().map_err(|error| Error::io("find this program", &error))?;
    let launch = Launch { binary, dir, memory, spin };
    let size = size.map_or(workload.value_bytes(), |size| size.try_into().unwrap_or(usize::MAX));
    let options = Options {
        records,
        size,
        keys,
        rate,
        topic,
        durability,
        via,
        file,
        key,
        store,
        etcd,
        lease,
        lean,
        server,
        client: global.client()?,
        launch,
        inside: INSIDE,
    };

    match report::print(&measure(workload, &options)?, json) {
        Ok(()) | Err(Stop::ClosedPipe) => Ok(()),
        Err(Stop::Failed(error)) => Err(error),
    }
}

/// Where the workload keeps its data, with a warning if that place would spoil its figures.
fn data_directory(workload: Workload, named: Option<PathBuf>) -> PathBuf {
    let wants_memory = workload == Workload::Timed(Timed::Cores);
    let dir = named
        .unwrap_or_else(|| if wants_memory { "/dev/shm".into() } else { std::env::temp_dir() });
    let fault = match (wants_memory, Scratch::is_in_memory(&dir)) {
        (false, true) => "is in memory; to measure a disk, name one in --dir",
        (true, false) => "is not in memory, so the shards share a disk",
        _ => return dir,
    };
    output::tell("warning", format!("{} {fault}", dir.display()));
    dir
}

fn measure(workload: Workload, options: &Options) -> Result<Report> {
    // One thread, so that the load and its connections stay on one core.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::io("start", &error))?.block_on(async {
        let (mut interrupts, progress) = (Interrupts::catch()?, Progress::default());
        tokio::select! {
            // Ctrl-C reaches the server too, and its going is not the cause to report.
            biased;
            () = interrupts.next() => Err(Error::new(ErrorKind::Failed, "interrupted")),
            report = strandlog_loadgen::run(workload, options, &progress) => report,
            never = bar::show(&progress) => match never {},
        }
    })
}
