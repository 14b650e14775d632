//! Expected versions and ids hold wherever the key's head and its ids are kept.

use std::time::Duration;

use strandlog_client::{Client, NewRecord, TopicChange};

use crate::harness::Server;
use crate::scene::*;

/// Gives `t/{key}` the versions 1 to 3: one record with the id `one`, and a run with the id `run`.
async fn plant(client: &Client, key: &str) {
    let record = || NewRecord::new(format!("t/{key}"));
    client.send(record().id("one").expect_version(0)).await.unwrap();
    client.append_all([record().id("run").expect_version(1), record()]).await.unwrap();
}

/// Plants a key for each first question that [`check`] asks, since any brings its head into memory.
async fn plant_all(client: &Client, round: &str) {
    for question in ["single", "run", "retry", "right"] {
        plant(client, &format!("{round}/{question}")).await;
    }
}

async fn check(client: &Client, round: &str) {
    let record = |question: &str| NewRecord::new(format!("t/{round}/{question}"));
    let conflict = soon(client.send(record("single").expect_version(0))).await.unwrap_err();
    assert_eq!(conflict.current_version(), Some(3.into()));
    let conflict = soon(client.append_all([record("run").expect_version(2), record("run")])).await;
    assert_eq!(conflict.unwrap_err().current_version(), Some(3.into()));

    let retry = soon(client.send(record("retry").id("one").expect_version(0))).await.unwrap();
    let run = [record("retry").id("run").expect_version(1), record("retry")];
    let retries = [vec![retry], soon(client.append_all(run)).await.unwrap()].concat();
    assert!(retries.iter().map(|it| (it.version.0, it.duplicate)).eq([1, 2, 3].map(|v| (v, true))));

    let run = soon(client.append_all([record("right").expect_version(3), record("right")])).await;
    assert_eq!(run.unwrap()[1].version.0, 5);
    assert_complete(&collect(client.read(format!("t/{round}/*"))).await, 4 * 3 + 2);
}

async fn figure(client: &Client, name: &str) -> u64 {
    client.stats().await.unwrap().get(name).unwrap()
}

#[tokio::test]
async fn they_hold_after_leaving_memory_and_across_kills_and_stops() {
    let mut server = Server::start_with(&["--shards", "1", "--memory", "16MiB"]);
    let client = connect(server.address()).await;
    for round in ["evicted", "killed", "stopped"] {
        plant_all(&client, round).await;
    }
    // Several times what the memtables and the head cache hold.
    let mut producer = client.producer();
    for n in 0..40_000 {
        producer.push(NewRecord::new(format!("t/other/{n:0>100}")).id("id")).await.unwrap();
    }
    soon(producer.flush()).await.unwrap();
    until(async || figure(&client, "index_flushes").await > 2).await;
    let lookups = figure(&client, "index_lookups").await;
    let conflict = client.send(NewRecord::new("t/evicted/single").expect_version(9)).await;
    assert!(conflict.is_err() && figure(&client, "index_lookups").await > lookups);
    check(&client, "evicted").await;

    plant_all(&client, "logged").await;
    server.kill();
    server.restart();
    check(&client, "killed").await;
    check(&client, "logged").await;
    server.restart();
    check(&client, "stopped").await;
}

#[tokio::test]
async fn they_hold_when_the_records_are_only_in_the_store() {
    let bucket = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let url = format!("file://{}", bucket.path().display());
    let mut former = Server::start_with(&["--store", &url]);
    let client = connect(former.address()).await;
    plant_all(&client, "checkpointed").await;
    former.restart();
    plant_all(&client, "flushed").await;
    soon(client.flush_to_store()).await.unwrap();
    former.kill();

    let server = Server::start_with(&["--store", &url, "--restore"]);
    let client = connect(server.address()).await;
    check(&client, "checkpointed").await;
    check(&client, "flushed").await;
}

#[tokio::test]
async fn an_id_belongs_to_its_key_and_is_forgotten_after_the_window() {
    let (_server, client) = start().await;
    let window = Duration::from_secs(1);
    client.create_topic("t", TopicChange::new().dedupe_window(window)).await.unwrap();
    let send = async |key: &str| client.send(NewRecord::new(key).id("x")).await.unwrap();
    let first = send("t/a").await;
    assert!(!send("t/b").await.duplicate);
    until(async || {
        let again = send("t/a").await;
        assert_eq!(again.duplicate, again.time.since(first.time) <= window);
        !again.duplicate
    })
    .await;
    assert_eq!(show(&collect(client.read("t/a")).await), "t/a:1 t/a:2");
}
