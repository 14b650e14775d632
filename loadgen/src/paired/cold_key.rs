//! `cold-key`: the requests for a key that is only in the store, by its places and its records.
//!
//! A place is a short stretch of the log, and so is in one chunk or two. Each key is read from a
//! server that has just been restored, so its requests include those for the index and the maps.

use strandlog_model::Result;

use super::Run;
use crate::data::{Keys, random_keys};
use crate::ledger::{Ledger, broken};
use crate::report::{Bound, Side, Verdict};
use crate::spent::Spent;

/// The places of the log, at even distances.
const PLACES: u64 = 64;
/// The records of a place. One in four can be a probe's, so a probe's never lie side by side.
const PLACE_RECORDS: u64 = 400;

/// A key that is read.
#[derive(Clone, Copy)]
struct Probe {
    /// How many places hold it.
    places: u64,
    /// Its records in each.
    each: u64,
}

/// The baseline, one with more records in the same places, and one in more places.
const PROBES: [Probe; 3] = [
    Probe { places: PLACES / 4, each: 1 },
    Probe { places: PLACES / 4, each: PLACE_RECORDS / 4 },
    Probe { places: PLACES, each: 1 },
];

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    let sent = {
        let mut feed = run.feed(run.keys + PROBES.len() as u32);
        run.progress.begin("filling", run.records);
        feed.flood(layout(run.records, run.keys)).await?;
        feed.sent
    };
    run.server.stop()?;
    let mut requests = [0.0; PROBES.len()];
    for (place, probe) in PROBES.into_iter().enumerate() {
        requests[place] = read(run, (run.keys + place as u32, probe), &sent).await? as f64;
    }
    let [usual, denser, wider] = requests;
    for (figure, requests, most) in [
        ("requests for 100 times the records in the same chunks", denser, 1.5),
        ("requests for a key in 4 times the chunks", wider, 4.0),
    ] {
        run.verdicts.push(Verdict::ratio(
            figure,
            (requests, usual),
            "requests",
            Bound::AtMost(most),
        ));
    }
    run.held.push("after a restore, each key came whole from the store".into());
    Ok(())
}

/// Reads and checks `key` after a restore, and gives the requests that this made of the store.
async fn read(run: &mut Run<'_>, (key, probe): (u32, Probe), sent: &Ledger) -> Result<u64> {
    let records = probe.places * probe.each;
    let what = format!("a key of {records} records in {} places", probe.places);
    run.progress.begin(&format!("reading {what}"), records);
    run.restore().await?;
    let name = Keys::of(&run.options.topic).name(key).to_owned();
    let (mut received, before) =
        (run.ledger(run.keys + PROBES.len() as u32), run.settled_requests().await?);
    let work = async { received.receive_all(run.client.read(&name).await?, run.progress).await };
    let (spent, ()) = Spent::on(&run.client, work).await?;
    received.check_complete(sent, |other| other != key)?;
    if received.records() != records {
        return Err(broken(format!(
            "{name} gave {} records, not its {records}",
            received.records()
        )));
    }
    run.sides.push(Side::new(&what, records, spent));
    match run.settled_requests().await? - before {
        0 => Err(broken(format!("{name} was not cold: it took no request"))),
        requests => Ok(requests),
    }
}

/// The key of each record. The probes have the numbers that follow those of `keys` others.
fn layout(records: u64, keys: u32) -> impl Iterator<Item = u32> {
    let stride = records / PLACES;
    (0..records).zip(random_keys(keys)).map(move |(at, other)| {
        let (place, slot, number) = (at / stride, at % stride / 4, at % stride % 4);
        let is_its = |probe: &&Probe| {
            place < PLACES && place.is_multiple_of(PLACES / probe.places) && slot < probe.each
        };
        PROBES.get(number as usize).filter(is_its).map_or(other, |_| keys + number as u32)
    })
}
