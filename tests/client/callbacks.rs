//! Appends that wait for a group, and the replies that they get.

use std::future::pending;

use futures_util::future::join_all;
use strandlog_client::{
    Client, ErrorKind, GroupChange, Job, Miss, NewRecord, OnExhausted, Result, Start, Ticket,
    TopicChange, limits,
};

use crate::harness::Server;
use crate::proxy::Proxy;
use crate::scene::*;

pub fn waiting(key: &str) -> NewRecord<'_> {
    NewRecord::new(key).value(key).wait_for("g")
}

/// The ticket of `record`, once that is stored.
pub async fn store(client: &Client, record: NewRecord<'_>) -> Ticket {
    let mut ticket = soon(client.producer().push(record)).await.unwrap();
    soon(ticket.stored()).await.unwrap();
    ticket
}

/// The version that it is stored at, and why its wait ended.
pub async fn missed<T>(result: impl Future<Output = Result<T>>) -> (u64, Miss) {
    let error = soon(result).await.err().expect("it succeeded");
    let record = error.unacknowledged().unwrap_or_else(|| panic!("{error}"));
    assert_eq!((error.kind(), &*record.group), (ErrorKind::Unacknowledged, "g"));
    assert!(error.message().contains(&format!("stored at version {}", record.version)), "{error}");
    (record.version.0, record.miss)
}

async fn commit_group(client: &Client, topic: &str, group: Option<&str>) {
    let change = TopicChange::new().commit_group(group.map(str::to_owned));
    if client.set_topic(topic, change.clone()).await.is_err() {
        client.create_topic(topic, change).await.unwrap();
    }
}

async fn until_waiting(client: &Client, records: u64) {
    until(async || client.stats().await.unwrap().get("waiting_records") == Some(records)).await;
}

/// Replies to each record of `g` with its key and version, for as long as the test runs.
async fn echo(client: &Client) {
    let name = async |job: Job| Ok::<_, String>(Some(format!("{}:{}", job.key(), job.version())));
    tokio::spawn(join(client).await.serve(64, name, pending::<()>()));
}

#[tokio::test]
async fn an_append_returns_once_each_of_its_groups_has_acknowledged_it() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new()).await;
    client.create_group("h", "t/*", GroupChange::new()).await.unwrap();
    let ticket = store(&client, waiting("t/a").wait_for("h").wait_for("g")).await;

    let (mut first, mut second) = (join(&client).await, client.consumer("h").await.unwrap());
    let delivery = pull(&mut second).await;
    let record = &delivery.records()[0];
    assert_eq!(kind(delivery.reply(record, [1; limits::REPLY_BYTES + 1])), ErrorKind::BadInput);
    delivery.reply(record, [1; limits::REPLY_BYTES]).unwrap();
    assert!(soon(second.flush()).await.unwrap().is_clean());
    pull(&mut first).await.nack("not yet", Some(MS));
    let delivery = pull(&mut first).await;
    assert!(ticket.try_result().is_none());
    delivery.ack();

    let replied = soon(ticket.replied()).await.unwrap();
    let each = replied.replies.iter().map(|it| (&*it.group, it.value.as_deref(), it.is_known));
    assert!(each.eq([("g", None, true), ("h", Some(&[1; limits::REPLY_BYTES][..]), true)]));
    assert_eq!(replied.appended.version.0, 1);
}

#[tokio::test]
async fn concurrent_appends_and_atomic_runs_each_get_their_own_reply() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new()).await;
    echo(&client).await;
    let keys: Vec<_> = (0..2000).map(|n| format!("t/{}", n % 70)).collect();
    let answers = soon(join_all(keys.iter().map(|key| client.request(waiting(key))))).await;
    for (key, replied) in keys.iter().zip(answers) {
        let replied = replied.unwrap();
        assert_eq!(replied.text().unwrap(), format!("{key}:{}", replied.appended.version));
    }
    let run = soon(client.append_all([waiting("t/r"), NewRecord::new("t/r")])).await.unwrap();
    assert_eq!((run.len(), client.why("g", "t/r").await.unwrap().version), (2, None));
    let mixed = client.append_all([NewRecord::new("t/r"), waiting("t/r")]).await;
    assert_eq!(kind(mixed), ErrorKind::BadInput);
    until_waiting(&client, 0).await;
}

