//! A server that a workload starts for itself: one shard on one core, or a node of a cluster.
//! It is gone when it is dropped.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use strandlog_client::{Client, ClientBuilder};
use strandlog_model::{Error, ErrorKind, Result, Token};

use crate::machine::{Cores, Process, Scratch, Suspended};
use crate::report::Cost;
use crate::store::Site;

const DATA: &str = "data";
const LOG: &str = "server.log";
const CERTIFICATE: &str = "server.crt";
const KEY: &str = "server.key";
const LOG_LINES: usize = 5;
/// A server that has neither read nor written for this long has no compaction left.
const QUIET: Duration = Duration::from_millis(50);
/// One that never gets there is measured as it is.
const LONGEST_REST: Duration = Duration::from_secs(30);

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

impl Launch {
    /// The binary, with none of the settings that are meant for a real server.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"STRANDLOG_") {
                command.env_remove(name);
            }
        }
        command
    }
}

/// What a workload asks of its server, beyond what its user has.
#[derive(Clone, Default)]
pub struct Fittings {
    /// Its `--store`.
    pub store: Option<Site>,
    /// Its `--segment-size`.
    pub segment_bytes: Option<u64>,
    /// Its `--auth`.
    pub auth: bool,
    /// It takes only TLS, with a certificate that is made for it.
    pub tls: bool,
    /// The gateway that it serves too: `http` or `kafka`.
    pub gateway: Option<&'static str>,
    /// The cluster that it is a node of. It then runs on all cores.
    pub cluster: Option<Joining>,
}

/// The flags that make a server a node.
#[derive(Clone)]
pub struct Joining {
    pub etcd: String,
    pub lease: Duration,
    pub shards: u16,
}

pub struct Server {
    // Before `scratch`, so that the process is gone when its files are removed.
    process: Process,
    address: String,
    scratch: Scratch,
    launch: Launch,
    fittings: Fittings,
    cores: Cores,
}

impl Server {
    /// Starts one on an empty directory, and waits until it is ready.
    pub fn start(launch: &Launch, cores: Cores) -> Result<Self> {
        Self::start_with(launch, Fittings::default(), cores)
    }

    /// The same, with `fittings`.
    pub fn start_with(launch: &Launch, fittings: Fittings, cores: Cores) -> Result<Self> {
        let scratch = Scratch::inside(&launch.dir)?;
        if fittings.tls {
            make_certificate(scratch.path())?;
        }
        let (process, address) = spawn((launch, &fittings), cores, scratch.path(), &[])?;
        Ok(Self { process, address, scratch, launch: launch.clone(), fittings, cores })
    }

    /// Starts another like it, on an empty directory and with no fittings.
    pub fn twin(&self) -> Result<Self> {
        Self::start(&self.launch, self.cores)
    }

    /// The same, with its fittings too.
    pub fn fitted_twin(&self) -> Result<Self> {
        Self::start_with(&self.launch, self.fittings.clone(), self.cores)
    }

    /// Starts one of another `binary`, with no fittings.
    pub fn twin_of(&self, binary: &Path) -> Result<Self> {
        Self::start(&Launch { binary: binary.to_owned(), ..self.launch.clone() }, self.cores)
    }

    /// Kills it, and starts it again on the same data and another port.
    pub fn crash_and_restart(&mut self) -> Result<()> {
        self.process.kill();
        self.respawn(&[])
    }

    /// Stops it cleanly, so that its store has all its files.
    pub fn stop(&mut self) -> Result<()> {
        self.process.stop()
    }

    /// Kills it if it runs, removes its data, and starts it again from its store. Gives a client.
    pub async fn lose_disk_and_restore(&mut self) -> Result<Client> {
        self.lose_disk_and_restart(&["--restore"])?;
        self.connect().await
    }

    /// Kills it if it runs, removes its data, and starts it again on another port, with `flags`.
    pub fn lose_disk_and_restart(&mut self, flags: &[&str]) -> Result<()> {
        self.kill();
        fs::remove_dir_all(self.data()).map_err(|error| Error::io("remove the data", &error))?;
        self.respawn(flags)
    }

