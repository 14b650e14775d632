//! `kafka-produce` and `kafka-consume`: librdkafka through the gateway, against the native client.
//!
//! Either of two verdicts meets the target: half the native speed, or a client that fills its core.

use strandlog_client::Start;
use strandlog_model::Result;

use super::Run;
use super::kcat::Kcat;
use super::plain::Plain;
use crate::data::random_keys;
use crate::feed::Feed;
use crate::group::Group;
use crate::report::{Bound, Side, Verdict};
use crate::spent::Spent;

/// Each starts a producer for its part of the records.
const PRODUCE_TURNS: u64 = 5;
/// In each a new group takes all of them, so that joining weighs little.
const CONSUME_TURNS: u64 = 2;
/// A client that works for this much of the time is the bottleneck.
const FULL_CORE: f64 = 0.9;

pub async fn produce(run: &mut Run<'_>) -> Result<()> {
    let (kcat, mut plain) = (kcat(run)?, Plain::beside(run).await?);
    let empty = run.ledger(run.keys).of_lines();
    let (mut sent, mut spent) = (empty.clone(), [Spent::default(); 2]);
    let [mut ours, mut native] = [(); 2].map(|()| random_keys(run.keys));
    run.progress.begin("producing, in turns with the baseline", 2 * run.records);
    for turn in 0..PRODUCE_TURNS {
        let records = ((run.records + turn) / PRODUCE_TURNS) as usize;
        let resting = plain.server.suspend()?;
        spent[0].add(kcat.produce(&mut sent, ours.by_ref().take(records)).await?);
        run.progress.advance(records as u64);
        drop(resting);
        let _resting = run.server.suspend()?;
        let flood = plain.feed.flood(native.by_ref().take(records));
        spent[1].add(Spent::on(&plain.client, flood).await?.0);
    }
    run.progress.begin("reading back", run.records);
    let mut received = empty;
    received.receive_all(run.client.read(run.pattern()).await?, run.progress).await?;
    received.check_complete(&sent, |_| false)?;
    run.held.push("a native read gave each record once, in its key's order".into());
    judge(run, ["librdkafka's producer", "native appends"], run.records, spent);
    Ok(())
}

pub async fn consume(run: &mut Run<'_>) -> Result<()> {
    let (kcat, empty) = (kcat(run)?, run.ledger(run.keys).of_lines());
    let mut feed = Feed::new(&run.client, empty.clone(), run.progress);
    run.progress.begin("filling", run.records);
    feed.flood(random_keys(run.keys).take(run.records as usize)).await?;

    run.progress.begin("consuming, in turns with the baseline", 2 * CONSUME_TURNS * run.records);
    let mut spent = [Spent::default(); 2];
    for turn in 0..CONSUME_TURNS {
        let mut received = empty.clone();
        spent[0].add(kcat.consume(&format!("bench-{turn}"), run.records, &mut received).await?);
        received.check_complete(&feed.sent, |_| false)?;
        run.progress.advance(run.records);

        let (topic, start) = (&run.options.topic, (Start::Earliest, empty.clone()));
        let mut group = Group::create(&run.client, topic, start, run.progress).await?;
        spent[1].add(Spent::on(&run.client, group.drain(&run.client, run.records, || ())).await?.0);
        group.check(&run.client, &feed.sent, |_| false).await?;
    }
    run.held.push("each group got each record once, in its key's order".into());
    judge(run, ["librdkafka's consumer", "a native group"], CONSUME_TURNS * run.records, spent);
    Ok(())
}

fn kcat<'a>(run: &'a Run<'_>) -> Result<Kcat<'a>> {
    let address = run.server.gateway_address()?;
    Ok(Kcat { client: &run.client, address, topic: &run.options.topic })
}

fn judge(run: &mut Run<'_>, names: [&str; 2], records: u64, spent: [Spent; 2]) {
    let sides = [0, 1].map(|side| Side::new(names[side], records, spent[side]));
    let speeds = (sides[0].speed(), sides[1].speed());
    let busy = [spent[0].load_cpu, spent[0].elapsed].map(|span| span.as_secs_f64() * 1e3);
    run.verdicts.extend([
        Verdict::ratio("speed over the native one", speeds, "records/s", Bound::AtLeast(0.5)),
        Verdict::ratio(
            "or the client's use of its core",
            busy.into(),
            "ms",
            Bound::AtLeast(FULL_CORE),
        ),
    ]);
    run.sides.extend(sides);
}
