//! `wait-for`: a lone append waits for a consumer that acknowledges at once, against one that does not.
//!
//! The consumer has a connection of its own, as it would in another process.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use strandlog_client::{Consumer, ErrorKind, NewRecord, Start};
use strandlog_model::Result;

use super::Run;
use super::plain::Plain;
use crate::data::random_keys;
use crate::group::Group;
use crate::ledger::{Ledger, broken};
use crate::report::{Bound, Latencies, Side, Verdict};
use crate::spent::Spent;
use crate::warm_up_appends;

/// The appends of a turn, which is shorter than a slow spell of the disk, and than the time after
/// which a consumer counts as idle.
const EACH_TURN: usize = 50;
/// How long an append waits for a consumer that does not acknowledge it.
const IN_VAIN: Duration = Duration::from_millis(200);

/// Both ends of an append that waits.
struct Loop {
    sent: Ledger,
    group: RefCell<Group>,
    consumer: Consumer,
    latencies: Latencies,
}

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    let (topic, start) = (&run.options.topic, (Start::Earliest, run.ledger(run.keys)));
    let group = Group::create(&run.client, topic, start, run.progress).await?;
    let mut ours = Loop {
        sent: run.ledger(run.keys),
        consumer: group.join(&run.server.connect().await?).await?,
        group: RefCell::new(group),
        latencies: Latencies::default(),
    };
    let (mut plain, mut draw) = (Plain::beside(run).await?, random_keys(run.keys));
    let warm_up = warm_up_appends(run.records);
    run.progress.begin("appending, in turns with the baseline", 2 * (warm_up + run.records));
    take_turns(run, &mut ours, &mut plain, draw.by_ref().take(warm_up as usize)).await?;
    ours.latencies = Latencies::default();
    plain.feed.take_latencies();
    let spent = take_turns(run, &mut ours, &mut plain, draw.take(run.records as usize)).await?;

    let lone = plain.feed.take_latencies();
    let p50s = (ours.latencies.percentiles().p50_micros, lone.percentiles().p50_micros);
    run.verdicts.push(Verdict::ratio("p50 over a lone append's", p50s, "µs", Bound::AtMost(2.5)));
    run.sides.push(Side::timed("appends that wait for their ack", spent[0], &ours.latencies));
    run.sides.push(Side::timed("lone appends", spent[1], &lone));

    ours.wait_in_vain(run).await?;
    ours.group.into_inner().check(&run.client, &ours.sent, |_| false).await?;
    run.held.push("no append was answered before the consumer had acknowledged it".into());
    Ok(())
}

/// Appends to each of `keys` on both servers.
async fn take_turns(
    run: &Run<'_>,
    ours: &mut Loop,
    plain: &mut Plain,
    keys: impl Iterator<Item = u32>,
) -> Result<[Spent; 2]> {
    let mut spent = [Spent::default(); 2];
    for turn in keys.collect::<Vec<_>>().chunks(EACH_TURN) {
        let suspended = plain.server.suspend()?;
        spent[0].add(Spent::on(&run.client, ours.append(run, turn)).await?.0);
        drop(suspended);
        let _suspended = run.server.suspend()?;
        spent[1].add(Spent::on(&plain.client, plain.feed.append_each(turn)).await?.0);
    }
    Ok(spent)
}

impl Loop {
    /// Appends to each of `keys` in turn, while the consumer acknowledges.
    async fn append(&mut self, run: &Run<'_>, keys: &[u32]) -> Result<()> {
        let Self { sent, group, consumer, latencies } = self;
        let waited_for = group.borrow().name.clone();
        let produce = async {
            for &key in keys {
                let (name, value, version) = sent.issue(key);
                let (record, start) = (NewRecord::new(name).value(value), Instant::now());
                let appended = run.client.send(record.wait_for(&waited_for)).await?;
                latencies.record(start.elapsed());
                if group.borrow().acked.last(key) != version {
                    return Err(broken(format!(
                        "{name} version {version} was answered before its ack"
                    )));
                }
                sent.check_version(key, version, appended.version)?;
            }
            Ok(())
        };
        let consume = async {
            for _ in keys {
                let delivery = consumer.next().await?;
                group.borrow_mut().ack(delivery)?;
            }
            Ok(())
        };
        tokio::try_join!(biased; produce, consume).map(drop)
    }

    /// Checks that an append does wait, since a quick consumer could hide that it does not.
    async fn wait_in_vain(&mut self, run: &Run<'_>) -> Result<()> {
        let ((name, value, _), group) = (self.sent.issue(0), self.group.get_mut());
        let record = NewRecord::new(name).value(value).wait_for(&group.name).wait_timeout(IN_VAIN);
        match run.client.send(record).await {
            Err(error) if error.kind() == ErrorKind::Unacknowledged => {}
            Err(error) => return Err(error),
            Ok(_) => return Err(broken(format!("{name} was answered, and never acknowledged"))),
        }
        group.ack_until(&mut self.consumer, self.sent.records()).await
    }
}
