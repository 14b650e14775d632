//! Appends and acks on a real shard, with no socket and with its directory in memory.

use std::path::Path;
use std::time::{Duration, Instant};

use criterion::{Bencher, Criterion, SamplingMode, Throughput};
use strandlog_engine::catalog::Wish;
use strandlog_engine::{Parcel, Shard};
use strandlog_loadgen::data::random_keys;
use strandlog_loadgen::machine::Scratch;
use strandlog_model::{GroupChange, Pattern, Result, ShardId, TenantId};
use strandlog_node::{Config, direct};

use crate::{BATCH, KEYS, TOPIC, batch};

/// The records of one iteration: two for each key, on average.
const RECORDS: usize = 2 * KEYS as usize;
const PREFETCH: u32 = 4096;

pub fn measure(criterion: &mut Criterion) {
    let mut keys = random_keys(KEYS);
    let batches: Vec<_> = (0..RECORDS / BATCH).map(|_| batch(keys.by_ref().take(BATCH))).collect();
    let mut group = criterion.benchmark_group("shard");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.throughput(Throughput::Elements(RECORDS as u64));

    // The shard goes on from one iteration to the next, so its upkeep is in the time.
    group.bench_function("append", |bencher| {
        on_shard(bencher, "records_appended", async |shard| {
            let start = Instant::now();
            append(shard, &batches).await.map(|()| start.elapsed())
        });
    });
    for (name, with_delivery) in [("ack", false), ("deliver and ack", true)] {
        group.bench_function(name, |bencher| {
            on_shard(bencher, "records_acked", async |shard| {
                let (pattern, settings) =
                    (Pattern::new(format!("{TOPIC}/**"))?, GroupChange::new());
                direct::grant(shard, "group", &Wish::CreateGroup { pattern, settings })?;
                append(shard, &batches).await?;
                let start = Instant::now();
                let acking = consume(shard).await?;
                Ok(if with_delivery { start.elapsed() } else { acking })
            });
        });
    }
    group.finish();
}

/// Gives each sample a fresh shard, and checks that its `counter` rose by every record.
fn on_shard(
    bencher: &mut Bencher<'_>,
    counter: &str,
    iteration: impl AsyncFn(&Shard) -> Result<Duration>,
) {
    bencher.iter_custom(|iterations| {
        let (scratch, mut config) =
            (Scratch::inside(Path::new("/dev/shm")).unwrap(), Config::default());
        (config.data, config.shards) = (scratch.path().to_owned(), Some(1));
        let mut total = Duration::ZERO;
        let stats = direct::with_shard(&config, ShardId(0), async |shard| {
            for _ in 0..iterations {
                total += iteration(shard).await?;
            }
            Ok(())
        });
        assert_eq!(stats.unwrap().get(counter), Some(iterations * RECORDS as u64));
        total
    });
}

async fn append(shard: &Shard, batches: &[Vec<u8>]) -> Result<()> {
    let mut batches = batches.iter();
    let fill = |batch: &mut Vec<u8>| batch.extend(batches.next().map_or(&[][..], Vec::as_slice));
    direct::append(shard, direct::topic(shard, TOPIC)?, fill, |_| Ok(())).await
}

/// Takes and acknowledges one iteration's records. Gives the time spent on acks and on logging them.
async fn consume(shard: &Shard) -> Result<Duration> {
    let consumer = shard.group(TenantId::DEFAULT, "group")?.join(None)?;
    let (mut left, mut acking, mut stale) = (RECORDS, Duration::ZERO, Vec::new());
    consumer.grant(PREFETCH, 16 << 20);
    while left > 0 {
        consumer.ready().await;
        let mut parcel = Parcel::default();
        consumer.take(&mut parcel)?;
        let start = Instant::now();
        consumer.ack(parcel.handouts.iter().map(|it| (it.id, it.records)), &mut stale);
        consumer.commit().await?;
        acking += start.elapsed();
        consumer.grant(parcel.handouts.len() as u32, parcel.records.len() as u32);
        left -= parcel.handouts.iter().map(|handout| handout.records as usize).sum::<usize>();
    }
    assert!(stale.is_empty());
    Ok(acking)
}
