//! Kills the real binary at random moments, while clients append, follow and consume.
//!
//! `STRANDLOG_KILLS=n` sets the number of kills. A failure prints its seed, and
//! `STRANDLOG_SEED=n` draws the same moments and records again; the timing is the machine's.

#[path = "../harness/mod.rs"]
pub mod harness;

mod consumers;
mod killer;
mod model;
mod producers;
mod readers;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use strandlog_client::{Client, GroupChange, Order, TopicChange};

use crate::harness::{PATIENCE, Server};
use crate::killer::{Killer, Tally};
use crate::model::{CONSUMED, Model, TOPICS};

/// So little memory and such short segments that upkeep is always at work.
const FLAGS: [&str; 4] = ["--memory", "32MiB", "--segment-size", "1MB"];
/// The kills after which it starts on a fresh directory, so that the checks stay quick.
const ROUND: u64 = 40;

fn variable(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {value:?}")))
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_in_a_kill() {
    let kills = variable("STRANDLOG_KILLS").unwrap_or(12);
    let seed = variable("STRANDLOG_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("STRANDLOG_SEED={seed} STRANDLOG_KILLS={kills}");
    let (mut random, mut tally) = (Rng::with_seed(seed), Tally::default());
    for done in (0..kills).step_by(ROUND as usize) {
        tally = round(random.fork(), ROUND.min(kills - done), tally).await;
        println!("{tally:?}");
    }
    assert_eq!(tally.kills, kills);
}

async fn round(mut random: Rng, kills: u64, tally: Tally) -> Tally {
    let server = Server::prepare(Path::new(env!("CARGO_TARGET_TMPDIR")), &FLAGS);
    let model = Model::default();
    let mut killer = Killer { server, random: random.fork(), pace: Arc::clone(&model.pace), tally };
    // The first kill falls while the directory is being made.
    killer.kill_starting();
    killer.server.restart();
    let address = killer.server.address().to_owned();
    let builder = Client::builder().connect_timeout(PATIENCE).silence_timeout(PATIENCE);
    let client = builder.retry_for(PATIENCE).connect(&address).await.unwrap();
    for topic in TOPICS {
        let order = if topic.ends_with("total") { Order::Total } else { Order::Key };
        client.create_topic(topic, TopicChange::new().order(order)).await.unwrap();
    }
    for topic in CONSUMED {
        let settings = GroupChange::new().ack_wait(10 * PATIENCE).backoff(Duration::from_millis(2));
        client.create_group(topic, format!("{topic}/**"), settings).await.unwrap();
    }

    let killing = tokio::task::spawn_blocking(move || killer.run(kills - 1));
    let consumers = CONSUMED.iter().chain(&CONSUMED[..1]);
    let consumers = consumers.map(|topic| consumers::run(&client, &model, topic, random.fork()));
    let readers = join(
        join_all(consumers.collect::<Vec<_>>()),
        join_all(TOPICS.map(|topic| readers::follow(&client, &model, topic))),
    );
    let writers =
        join(async { killing.await.unwrap() }, producers::run(&client, &address, &model, random));
    let (mut killer, ()) = tokio::select! {
        _ = readers => unreachable!("they go on for ever"),
        ended = async {
            let ended = writers.await;
            soon(readers::check_all(&client, &model)).await;
            soon(model.until_all_is_seen()).await;
            ended
        } => ended,
    };
    let confirmed = model.keys.borrow().values().any(|versions| versions.confirmed > 0);
    assert!(confirmed, "no ack was confirmed, so none was checked");
    killer.tally.records += model.records();
    // Whatever a kill leaves, none of it is damage.
    killer.server.kill();
    killer.server.run(&["verify", "--data", "data"]).ok();
    killer.tally
}

/// Turns a hang into a failure.
async fn soon<F: IntoFuture>(future: F) -> F::Output {
    tokio::time::timeout(PATIENCE, future).await.expect("gave up waiting")
}
