//! A server on a loopback port and a data directory of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Finished, Port, Running, command, run};

/// `strandlog serve`. Dropping it kills the process and removes its files.
pub struct Server {
    // Before `scratch`, so that the process is gone when its files are removed.
    process: Option<Running>,
    address: String,
    /// Its own, and those of its gateways.
    ports: Vec<Port>,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
    open_files: Option<u32>,
    former_logs: String,
    scratch: TempDir,
}

impl Server {
    /// Starts a server with two shards, and waits until it is ready.
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Like [`Server::start`], with more flags for `serve`. They may include `--shards`.
    #[track_caller]
    pub fn start_with(flags: &[&str]) -> Self {
        // Under the target directory, since /tmp is often memory and has no direct I/O.
        Self::start_in(Path::new(env!("CARGO_TARGET_TMPDIR")), flags)
    }

    /// Like [`Server::start_with`], with its files under `parent`.
    #[track_caller]
    pub fn start_in(parent: &Path, flags: &[&str]) -> Self {
        let mut server = Self::prepare(parent, flags);
        server.restart();
        server
    }

    /// A server that has not been started, and whose data directory does not exist.
    pub fn prepare(parent: &Path, flags: &[&str]) -> Self {
        let scratch = tempfile::tempdir_in(parent).unwrap();
        let shards = if flags.contains(&"--shards") { &[][..] } else { &["--shards", "2"] };
        let flags = shards.iter().chain(flags).map(|&flag| flag.to_owned()).collect();
        let (process, variables, open_files, former_logs) = Default::default();
        let port = Port::reserve();
        let (address, ports) = (port.address().to_owned(), vec![port]);
        Self { process, address, ports, flags, variables, open_files, former_logs, scratch }
    }

    /// Another address to listen on, which stays its own across restarts.
    pub fn reserve_port(&mut self) -> String {
        self.ports.push_mut(Port::reserve()).address().to_owned()
    }

    /// Its flags for `serve`, which may be changed for the next start.
    pub fn flags(&mut self) -> &mut Vec<String> {
        &mut self.flags
    }

    /// Sets a variable of its environment, from the next start on.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.variables.push((name.to_owned(), value.to_owned()));
    }

    /// Limits its open files, from the next start on.
    pub fn limit_open_files(&mut self, limit: u32) {
        self.open_files = Some(limit);
    }

    /// Starts it again on the same port and data, after stopping it if it runs.
    #[track_caller]
    pub fn restart(&mut self) {
        self.launch();
        self.wait_until_ready();
    }

    /// Waits for the ready line that follows [`Server::launch`].
    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        let line = self.process.as_mut().expect("the server runs").line();
        let address = line.strip_prefix("strandlog ready on ");
        self.address = address.unwrap_or_else(|| panic!("{line:?} is no ready line")).to_owned();
    }

    /// Like [`Server::restart`], but does not wait until it is ready.
    #[track_caller]
    pub fn launch(&mut self) -> &mut Running {
        if self.is_running() {
            self.stop();
        }
        let mut serve = command(&["serve", "--listen", &self.address]);
        serve.arg("--data").arg(self.data()).args(&self.flags);
        if let Some(limit) = self.open_files {
            let mut limited = Command::new("sh");
            limited.args(["-c", &format!("ulimit -n {limit} && exec \"$@\""), "sh"]);
            limited.arg(serve.get_program()).args(serve.get_args());
            serve.get_envs().for_each(|(name, _)| _ = limited.env_remove(name));
            serve = limited;
        }
        serve.envs(self.variables.iter().cloned());
        self.process.insert(Running::start(serve))
    }

    /// Ends it with `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) {
        let ended = self.end(Signal::KILL);
        assert_eq!(ended.code, None, "it had already ended: {}", ended.stderr);
    }

    /// Ends it with SIGTERM, checks that it exits with 0, and gives its log.
    #[track_caller]
    pub fn stop(&mut self) -> String {
        let ended = self.end(Signal::TERM);
        ended.ok();
        ended.stderr
    }

    /// Sends it `signal` and waits for its end.
    #[track_caller]
    pub fn end(&mut self, signal: Signal) -> Finished {
        let process = self.process.take().expect("the server runs");
        process.signal(signal);
        let ended = process.finish();
        self.former_logs += &format!("{}-- ended by {signal:?}\n", ended.stderr);
        ended
    }

    /// Whether it has been started, and not ended by the test.
    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(Running::is_alive)
    }

    /// Sends it `signal`.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().expect("the server runs").signal(signal);
    }

    /// Where it listens, as `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Its process id.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the server runs").pid()
    }

    /// What it has logged since it last started.
    #[track_caller]
    pub fn log(&self) -> String {
        self.process.as_ref().expect("the server runs").stderr()
    }

    /// What it has logged in all its runs.
    pub fn whole_log(&self) -> String {
        self.former_logs.clone() + &self.process.as_ref().map(Running::stderr).unwrap_or_default()
    }

    /// One figure of `stats`.
    #[track_caller]
    pub fn figure(&self, name: &str) -> u64 {
        self.json(&["stats"])[0][name].as_u64().unwrap()
    }

    /// Waits until all its threads keep sleeping. One in a busy loop never does, however loaded the machine.
    #[track_caller]
    pub fn wait_for_rest(&self) {
        let (threads, mut streak) = (PathBuf::from(format!("/proc/{}/task", self.pid())), 0);
        let is_running = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("stat"))
                .is_ok_and(|stat| stat.contains(") R "))
        };
        super::wait_until("the server comes to rest", || {
            streak =
                if threads.read_dir().unwrap().flatten().any(is_running) { 0 } else { streak + 1 };
            streak == 4
        });
    }

    /// Its data directory.
    pub fn data(&self) -> PathBuf {
        self.scratch().join("data")
    }

    /// A directory for the test's own files, in which commands run.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Its admin token, if it has written one, or else that of a `cluster.token` beside it.
    pub fn admin_token(&self) -> Option<String> {
        let files = [self.data().join("admin.token"), self.scratch().join("cluster.token")];
        Some(files.iter().find_map(|file| std::fs::read_to_string(file).ok())?.trim().to_owned())
    }

    /// The binary with `args`, aimed at this server as its admin, and trusting any `ca.pem` beside it.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = command(&["--server", &self.address]);
        command.args(args).current_dir(self.scratch());
        command.envs(self.admin_token().map(|token| ("STRANDLOG_TOKEN", token)));
        command
            .envs(self.scratch().join("ca.pem").exists().then_some(("STRANDLOG_TLS_CA", "ca.pem")));
        command
    }

    /// Runs a command to its end.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Finished {
        self.pipe(args, b"")
    }

    /// Runs a command to its end, with `input` on its stdin.
    #[track_caller]
    pub fn pipe(&self, args: &[&str], input: &[u8]) -> Finished {
        run(self.command(args), input)
    }

    /// Runs a command with `--json`, checks that it succeeds, and gives its lines.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Vec<Value> {
        self.run(&[&["--json"], args].concat()).json()
    }

    /// Starts a command, and leaves it running.
    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(self.command(args))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the log of {}:\n{}", self.address, self.whole_log());
        }
    }
}