#[tokio::test]
async fn a_reply_that_is_too_long_fails_its_handler() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new().max_attempts(1)).await;
    let wordy = async |_| Ok::<_, String>(Some([0; limits::REPLY_BYTES + 1]));
    tokio::spawn(join(&client).await.serve(1, wordy, pending::<()>()));
    let _ticket = store(&client, waiting("t/a")).await;
    let reason = async || client.why("g", "t/a").await.unwrap().reason;
    until(async || reason().await.is_some_and(|it| it.contains("the limit is 4096"))).await;
}

#[tokio::test]
async fn a_group_that_would_never_get_the_record_refuses_it_alone() {
    let (_server, client) = start().await;
    client.create_group("g", "t/in/*", GroupChange::new()).await.unwrap();
    echo(&client).await;
    let many = (0..9).fold(NewRecord::new("t/in/a"), |record, n| record.wait_for(n.to_string()));
    let records = [
        waiting("t/in/a"),
        waiting("t/out/a"),
        waiting("u/in/a"),
        waiting("t/in/a").wait_for("absent"),
        waiting("t/in/a").wait_for("a/b"),
        many,
        waiting("t/in/a"),
        NewRecord::new("t/out/b"),
    ];
    let results = soon(join_all(records.map(|record| client.send(record)))).await;
    let kinds: Vec<_> = results.into_iter().map(|it| it.err().map(|error| error.kind())).collect();
    let (bad, absent) = (Some(ErrorKind::BadInput), Some(ErrorKind::NotFound));
    assert_eq!(kinds, [None, bad, bad, absent, bad, bad, None, None]);
    assert_eq!(show_by_key(&collect(client.read("t/**")).await), "t/in/a:1 t/in/a:2 t/out/b:1");
    assert_eq!(show(&collect(client.read("u/**")).await), "");
}

#[tokio::test]
async fn a_wait_that_ends_without_an_ack_says_why_and_gives_the_version() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new().max_attempts(1).on_exhausted(OnExhausted::Skip)).await;
    let timed = client.send(waiting("t/a").wait_timeout(20 * MS));
    assert_eq!(missed(timed).await, (1, Miss::TimedOut));
    until_waiting(&client, 0).await;

    let ticket = store(&client, waiting("t/a")).await;
    client.reset_group("g", None, Start::Now).await.unwrap();
    assert_eq!(missed(ticket).await, (2, Miss::Passed));
    let ticket = store(&client, waiting("t/a")).await;
    client.skip("g", "t/a", None).await.unwrap();
    assert_eq!(missed(ticket).await, (3, Miss::Skipped));

    let mut consumer = join(&client).await;
    let ticket = store(&client, waiting("t/a")).await;
    pull(&mut consumer).await.nack("no", None);
    assert_eq!(missed(ticket).await, (4, Miss::Skipped));

    // A dead letter waits for nobody, although its topic has a commit group with no consumer.
    client.create_group("morgue", "dead/**", GroupChange::new()).await.unwrap();
    commit_group(&client, "dead", Some("morgue")).await;
    let policy = OnExhausted::DeadLetter("dead".into());
    client.set_group("g", GroupChange::new().on_exhausted(policy)).await.unwrap();
    let ticket = store(&client, waiting("t/a")).await;
    pull(&mut consumer).await.nack("no", None);
    assert_eq!(missed(ticket).await, (5, Miss::DeadLettered));
    assert_eq!(show(&collect(client.read("dead/**")).await), "dead/t/a:1");

    let ticket = store(&client, waiting("t/a")).await;
    client.delete_topic("t").await.unwrap();
    assert_eq!(missed(ticket).await, (6, Miss::TopicDeleted));
    let ticket = store(&client, waiting("t/a")).await;
    client.delete_group("g").await.unwrap();
    assert_eq!(missed(ticket).await, (1, Miss::GroupDeleted));
}

