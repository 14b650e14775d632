//! Valkey streams, at their fastest that still logs every record to a file.
//!
//! All keys share one stream, which is faster than a stream each, though a group then keeps
//! no key in order. The log is never synced and never rewritten.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use strandlog_loadgen::Timed;

use super::peer::{BATCH, BATCHES_IN_FLIGHT, Job, Records, TOPIC};
use super::resp::Connection;
use super::sample::Sample;

const STREAM: &[u8] = TOPIC.as_bytes();

/// Runs `job` on a fresh server.
pub fn measure(binary: &Path, job: &Job<'_>) -> Result<Sample> {
    let mut command = Command::new(binary);
    command.args(["--appendonly", "yes", "--appendfsync", "no", "--save", ""]);
    command.args(["--auto-aof-rewrite-percentage", "0", "--latency-tracking", "no"]);
    command.arg("--dir").arg(job.dir).args(["--bind", "127.0.0.1", "--port"]);
    let (server, address) = job.start(&mut command)?;
    let (valkey, records) = (&mut Connection::open(address)?, &mut job.records());
    match job.workload {
        Timed::Append => {
            Sample::of_bulk(&server, job.records, || append(valkey, records, job.records))
        }
        Timed::Latency => Sample::of_lone(&server, job.records, || append(valkey, records, 1)),
        Timed::Consume => {
            append(valkey, records, job.records)?;
            valkey.command(&[b"XGROUP", b"CREATE", STREAM, b"group", b"0"])?;
            valkey.flush()?;
            valkey.ok()?;
            Sample::of_bulk(&server, job.records, || consume(valkey, job.records))
        }
    }
}

fn append(valkey: &mut Connection, records: &mut Records, count: u64) -> Result<()> {
    let mut sent = 0;
    for answered in 0..count {
        while sent < count && sent + BATCH <= answered + BATCH * BATCHES_IN_FLIGHT {
            for _ in 0..BATCH.min(count - sent) {
                let (key, value) = records.draw();
                // The key as the field's name saves Valkey two words a record.
                valkey.command(&[b"XADD", STREAM, b"*", key.as_bytes(), value])?;
                sent += 1;
            }
            valkey.flush()?;
        }
        valkey.string()?;
    }
    Ok(())
}

enum Due {
    Records,
    AckCount,
}

fn consume(valkey: &mut Connection, count: u64) -> Result<()> {
    let batch = BATCH.to_string();
    let pull: [&[u8]; 9] = [
        b"XREADGROUP",
        b"GROUP",
        b"group",
        b"consumer",
        b"COUNT",
        batch.as_bytes(),
        b"STREAMS",
        STREAM,
        b">",
    ];
    let (mut due, mut pulled, mut acked) = (VecDeque::new(), 0, 0);
    loop {
        while pulled < count && pulled < acked + BATCH * BATCHES_IN_FLIGHT {
            valkey.command(&pull)?;
            due.push_back(Due::Records);
            pulled += BATCH;
        }
        valkey.flush()?;
        match due.pop_front() {
            Some(Due::Records) => {
                ack_batch(valkey)?;
                due.push_back(Due::AckCount);
            }
            Some(Due::AckCount) => acked += valkey.integer()?,
            None => break,
        }
    }
    ensure!(acked == count, "Valkey took acks for {acked} of {count} records");
    Ok(())
}

/// Reads one pull's records, and queues a single `XACK` that names each.
fn ack_batch(valkey: &mut Connection) -> Result<()> {
    ensure!((valkey.array()?, valkey.array()?) == (1, 2), "Valkey answered for other streams");
    valkey.string()?;
    let records = valkey.array()?;
    valkey.begin(3 + usize::try_from(records)?)?;
    [b"XACK", STREAM, b"group"].into_iter().try_for_each(|word| valkey.word(word))?;
    for _ in 0..records {
        valkey.array()?;
        valkey.echo_string()?;
        for _ in 0..valkey.array()? {
            valkey.string()?;
        }
    }
    Ok(())
}
