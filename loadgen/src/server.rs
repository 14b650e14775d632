//! A server that a workload starts for itself: one shard on one core, gone when it is dropped.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use strandlog_client::Client;
use strandlog_model::{Error, Result};

use crate::machine::{Cores, Process, Scratch, Suspended};

const LOG: &str = "server.log";
const LOG_LINES: usize = 5;

/// How a server is started.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The `strandlog` binary.
    pub binary: PathBuf,
    /// The directory under which its data is kept while it runs.
    pub dir: PathBuf,
    /// Its `--memory`, in bytes.
    pub memory: Option<u64>,
    /// Its `--spin`.
    pub spin: Option<Duration>,
}

pub struct Server {
    // Before `scratch`, so that the process is gone when its files are removed.
    process: Process,
    address: String,
    scratch: Scratch,
    launch: Launch,
    cores: Cores,
}

impl Server {
    /// Starts one on an empty directory, and waits until it is ready.
    pub fn start(launch: &Launch, cores: Cores) -> Result<Self> {
        let scratch = Scratch::inside(&launch.dir)?;
        let (process, address) = spawn(launch, cores, scratch.path())?;
        Ok(Self { process, address, scratch, launch: launch.clone(), cores })
    }

    /// Starts another like it, on an empty directory.
    pub fn twin(&self) -> Result<Self> {
        Self::start(&self.launch, self.cores)
    }

    /// Kills it, and starts it again on the same data and another port.
    pub fn crash_and_restart(&mut self) -> Result<()> {
        self.process.kill();
        (self.process, self.address) = spawn(&self.launch, self.cores, self.scratch.path())?;
        Ok(())
    }

    /// Keeps it off its core until the guard is dropped.
    pub fn suspend(&self) -> Result<Suspended<'_>> {
        self.process.suspend()
    }

    /// Makes a new client of it.
    pub async fn connect(&self) -> Result<Client> {
        Client::connect(&self.address).await
    }

    /// A directory on its disk that goes when it does.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Adds to `error` that the server has died, if it has, since its log is about to be removed.
    pub fn explain(&mut self, error: Error) -> Error {
        match self.process.ended() {
            Some(status) => {
                with_log(&error.at(format!("the server ended ({status})")), self.scratch())
            }
            None => error,
        }
    }
}

fn spawn(launch: &Launch, cores: Cores, scratch: &Path) -> Result<(Process, String)> {
    let mut command = Command::new(&launch.binary);
    // Settings that are meant for a real server must not reach one that is thrown away.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"STRANDLOG_") {
            command.env_remove(name);
        }
    }
    command.args(["serve", "--listen", "127.0.0.1:0", "--shards", "1"]);
    command.arg(format!("--cores={}", cores.server)).arg("--data").arg(scratch.join("data"));
    command.args(launch.memory.map(|bytes| format!("--memory={bytes}")));
    command.args(launch.spin.map(|spin| format!("--spin={}ns", spin.as_nanos())));
    let log = File::create(scratch.join(LOG));
    command.stderr(log.map_err(|error| Error::io("create the server's log", &error))?);
    cores.on_server(|| Process::start_listening(&mut command)).map_err(|e| with_log(&e, scratch))
}

fn with_log(error: &Error, scratch: &Path) -> Error {
    let log = fs::read_to_string(scratch.join(LOG)).unwrap_or_default();
    let lines: Vec<&str> = log.lines().collect();
    match &lines[lines.len().saturating_sub(LOG_LINES)..] {
        [] => error.clone(),
        tail => Error::new(error.kind(), format!("{error}; its log ends: {}", tail.join(" | "))),
    }
}
