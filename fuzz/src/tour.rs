//! Uses a shard in every way that reads its files. Any step may fail; none may panic or hang.

use std::time::Duration;

use strandlog_model::record::Stored;
use strandlog_model::{Error, Offset, Position, Result, Selection, Start, Timestamp};

use crate::sample::{GROUPS, LAST_BATCH, Running, TENANT, TOPICS, batch};

/// The stored records of `pattern`, and the error that ended them if one did.
pub fn records(running: &Running, pattern: &str) -> (Vec<Vec<u8>>, Result<()>) {
    let mut records = Vec::new();
    let ended = read(running, Selection::new(pattern.parse().unwrap()), None, &mut records);
    (records, ended)
}

fn read(
    running: &Running,
    selection: Selection,
    resume: Option<Position>,
    records: &mut Vec<Vec<u8>>,
) -> Result<()> {
    let mut read = running.call(running.shard.read(TENANT, selection.clone(), resume))?;
    let mut last = None;
    for _ in 0..10_000 {
        let Some(page) = running.call(read.next(1 << 16))? else { continue };
        for record in Stored::each(&page.records) {
            let record = record.expect("a read gives whole records");
            assert!(selection.admits(&record), "a read gives what it was asked for");
            assert!(last.replace(record.stamp.offset) < Some(record.stamp.offset));
            records.push(record.bytes.to_vec());
        }
        if page.end {
            return Ok(());
        }
    }
    panic!("a read never ends");
}

/// Reads, consumes, administers, appends and stops. Gives the errors on the way.
pub fn all(running: &Running) -> Vec<Error> {
    let resent = running.append("t", LAST_BATCH, &batch("t", LAST_BATCH));
    let (mut steps, mut numbers) = (vec![resent.map(drop)], LAST_BATCH + 1..);
    for (topic, group) in TOPICS.into_iter().zip(GROUPS) {
        steps.extend(reads(running, topic));
        steps.extend([running.consume(group), administer(running, topic, group)]);
        // An id that a table may know, and a new one.
        for (id, number) in [LAST_BATCH - 12, 1000].into_iter().zip(numbers.by_ref()) {
            steps.push(running.append(topic, number, &batch(topic, id)).map(drop));
        }
    }
    running.host.wait(Duration::from_secs(3600));
    steps.extend([running.consume(GROUPS[0]), running.call(running.shard.stop())]);
    steps.into_iter().filter_map(Result::err).collect()
}

fn reads(running: &Running, topic: &str) -> Vec<Result<()>> {
    let select = |keys: &str| Selection::new(format!("{topic}/{keys}").parse().unwrap());
    let (mut last, mut since) = (select("k/*"), select("**"));
    (last.last, since.since) = (true, Some(Timestamp(1_700_000_000_300_000_000)));
    let id = running.shard.catalog().topics.find(TENANT, topic).map(|topic| topic.id);
    let cursor = id.map(|topic| Position { topic, epoch: 1.into(), ..Position::default() });
    let reads = [
        (select("**"), None),
        (select("k/1"), cursor),
        (select("k/2*"), None),
        (last, None),
        (since, None),
    ];
    let mut steps: Vec<_> =
        reads.map(|(selection, resume)| read(running, selection, resume, &mut Vec::new())).into();
    let mut keys = running.shard.keys(TENANT, select("**").pattern, "");
    steps.push(running.call(keys.next(1 << 16)).map(drop));
    steps
}

fn administer(running: &Running, topic: &str, group: &str) -> Result<()> {
    let group = running.shard.group(TENANT, group)?;
    let key = format!("{topic}/k/0").parse().unwrap();
    running.call(async {
        group.status().await?;
        group.stuck(Offset(0), Some(Duration::ZERO), 100).await?;
        group.why(&key).await?;
        group.retry(&format!("{topic}/**").parse().unwrap()).await?;
        group.reset(Some(key.clone().into()), Start::Earliest).await?;
        // It is an error if the key is owed nothing.
        group.skip(&key, None).await.ok();
        Ok(())
    })
}
