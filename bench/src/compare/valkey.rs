//! Valkey streams, with a log that is never synced, or synced before every answer.
//!
//! All keys share one stream, which is faster than a stream each, though a group then keeps
//! no key in order. The log is never rewritten.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::peer::{BATCH, BATCHES_IN_FLIGHT, Job, Records, TOPIC};
use super::resp::Connection;
use super::run::{Mode, Work};
use super::sample::Sample;

const STREAM: &[u8] = TOPIC.as_bytes();
/// Valkey reads only a little of each connection between two syncs, so it takes many to fill one.
const DURABLE_CONNECTIONS: usize = 200;

/// Runs `job` on a fresh server.
pub fn measure(binary: &Path, mode: Mode, job: &Job<'_>) -> Result<Sample> {
    let (fsync, connections) = match mode {
        Mode::Fastest => ("no", 1),
        Mode::Default => ("everysec", 1),
        Mode::Durable => ("always", DURABLE_CONNECTIONS),
    };
    let mut command = Command::new(binary);
    command.args(["--appendonly", "yes", "--appendfsync", fsync, "--save", ""]);
    command.args(["--auto-aof-rewrite-percentage", "0", "--latency-tracking", "no"]);
    command.arg("--dir").arg(job.dir).args(["--bind", "127.0.0.1", "--port"]);
    let (server, address) = job.start(&mut command)?;
    let all = (0..connections).map(|_| Connection::open(address)).collect::<Result<Vec<_>>>();
    let (all, records) = (&mut all?[..], &mut job.records());
    let sample = match job.work {
        Work::Lone => Sample::of_lone(&server, job, || append(&mut all[..1], records, 1)),
        Work::Consume => {
            append(all, records, job.records)?;
            let valkey = &mut all[0];
            valkey.command(&[b"XGROUP", b"CREATE", STREAM, b"group", b"0"])?;
            valkey.flush()?;
            valkey.ok()?;
            Sample::of_bulk(&server, job, || consume(valkey, job.records))
        }
        _ => Sample::of_bulk(&server, job, || append(all, records, job.records)),
    }?;
    all[0].command(&[b"XLEN", STREAM])?;
    all[0].flush()?;
    let (stored, sent) = (all[0].integer()?, records.drawn());
    ensure!(stored == sent, "Valkey stored {stored} of {sent} records");
    Ok(sample)
}

/// Sends batches to each of `connections` in turn. However many they are, as many records are
/// in flight.
fn append(connections: &mut [Connection], records: &mut Records, count: u64) -> Result<()> {
    let window = BATCH * BATCHES_IN_FLIGHT;
    let batch = BATCH.min(window / connections.len() as u64);
    let (turns, mut sent) = (connections.len() as u64, 0);
    let owner = |record: u64| (record / batch % turns) as usize;
    for answered in 0..count {
        while sent < count && sent + batch <= answered + window {
            let valkey = &mut connections[owner(sent)];
            for _ in 0..batch.min(count - sent) {
                let (key, value) = records.draw();
                // The key as the field's name saves Valkey two words a record.
                valkey.command(&[b"XADD", STREAM, b"*", key.as_bytes(), value])?;
                sent += 1;
            }
            valkey.flush()?;
        }
        connections[owner(answered)].string()?;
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
