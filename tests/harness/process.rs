//! One run of the binary, which never outlives its test.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{PATIENCE, wait_until};

/// The binary with `args`, and none of the caller's `STRANDLOG_` or `AWS_` variables, or its proxy.
pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandlog"));
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("STRANDLOG_") || upper.starts_with("AWS_") || upper.ends_with("_PROXY")
        {
            command.env_remove(name);
        }
    }
    command.args(args);
    command
}

/// Runs `command` to its end, with `input` on its stdin.
#[track_caller]
pub fn run(command: Command, input: &[u8]) -> Finished {
    let mut running = Running::start(command);
    let (mut stdin, input) = (running.stdin.take().unwrap(), input.to_vec());
    // A command may end without reading its input, so a failed write is no failure.
    thread::spawn(move || stdin.write_all(&input));
    running.finish()
}

/// A process whose output is collected as it comes. Dropping it kills the process.
pub struct Running {
    child: Child,
    stdin: Option<ChildStdin>,
    /// Under a lock, so that the threads of a test can share a server.
    lines: Mutex<Receiver<Vec<u8>>>,
    stderr: Arc<Mutex<Vec<u8>>>,
    stderr_reader: Option<JoinHandle<()>>,
}

impl Running {
    /// Starts `command` with pipes for all three streams.
    pub fn start(command: Command) -> Self {
        Self::start_into(command, Stdio::piped())
    }

    /// Like [`Running::start`], but its output goes to `stdout`.
    pub fn start_into(mut command: Command, stdout: impl Into<Stdio>) -> Self {
        command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped());
        let mut child = command.spawn().expect("the binary starts");

        let (sender, lines) = channel();
        let stdout = child.stdout.take();
        thread::spawn(move || {
            let Some(mut stdout) = stdout.map(BufReader::new) else { return };
            let mut line = Vec::new();
            while stdout.read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
                if sender.send(std::mem::take(&mut line)).is_err() {
                    return;
                }
            }
        });

        let stderr = Arc::new(Mutex::new(Vec::new()));
        let (mut pipe, collected) = (child.stderr.take().unwrap(), Arc::clone(&stderr));
        let stderr_reader = Some(thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(len @ 1..) = pipe.read(&mut chunk) {
                collected.lock().unwrap().extend_from_slice(&chunk[..len]);
            }
        }));
        Self { stdin: child.stdin.take(), child, lines: lines.into(), stderr, stderr_reader }
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Whether nobody has waited for its end yet.
    pub fn is_alive(&self) -> bool {
        self.stderr_reader.is_some()
    }

    /// What it has written to stderr so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.lock().unwrap()).into_owned()
    }

    /// Writes one line to its stdin.
    pub fn send(&mut self, line: &str) {
        let stdin = self.stdin.as_mut().expect("stdin is open");
        stdin.write_all(format!("{line}\n").as_bytes()).expect("the process reads its stdin");
    }

    /// Waits for its next line of output.
    #[track_caller]
    pub fn line(&mut self) -> String {
        match self.next_line() {
            Some(line) => String::from_utf8_lossy(&line).trim_end_matches('\n').to_owned(),
            None => {
                let Finished { code, stderr, .. } = self.wait();
                panic!("expected a line, but the process ended with {code:?}: {stderr}")
            }
        }
    }

    /// Waits for its next line of output, which must be JSON.
    #[track_caller]
    pub fn json(&mut self) -> Value {
        parse(&self.line())
    }

    /// Sends it `signal`.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process is ours");
    }

    /// Waits for its end with stdin left open. The result has the output not yet taken.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        let mut stdout = Vec::new();
        while let Some(line) = self.next_line() {
            stdout.extend_from_slice(&line);
        }
        wait_until("the process ends", || self.child.try_wait().unwrap().is_some());
        if let Some(reader) = self.stderr_reader.take() {
            reader.join().unwrap();
        }
        Finished { code: self.child.wait().unwrap().code(), stdout, stderr: self.stderr() }
    }

    /// Closes its stdin and waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.stdin = None;
        self.wait()
    }

    #[track_caller]
    fn next_line(&self) -> Option<Vec<u8>> {
        match self.lines.lock().unwrap().recv_timeout(PATIENCE) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("the process hangs: {}", self.stderr()),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if the process has already ended.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// What a process left behind.
#[derive(Debug)]
pub struct Finished {
    /// Its exit code; `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its output.
    pub stdout: Vec<u8>,
    /// Its errors and logs.
    pub stderr: String,
}

impl Finished {
    /// Checks that it exited with 0, and gives its output.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.code, Some(0), "stderr: {}", self.stderr);
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Checks that it exited with 0, and gives its lines of JSON.
    #[track_caller]
    pub fn json(&self) -> Vec<Value> {
        self.ok().lines().map(parse).collect()
    }

    /// Checks that it exited with `code`, and that its error holds `cause`.
    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) {
        assert_eq!(self.code, Some(code), "stderr: {}", self.stderr);
        assert!(self.stderr.contains(cause), "expected {cause:?} in: {}", self.stderr);
    }
}

#[track_caller]
fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{line:?} is not JSON: {error}"))
}

/// Whether curl, with `flags`, gets a success from `url`.
pub fn answers(url: &str, flags: &[&str]) -> bool {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--fail", "--noproxy", "*"]).args(flags).arg(url);
    curl.output().unwrap().status.success()
}
