//! What the systems beside Strandlog have in common: their job, and how they start.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use strandlog_loadgen::data::{Keys, Values, random_keys};
use strandlog_loadgen::machine::{Cores, Process};

use super::run::{Mode, Work};
use super::sample::Sample;

/// The name of the topic or stream.
pub const TOPIC: &str = "bench";
/// The records in one write or one pull.
pub const BATCH: u64 = 1000;
/// The batches that are under way at once, so that the server never waits for the client.
pub const BATCHES_IN_FLIGHT: u64 = 8;
/// How long a server may be silent before its run fails.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// The keys that records are drawn from.
const KEYS: u32 = 100_000;

/// Runs a job on a fresh server of a peer's binary.
pub type Measure = fn(&Path, Mode, &Job<'_>) -> Result<Sample>;

/// One run's work, and where it happens.
pub struct Job<'a> {
    /// What it is.
    pub work: Work,
    /// The records to time.
    pub records: u64,
    /// The bytes of each value.
    pub size: usize,
    /// The cores of server and load.
    pub cores: Cores,
    /// An empty directory for the server.
    pub dir: &'a Path,
}

/// Records like those that `strandlog bench` sends.
pub struct Records {
    draw: Box<dyn Iterator<Item = u32>>,
    keys: Keys,
    values: Values,
    made: u32,
}

impl Job<'_> {
    /// Its records, without end.
    pub fn records(&self) -> Records {
        let draw = Box::new(random_keys(KEYS));
        Records { draw, keys: Keys::of(TOPIC), values: Values::of(self.size), made: 0 }
    }

    /// Starts a server on its core, and waits until it listens. The command ends with the
    /// flag that takes its port.
    pub fn start(&self, command: &mut Command) -> Result<(Process, SocketAddr)> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        command.arg(address.port().to_string()).stdout(Stdio::null()).stderr(Stdio::null());
        let process = self.cores.on_server(|| Process::start(command))?;
        let start = Instant::now();
        while TcpStream::connect(address).is_err() {
            if start.elapsed() > PATIENCE {
                bail!("the server did not start; to see why, run {command:?}");
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok((process, address))
    }
}

impl Records {
    /// How many were drawn.
    pub fn drawn(&self) -> u64 {
        self.made.into()
    }

    /// The next record's key and value.
    pub fn draw(&mut self) -> (&str, &[u8]) {
        let key = self.draw.next().expect("the draw is endless");
        self.made = self.made.wrapping_add(1);
        (self.keys.name(key), self.values.value(key, self.made))
    }
}

/// What `binary` says of its version.
pub fn version(binary: &Path) -> Result<String> {
    let output = Command::new(binary).arg("--version").output();
    let output = output.with_context(|| format!("cannot run {}", binary.display()))?;
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text.split(" sha=").next().unwrap_or_default().trim().to_owned())
}