#[tokio::test]
async fn waiting_appends_hold_up_no_others_and_end_when_nobody_cares() {
    let server = Server::start_with(&["--shards", "1"]);
    let client = connect(server.address()).await;
    group(&client, GroupChange::new()).await;
    // More bytes than its buffer and its credit, in more batches than may be unanswered.
    let (value, mut tickets) = (vec![7; 32 << 10], Vec::new());
    for _ in 0..400 {
        tickets.push(store(&client, waiting("t/a").value(&value)).await);
    }
    assert_eq!(soon(client.append("t/a", "")).await.unwrap().version.0, 401);
    until_waiting(&client, 400).await;
    drop((tickets, client));
    let client = connect(server.address()).await;
    until_waiting(&client, 0).await;

    tokio::select! {
        sent = client.send(waiting("t/b")) => panic!("{sent:?}"),
        () = until_waiting(&client, 1) => {}
    }
    until_waiting(&client, 0).await;
}

#[tokio::test]
async fn a_commit_group_holds_for_a_client_that_knew_the_topic_before() {
    let (_server, client) = start().await;
    append(&client, "t/a").await;
    commit_group(&client, "t", Some("g")).await;
    assert_eq!(kind(soon(client.append("t/a", "")).await), ErrorKind::NotFound);
    group(&client, GroupChange::new()).await;

    let mut producer = client.producer();
    let push = async {
        for n in 0..10_000 {
            producer.push(NewRecord::new(format!("t/{}", n % 50))).await.unwrap();
        }
        producer.flush().await.unwrap();
    };
    let consume = async {
        // The producer stops at its limit until somebody acknowledges.
        until_waiting(&client, 8192).await;
        soon(client.send(NewRecord::new("t/b").no_wait())).await.unwrap();
        echo(&client).await;
    };
    soon(async { tokio::join!(push, consume) }).await;
    assert_eq!(producer.progress().stored, 10_000);
    assert_eq!(client.why("g", "t/49").await.unwrap().version, None);

    client.delete_group("g").await.unwrap();
    commit_group(&client, "t", None).await;
    assert!(soon(client.request(NewRecord::new("t/a"))).await.unwrap().replies.is_empty());
}

#[tokio::test]
async fn a_consumer_may_append_and_wait_while_it_is_waited_for() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new()).await;
    commit_group(&client, "t", Some("g")).await;
    let own = client.clone();
    let relay = move |job: Job| {
        let client = own.clone();
        async move {
            if job.text() != Some("ask") {
                return Ok(Some("inner".to_owned()));
            }
            client.send(NewRecord::new(job.key()).value("noted").no_wait()).await?;
            let inner = client.request(NewRecord::new("t/other")).await?;
            Ok::<_, strandlog_client::Error>(inner.text().map(|text| format!("outer {text}")))
        }
    };
    tokio::spawn(join(&client).await.serve(2, relay, pending::<()>()));
    let replied = soon(client.request(NewRecord::new("t/a").value("ask"))).await.unwrap();
    assert_eq!(replied.text(), Some("outer inner"));
}

