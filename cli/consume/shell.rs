//! Runs the user's command for one record.
//!
//! The record reaches it only through stdin and variables, never through the command line.

use std::ffi::OsString;
use std::io::{self, Write};
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use strandlog_client::Record;
use strandlog_model::{Error, Result, limits};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::time::timeout;

use crate::notation::duration;

/// How long its output is read after the command's end. Something it started may keep it open.
const LAST_WORDS: Duration = Duration::from_millis(50);

/// The command of `--exec`.
pub struct Shell {
    /// What `sh -c` gets.
    pub script: OsString,
    /// How long one run may take.
    pub timeout: Option<Duration>,
    /// Whether its stdout is its reply.
    pub replies: bool,
}

/// How a command ended.
pub enum Ran {
    /// It succeeded, with this reply.
    Done(Option<Vec<u8>>),
    /// It failed, for this reason.
    Failed(String),
}

/// Kills a command that has not ended, along with all that it started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // There is an id only until the child is reaped, so it is nobody else's.
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            _ = kill_process_group(pid, Signal::KILL);
        }
    }
}

impl Shell {
    /// Runs it to its end, with `value` on stdin. An error is no fault of the record.
    pub async fn run(
        &self,
        record: &Record,
        value: &[u8],
        attempt: u32,
        epoch: Option<u64>,
    ) -> Result<Ran> {
        let child = Command::new("/bin/sh")
            .arg("-c")
            .arg(&self.script)
            .env("STRANDLOG_KEY", record.key())
            .env("STRANDLOG_VERSION", record.version().to_string())
            .env("STRANDLOG_ATTEMPT", attempt.to_string())
            .envs(epoch.map(|epoch| ("STRANDLOG_EPOCH", epoch.to_string())))
            .stdin(Stdio::piped())
            .stdout(if self.replies { Stdio::piped() } else { Stdio::inherit() })
            .stderr(Stdio::piped())
            // A group of its own can be killed whole, and is left to finish at Ctrl-C.
            .process_group(0)
            .spawn();
        let mut running = Running(child.map_err(|error| Error::io("start /bin/sh", &error))?);
        let (stdin, mut stderr) = (running.0.stdin.take(), running.0.stderr.take());
        let (mut stdout, mut reply) = (running.0.stdout.take(), Vec::new());

        let (mut tail, limit) = (Vec::new(), self.timeout.unwrap_or(limits::DURATION));
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                _ = stdin.write_all(value).await;
            }
        };
        let status = {
            let mut end = pin!(timeout(limit, running.0.wait()));
            tokio::select! {
                status = &mut end => status,
                _ = async { tokio::join!(feed, relay(&mut stderr, &mut tail), gather(&mut stdout, &mut reply)) } => end.await,
            }
        };
        drop(running);
        let rest =
            async { tokio::join!(relay(&mut stderr, &mut tail), gather(&mut stdout, &mut reply)) };
        _ = timeout(LAST_WORDS, rest).await;
        reply.pop_if(|last| *last == b'\n');

        let said = String::from_utf8_lossy(&tail);
        let said = said.trim();
        let lead = match status {
            Ok(Ok(status)) if status.success() && reply.len() > limits::REPLY_BYTES => {
                let limit = limits::REPLY_BYTES;
                return Ok(Ran::Failed(format!(
                    "its reply is over {limit} bytes; have it print less"
                )));
            }
            Ok(Ok(status)) if status.success() => {
                return Ok(Ran::Done(Some(reply).filter(|reply| !reply.is_empty())));
            }
            Ok(Ok(status)) if said.is_empty() => format!("the command ended with {status}"),
            Ok(Ok(_)) => String::new(),
            Ok(Err(error)) => return Err(Error::io("wait for the command", &error)),
            Err(_) => {
                let colon = if said.is_empty() { "" } else { ": " };
                format!("the command timed out after {}{colon}", duration::exact(limit))
            }
        };
        let cut = (lead.len() + said.len()).saturating_sub(limits::REASON_BYTES);
        Ok(Ran::Failed(lead + &said[said.ceil_char_boundary(cut)..]))
    }
}

/// Passes the command's stderr on to ours, and keeps its end.
async fn relay(stderr: &mut Option<ChildStderr>, tail: &mut Vec<u8>) {
    let Some(stderr) = stderr else { return };
    let mut chunk = [0; 4096];
    while let Ok(len @ 1..) = stderr.read(&mut chunk).await {
        _ = io::stderr().write_all(&chunk[..len]);
        tail.extend_from_slice(&chunk[..len]);
        tail.drain(..tail.len().saturating_sub(2 * limits::REASON_BYTES));
    }
}

/// Keeps the start of the command's stdout: enough to tell a reply that is too long.
async fn gather(stdout: &mut Option<ChildStdout>, reply: &mut Vec<u8>) {
    let Some(stdout) = stdout else { return };
    let mut chunk = [0; 4096];
    while let Ok(len @ 1..) = stdout.read(&mut chunk).await {
        reply.extend_from_slice(&chunk[..len]);
        reply.truncate(limits::REPLY_BYTES + "\n.".len());
    }
}
