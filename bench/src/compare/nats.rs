//! NATS JetStream, at its fastest that still logs every record to a file, syncing always, or as it
//! comes.
//!
//! A key is a subject. At its fastest the stream persists asynchronously, so an ack waits for
//! neither a write nor a sync. Except as it comes, Go collects garbage a quarter as often.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::{Config, PersistenceMode, StorageType};
use async_nats::{Client, HeaderMap, Subscriber, jetstream};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use serde::Deserialize;

use super::peer::{BATCH, BATCHES_IN_FLIGHT, Job, PATIENCE, Records, TOPIC};
use super::run::{Mode, Work};
use super::sample::Sample;

/// Under the 5,000 at which the client makes a publish wait.
const PUBLISHES_IN_FLIGHT: usize = 4000;

/// Runs `job` on a fresh server.
pub fn measure(binary: &Path, mode: Mode, job: &Job<'_>) -> Result<Sample> {
    let mut command = Command::new(binary);
    if mode == Mode::Durable {
        let settings = job.dir.join("nats.conf");
        std::fs::write(&settings, "jetstream { sync_interval: always }\n")?;
        command.arg("--config").arg(settings);
    }
    command.envs((mode != Mode::Default).then_some(("GOGC", "400")));
    command.args(["--jetstream", "--store_dir"]).arg(job.dir);
    let (server, address) = job.start(command.args(["--addr", "127.0.0.1", "--port"]))?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let client = runtime.block_on(async_nats::connect(address.to_string()))?;
    let context = runtime.block_on(async { jetstream::new(client.clone()) });
    let mut stream = runtime.block_on(context.create_stream(Config {
        name: TOPIC.into(),
        subjects: vec![format!("{TOPIC}.>")],
        storage: StorageType::File,
        persist_mode: (mode == Mode::Fastest).then_some(PersistenceMode::Async),
        allow_batch_publish: mode == Mode::Fastest,
        allow_atomic_publish: mode == Mode::Durable,
        ..Config::default()
    }))?;
    let records = &mut job.records();
    let append = |records: &mut Records| match mode {
        Mode::Fastest => runtime.block_on(append_fast(&client, records, job.records)),
        Mode::Durable => runtime.block_on(append_atomic(&client, records, job.records)),
        Mode::Default => runtime.block_on(publish(&context, records, job.records)),
    };
    let sample = match job.work {
        Work::Lone => Sample::of_lone(&server, job, || {
            let (subject, value) = message(records);
            runtime.block_on(async { Ok(context.publish(subject, value).await?.await.map(drop)?) })
        }),
        Work::Consume => {
            append(records)?;
            let consumer = runtime.block_on(stream.create_consumer(pull::Config {
                durable_name: Some("group".into()),
                ack_policy: AckPolicy::Explicit,
                max_ack_pending: -1,
                ..pull::Config::default()
            }))?;
            Sample::of_bulk(&server, job, || runtime.block_on(consume(consumer, job.records)))
        }
        _ => Sample::of_bulk(&server, job, || append(records)),
    }?;
    let (stored, sent) = (runtime.block_on(stream.info())?.state.messages, records.drawn());
    ensure!(stored == sent, "NATS stored {stored} of {sent} records");
    Ok(sample)
}

fn message(records: &mut Records) -> (String, Bytes) {
    let (key, value) = records.draw();
    (key.replace('/', "."), Bytes::copy_from_slice(value))
}

/// Appends with an ack for each record.
async fn publish(context: &jetstream::Context, records: &mut Records, count: u64) -> Result<()> {
    let mut acks = VecDeque::new();
    for _ in 0..count {
        let (subject, value) = message(records);
        acks.push_back(context.publish(subject, value).await?);
        if acks.len() > PUBLISHES_IN_FLIGHT
            && let Some(oldest) = acks.pop_front()
        {
            oldest.await?;
        }
    }
    for ack in acks {
        ack.await?;
    }
    Ok(())
}

