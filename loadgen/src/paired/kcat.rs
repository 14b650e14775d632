//! librdkafka, through `kcat`, which inherits the load's core.
//!
//! A record is a line `KEY:VALUE`, in a file that is only in memory. The lines are made and
//! checked while no time is taken.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::process::Stdio;

use rustix::fs::{MemfdFlags, memfd_create};
use strandlog_client::Client;
use strandlog_model::{Error, ErrorKind, Result};
use tokio::process::Command;

use crate::ledger::Ledger;
use crate::machine::children_cpu_time;
use crate::spent::Spent;

/// With its usual queue, librdkafka stops fetching for a second whenever that is full.
const DEEP_QUEUE: [&str; 2] =
    ["-Xqueued.min.messages=1000000", "-Xqueued.max.messages.kbytes=1048576"];

/// A topic of a server's Kafka gateway.
pub struct Kcat<'a> {
    /// A native client of that server, which tells what it spends.
    pub client: &'a Client,
    pub address: String,
    pub topic: &'a str,
}

impl Kcat<'_> {
    /// Produces a record for each of `keys`, with idempotence.
    pub async fn produce(
        &self,
        sent: &mut Ledger,
        keys: impl Iterator<Item = u32>,
    ) -> Result<Spent> {
        let lines = self.write_lines(sent, keys).map_err(failed)?;
        let mut command = self.command();
        command.args(["-P", "-K:", "-Xenable.idempotence=true", "-t", self.topic]).stdin(lines);
        self.time(command).await
    }

    /// Consumes the topic's first `records` as the new `group`, and gives them to `received`.
    pub async fn consume(&self, group: &str, records: u64, received: &mut Ledger) -> Result<Spent> {
        let (mut lines, mut command) = (memory_file().map_err(failed)?, self.command());
        command.args(["-G", group, "-K:", "-Xauto.offset.reset=earliest"]).args(DEEP_QUEUE);
        command.arg(format!("-c{records}")).args(["--", self.topic]);
        command.stdout(lines.try_clone().map_err(failed)?);
        let spent = self.time(command).await?;

        lines.rewind().map_err(failed)?;
        for line in BufReader::new(lines).split(b'\n') {
            let line = line.map_err(failed)?;
            let mut parts = line.splitn(2, |&byte| byte == b':');
            let key = [self.topic.as_bytes(), parts.next().unwrap_or_default()].join(&b'/');
            received.receive_unnumbered(&key, parts.next().unwrap_or_default())?;
        }
        Ok(spent)
    }

    fn write_lines(&self, sent: &mut Ledger, keys: impl Iterator<Item = u32>) -> io::Result<File> {
        let mut out = BufWriter::new(memory_file()?);
        for key in keys {
            let (key, value, _) = sent.issue(key);
            let key = &key.as_bytes()[self.topic.len() + 1..];
            [key, b":", value, b"\n"].into_iter().try_for_each(|part| out.write_all(part))?;
        }
        let mut file = out.into_inner()?;
        file.rewind().map(|()| file)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("kcat");
        // An empty file of settings, in place of the user's own.
        command.args(["-q", "-F", "/dev/null", "-b", &self.address]);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    async fn time(&self, mut command: Command) -> Result<Spent> {
        let before = children_cpu_time()?;
        let run = async {
            let child = command.spawn().map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => {
                    Error::new(ErrorKind::Failed, "this workload needs kcat on the PATH")
                }
                _ => failed(error),
            })?;
            child.wait_with_output().await.map_err(failed)
        };
        let (spent, output) = Spent::on(self.client, run).await?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let last = said.lines().next_back().unwrap_or_default();
            return Err(Error::new(ErrorKind::Failed, format!("kcat failed: {last}")));
        }
        Ok(Spent { load_cpu: children_cpu_time()? - before, ..spent })
    }
}

fn memory_file() -> io::Result<File> {
    Ok(memfd_create("records", MemfdFlags::CLOEXEC)?.into())
}

fn failed(error: io::Error) -> Error {
    Error::io("run kcat", &error)
}