    /// Ends it as `kill -9` does.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    fn respawn(&mut self, flags: &[&str]) -> Result<()> {
        let settings = (&self.launch, &self.fittings);
        (self.process, self.address) = spawn(settings, self.cores, self.scratch.path(), flags)?;
        Ok(())
    }

    /// Lets it finish its upkeep, and restarts it cleanly, which empties its caches. Gives a client.
    pub async fn go_cold(&mut self) -> Result<Client> {
        rest(&self.connect().await?).await?;
        self.process.stop()?;
        self.respawn(&[])?;
        let client = self.connect().await?;
        rest(&client).await.map(|_| client)
    }

    /// Where it listens.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Where its gateway listens, as its log says.
    pub fn gateway_address(&self) -> Result<String> {
        let log = read(&self.scratch().join(LOG))?;
        let after = |scheme| Some(log.split_once(&format!("{scheme}://"))?.1);
        let address = self.fittings.gateway.and_then(after).and_then(|rest| {
            rest.split(|it: char| !matches!(it, '0'..='9' | '.' | ':')).next().map(str::to_owned)
        });
        address.ok_or_else(|| Error::new(ErrorKind::Failed, "the server's log names no gateway"))
    }

    /// Keeps it off its core until the guard is dropped.
    pub fn suspend(&self) -> Result<Suspended<'_>> {
        self.process.suspend()
    }

    /// Makes a new client of it, which is an admin.
    pub async fn connect(&self) -> Result<Client> {
        let token =
            self.fittings.auth.then(|| read(&self.data().join("admin.token"))).transpose()?;
        self.client(token.as_deref().map(Token::new).as_ref())?.connect(&self.address).await
    }

    /// What a client with `token` needs to reach it.
    pub fn client(&self, token: Option<&Token>) -> Result<ClientBuilder> {
        let client =
            token.into_iter().fold(Client::builder(), |it, token| it.token(token.reveal()));
        match self.fittings.tls {
            true => Ok(client.tls_ca(read(&self.scratch().join(CERTIFICATE))?)),
            false => Ok(client),
        }
    }

    /// Runs `strandlog import` of `files` under the template `key`, on the caller's core.
    pub async fn import(&self, key: &str, files: &[&Path]) -> Result<()> {
        let mut command = tokio::process::Command::from(self.launch.command());
        command.args(["import", "--server", &self.address, "--key", key, "--"]);
        command.args(files).stdin(Stdio::null()).kill_on_drop(true);
        let output = command.output().await.map_err(|error| Error::io("run import", &error))?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(Error::new(ErrorKind::Failed, format!("import failed: {}", said.trim())))
    }

    /// A directory on its disk that goes when it does.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Its data directory.
    pub fn data(&self) -> PathBuf {
        self.scratch.path().join(DATA)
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

/// Waits until the server of `client` has done the work that it put off. Gives its counters.
pub async fn rest(client: &Client) -> Result<Cost> {
    let (start, mut last) = (Instant::now(), Cost::of(&client.stats().await?)?);
    loop {
        tokio::time::sleep(QUIET).await;
        let now = Cost::of(&client.stats().await?)?;
        let quiet = (now.bytes_read, now.bytes_written) == (last.bytes_read, last.bytes_written);
        if quiet || start.elapsed() > LONGEST_REST {
            return Ok(now);
        }
        last = now;
    }
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path)
        .map_err(|error| Error::io(format_args!("read {}", path.display()), &error))
}

fn make_certificate(scratch: &Path) -> Result<()> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).map_err(|error| {
        Error::new(ErrorKind::Failed, format!("cannot make a certificate: {error}"))
    })?;
    fs::write(scratch.join(CERTIFICATE), made.cert.pem())
        .and_then(|()| fs::write(scratch.join(KEY), made.signing_key.serialize_pem()))
        .map_err(|error| Error::io("write a certificate", &error))
}

fn spawn(
    (launch, fittings): (&Launch, &Fittings),
    cores: Cores,
    scratch: &Path,
    flags: &[&str],
) -> Result<(Process, String)> {
    let mut command = launch.command();
    command.args(["serve", "--listen", "127.0.0.1:0"]).args(flags);
    command.arg("--data").arg(scratch.join(DATA));
    match &fittings.cluster {
        // A variable, since the URL may hold a password.
        Some(Joining { etcd, lease, shards }) => command
            .env("STRANDLOG_ETCD", etcd)
            .args([format!("--lease={}ns", lease.as_nanos()), format!("--shards={shards}")]),
        None => command.args(["--shards=1".into(), format!("--cores={}", cores.server)]),
    };
    command.args(launch.memory.map(|bytes| format!("--memory={bytes}")));
    command.args(launch.spin.map(|spin| format!("--spin={}ns", spin.as_nanos())));
    command.args(fittings.segment_bytes.map(|bytes| format!("--segment-size={bytes}")));
    command.args(fittings.auth.then_some("--auth"));
    command.args(fittings.gateway.map(|gateway| format!("--{gateway}=127.0.0.1:0")));
    if fittings.tls {
        command.arg("--tls-cert").arg(scratch.join(CERTIFICATE));
        command.arg("--tls-key").arg(scratch.join(KEY));
    }
    if let Some(site) = &fittings.store {
        site.give_to(&mut command);
    }
    let log = File::create(scratch.join(LOG));
    command.stderr(log.map_err(|error| Error::io("create the server's log", &error))?);
    let mut start = || Process::start_listening(&mut command);
    let started = if fittings.cluster.is_some() { start() } else { cores.on_server(start) };
    started.map_err(|error| with_log(&error, scratch))
}

fn with_log(error: &Error, scratch: &Path) -> Error {
    let log = fs::read_to_string(scratch.join(LOG)).unwrap_or_default();
    let lines: Vec<&str> = log.lines().collect();
    match &lines[lines.len().saturating_sub(LOG_LINES)..] {
        [] => error.clone(),
        tail => Error::new(error.kind(), format!("{error}; its log ends: {}", tail.join(" | "))),
    }
}
