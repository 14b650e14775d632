//! `append-expect` and `append-id`: each append has an expected version, or an id.

use futures_util::future::try_join_all;
use strandlog_client::{ErrorKind, NewRecord, Version};
use strandlog_model::Result;

use super::Run;
use super::plain::Plain;
use crate::data::{Keys, id, random_keys};
use crate::feed::Guard;
use crate::ledger::{Ledger, broken};
use crate::report::{Bound, Verdict};

/// The records that are sent again afterwards, from all over the run.
const REPEATS: u64 = 1000;

pub async fn run(run: &mut Run<'_>, guard: Guard) -> Result<()> {
    let (name, target, answer) = match guard {
        Guard::Id => ("appends with ids", 0.5, "duplicates"),
        _ => ("appends that expect a version", 0.8, "conflicts"),
    };
    let (mut feed, mut plain) = (run.feed(run.keys), Plain::beside(run).await?);
    feed.guard = guard;
    let sides = plain.race(run, &mut feed, [name, "plain appends"]).await?;
    drop(plain);
    let (figure, speeds) =
        ("speed over that of plain appends", (sides[0].speed(), sides[1].speed()));
    run.verdicts.push(Verdict::ratio(figure, speeds, "records/s", Bound::AtLeast(target)));
    run.sides.extend(sides);

    // A server that ignored the guards would be the fastest.
    run.progress.begin("sending some again", REPEATS);
    let (mut versions, stride) = (vec![0; run.keys as usize], run.records / REPEATS);
    let sent = random_keys(run.keys).map(|key| {
        versions[key as usize] += 1;
        (key, versions[key as usize])
    });
    let some = sent.step_by(stride as usize).take(REPEATS as usize);
    try_join_all(some.map(|record| repeat(run, guard, record, &feed.sent))).await?;
    let stored = run.client.topic_usage(&run.options.topic).await?.records;
    if stored != run.records {
        return Err(broken(format!("the topic has {stored} records of {} sent", run.records)));
    }
    run.held.push(format!("{REPEATS} that were sent again were {answer}, and were not stored"));
    Ok(())
}

/// Sends a record again with the guard that it had, and checks that the guard stops it.
async fn repeat(
    run: &Run<'_>,
    guard: Guard,
    (key, version): (u32, u32),
    sent: &Ledger,
) -> Result<()> {
    let name = Keys::of(&run.options.topic).name(key).to_owned();
    let (record, own_id) = (NewRecord::new(&name), id(key, version));
    let record = match guard {
        Guard::Id => record.id(&own_id),
        _ => record.expect_version(u64::from(version - 1)),
    };
    let is_stopped = match run.client.send(record).await {
        Ok(appended) => appended.duplicate && appended.version == Version(version.into()),
        Err(error) if error.kind() == ErrorKind::Conflict => {
            error.current_version() == Some(Version(sent.last(key).into()))
        }
        Err(error) => return Err(error),
    };
    run.progress.advance(1);
    is_stopped.then_some(()).ok_or_else(|| {
        broken(format!("{name} version {version} was sent again, and got the wrong answer"))
    })
}