#[tokio::test]
async fn a_duplicate_waits_for_the_first_record_with_its_id() {
    let (mut server, client) = start().await;
    group(&client, GroupChange::new()).await;
    let once = |id: &'static str| waiting("t/a").id(id);
    assert_eq!(missed(client.send(once("x").wait_timeout(MS))).await, (1, Miss::TimedOut));
    let again = store(&client, once("x")).await;
    until_waiting(&client, 1).await;
    let mut consumer = join(&client).await;
    let delivery = pull(&mut consumer).await;
    delivery.reply(&delivery.records()[0], "done").unwrap();
    consumer.close().await.unwrap();
    for replied in [soon(again.replied()).await, soon(client.request(once("x"))).await] {
        let replied = replied.unwrap();
        assert_eq!((replied.appended.duplicate, replied.text()), (true, Some("done")));
    }

    let skipped = store(&client, once("y")).await;
    client.skip("g", "t/a", None).await.unwrap();
    assert_eq!(missed(skipped).await, (2, Miss::Skipped));
    assert_eq!(missed(client.send(once("y"))).await, (2, Miss::Skipped));

    server.kill();
    server.restart();
    let replied = soon(client.request(once("x"))).await.unwrap();
    assert_eq!((replied.value(), replied.replies[0].is_known), (None, false));
    assert_eq!(missed(client.send(once("y"))).await, (2, Miss::Unknown));
}

#[tokio::test]
async fn more_duplicates_than_one_call_holds_all_wait() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new()).await;
    let key = format!("t/{}", "\"".repeat(1000));
    let records = || (0..100).map(|id| waiting(&key).id(id.to_string()));
    soon(join_all(records().map(|record| client.send(record.no_wait())))).await;
    let again = join_all(records().map(|record| client.request(record)));
    let consume = async {
        until_waiting(&client, 100).await;
        echo(&client).await;
    };
    for (version, replied) in (1..).zip(soon(async { tokio::join!(again, consume) }).await.0) {
        assert_eq!(replied.unwrap().text().unwrap(), format!("{key}:{version}"));
    }
}

#[tokio::test]
async fn a_wait_goes_on_across_stops_kills_and_lost_answers() {
    let (mut server, direct) = start().await;
    group(&direct, GroupChange::new().backoff(MS)).await;
    let proxy = Proxy::start(&server).await;
    let client = connect(&proxy.address).await;
    let first = store(&client, waiting("t/a")).await;
    server.restart();
    until_waiting(&direct, 1).await;
    server.kill();
    server.restart();
    until_waiting(&direct, 1).await;

    // One loses its verdict, and the other the news that it is stored too.
    proxy.lose_answers();
    let second = client.producer().push(waiting("t/a")).await.unwrap();
    until_waiting(&direct, 2).await;
    echo(&direct).await;
    until_waiting(&direct, 0).await;
    assert!(first.try_result().is_none() && second.try_result().is_none());
    proxy.cut();
    assert_eq!(soon(first.replied()).await.unwrap().text(), Some("t/a:1"));
    assert_eq!(soon(second.replied()).await.unwrap().text(), Some("t/a:2"));
    assert_eq!(collect(direct.read("t/a")).await.len(), 2);
}

#[tokio::test]
async fn replies_survive_connections_that_are_cut_at_any_byte() {
    let (server, direct) = start().await;
    group(&direct, GroupChange::new()).await;
    echo(&direct).await;
    let proxy = Proxy::cutting(&server, || [(); 2].map(|()| fastrand::u64(600..3000))).await;
    let client = connect(&proxy.address).await;
    let one_key = async |key: String| {
        for version in 1..=40 {
            let replied = client.request(waiting(&key)).await.unwrap();
            assert_eq!(replied.text().unwrap(), format!("{key}:{version}"));
        }
    };
    soon(join_all((0..4).map(|n| one_key(format!("t/{n}"))))).await;
    assert!(proxy.connections() > 4);
}

#[tokio::test]
async fn a_server_that_stays_away_cuts_the_wait_off() {
    let mut server = Server::start();
    let client = Client::builder().retry_for(300 * MS).connect(server.address()).await.unwrap();
    group(&client, GroupChange::new()).await;
    let mut producer = client.producer();
    soon(producer.push(waiting("t/a")).await.unwrap().stored()).await.unwrap();
    server.stop();
    assert_eq!(missed(producer.flush()).await, (1, Miss::Interrupted));
    let progress = producer.progress();
    assert_eq!((progress.stored, progress.failed, progress.unacknowledged), (0, 1, 1));
}