/// An answer to a batch: an ack up to `seq`, or the last one, with the `count` stored.
#[derive(Deserialize)]
struct BatchAnswer {
    #[serde(default)]
    seq: u64,
    count: Option<u64>,
    error: Option<serde_json::Value>,
}

/// Appends as one fast batch, which the server acknowledges in runs instead of one by one.
/// The client has no call for that, but all its terms travel in the reply subject.
async fn append_fast(client: &Client, records: &mut Records, count: u64) -> Result<()> {
    let inbox = client.new_inbox();
    let mut answers = client.subscribe(format!("{inbox}.>")).await?;
    let (mut sent, mut acked) = (0, 0);
    loop {
        while sent < count && sent < acked + BATCH * BATCHES_IN_FLIGHT {
            sent += 1;
            let step = match sent {
                1 => 0,
                _ if sent < count => 1,
                _ => 2,
            };
            let (subject, value) = message(records);
            let reply = format!("{inbox}.batch.{BATCH}.fail.{sent}.{step}.$FI");
            client.publish_with_reply(subject, reply, value).await?;
        }
        let answer = next_answer(&mut answers).await?;
        if let Some(stored) = answer.count {
            ensure!(stored == count, "NATS stored {stored} of {count} records");
            return Ok(());
        }
        acked = answer.seq;
    }
}

/// Appends in atomic batches of the largest size. NATS syncs once for each of those, and
/// otherwise once for each record.
async fn append_atomic(client: &Client, records: &mut Records, count: u64) -> Result<()> {
    let inbox = client.new_inbox();
    let mut answers = client.subscribe(inbox.clone()).await?;
    let (mut sent, mut stored) = (0, 0);
    while stored < count {
        while sent < count && sent + BATCH <= stored + BATCH * BATCHES_IN_FLIGHT {
            let (id, size) = (sent.to_string(), BATCH.min(count - sent));
            for place in 1..=size {
                let ((subject, value), mut headers) = (message(records), HeaderMap::new());
                headers.insert("Nats-Batch-Id", id.as_str());
                headers.insert("Nats-Batch-Sequence", place.to_string());
                if place < size {
                    client.publish_with_headers(subject, headers, value).await?;
                } else {
                    headers.insert("Nats-Batch-Commit", "1");
                    let reply = inbox.clone();
                    client.publish_with_reply_and_headers(subject, reply, headers, value).await?;
                }
            }
            sent += size;
        }
        let answer = next_answer(&mut answers).await?;
        stored += answer.count.context("NATS did not say how much of a batch it stored")?;
    }
    Ok(())
}

async fn next_answer(answers: &mut Subscriber) -> Result<BatchAnswer> {
    let answer: BatchAnswer = serde_json::from_slice(&next(answers).await?.payload)?;
    ensure!(answer.error.is_none(), "NATS refused a batch: {:?}", answer.error);
    Ok(answer)
}

async fn consume(mut consumer: PullConsumer, count: u64) -> Result<()> {
    let window = usize::try_from(BATCH * BATCHES_IN_FLIGHT)?;
    let mut messages = consumer.stream().max_messages_per_batch(window).messages().await?;
    for received in 1..=count {
        let message = next(&mut messages).await??;
        // Acks are handled in order, so the answer to the last stands for all.
        let acked = if received < count { message.ack().await } else { message.double_ack().await };
        acked.map_err(|error| anyhow!(error))?;
    }
    let floor = consumer.info().await?.ack_floor.stream_sequence;
    ensure!(floor == count, "NATS took acks for {floor} of {count} records");
    Ok(())
}

async fn next<T>(stream: &mut (impl Stream<Item = T> + Unpin)) -> Result<T> {
    let next = tokio::time::timeout(PATIENCE, stream.next()).await;
    next.context("NATS fell silent")?.context("NATS hung up")
}
