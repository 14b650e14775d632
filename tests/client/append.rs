//! Appends: what is stored, in which order, and what is refused.

use futures_util::future::join_all;
use strandlog_client::{Client, ErrorKind, NewRecord, Timestamp, Version, limits};

use crate::harness::Server;
use crate::scene::*;

#[tokio::test]
async fn every_part_of_a_record_comes_back() {
    let (_server, client) = start().await;
    let full = NewRecord::new("t/büro").value(b"\xff\0").id("i").event_time(-5);
    let full = full.header("a", "1").null_header("b").header("a", "");
    let appended = client.send(full).await.unwrap();
    client.send(NewRecord::new("t/büro")).await.unwrap();
    client.append("t/büro", "").await.unwrap();

    let [full, null, empty] = &collect(client.read("t/büro")).await[..] else { panic!() };
    assert_eq!((full.key(), full.version(), full.time()), ("t/büro", Version(1), appended.time));
    assert_eq!(
        (full.event_time(), full.id(), full.seq()),
        (Some(Timestamp(-5)), Some(&b"i"[..]), None)
    );
    let headers: Vec<_> = full.headers().collect();
    assert_eq!(headers, [("a", Some(&b"1"[..])), ("b", None), ("a", Some(b""))]);
    assert_eq!(
        [full.value(), null.value(), empty.value()],
        [Some(&b"\xff\0"[..]), None, Some(b"")]
    );
}

#[tokio::test]
async fn a_conflict_gives_the_real_version_and_an_id_the_first() {
    let (_server, client) = start().await;
    let record = || NewRecord::new("t/a").value("v");
    assert_eq!(client.send(record().id("x").expect_version(0)).await.unwrap().version.0, 1);
    let error = client.send(record().expect_version(0)).await.unwrap_err();
    assert_eq!((error.kind(), error.current_version()), (ErrorKind::Conflict, Some(Version(1))));
    assert_eq!(client.send(record().expect_version(1)).await.unwrap().version.0, 2);
    let again = client.send(record().id("x")).await.unwrap();
    assert_eq!((again.version.0, again.duplicate), (1, true));
    assert_eq!(show(&collect(client.read("t/**")).await), "t/a:1 t/a:2");
}

#[tokio::test]
async fn concurrent_appends_are_stored_in_the_order_of_their_first_poll() {
    let server = Server::start();
    // Little room, so that most of them wait for it.
    let client = Client::builder().append_buffer(2000).connect(server.address()).await.unwrap();
    let appends = (0..3000).map(|n| client.append("t/a", n.to_string()));
    for (n, appended) in (1..).zip(soon(join_all(appends)).await) {
        assert_eq!(appended.unwrap().version.0, n);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn producers_on_several_threads_share_a_client() {
    let (_server, client) = start().await;
    let tasks = (0..4).map(|task| {
        let mut producer = client.producer();
        tokio::spawn(async move {
            let mut tickets = Vec::new();
            for n in 0..20_000 {
                let key = format!("t{}/{task}/{}", n % 3, n % 30);
                tickets.push(producer.push(NewRecord::new(&key).value(&[7; 100])).await.unwrap());
            }
            for (n, ticket) in (0..).zip(tickets) {
                assert_eq!(ticket.await.unwrap().version.0, n / 30 + 1);
            }
            producer.progress().stored
        })
    });
    for stored in soon(join_all(tasks)).await {
        assert_eq!(stored.unwrap(), 20_000);
    }
}

#[tokio::test]
async fn a_producer_counts_its_records_and_names_the_first_that_failed() {
    let (_server, client) = start().await;
    let mut producer = client.producer();
    assert_eq!(kind(producer.push(NewRecord::new("t//a")).await), ErrorKind::BadInput);
    for n in 0..100 {
        let record = NewRecord::new(format!("t/{}", n % 90)).id("once");
        let record = if n % 20 == 17 && n < 90 { record.expect_version(9) } else { record };
        producer.push(record).await.unwrap();
    }
    let error = soon(producer.flush()).await.unwrap_err();
    let progress = producer.progress();
    assert_eq!((progress.stored, progress.duplicates, progress.failed), (86, 10, 4));
    assert!(error.message().starts_with("t/17 is at version 0, not 9"), "{error}");
    assert_eq!(progress.first_failure, Some((17, error)));
    assert_eq!(producer.flush().await, Ok(()));
}

#[tokio::test]
async fn what_was_pushed_is_sent_though_the_client_is_dropped() {
    let (_server, client) = start().await;
    let mut producer = client.producer();
    let mut tickets = Vec::new();
    for n in 0..10 {
        tickets.push(producer.push(NewRecord::new(format!("t/{n}"))).await.unwrap());
    }
    drop((client, producer));
    assert!(soon(join_all(tickets)).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn values_of_eight_mebibytes_pass_and_larger_ones_are_refused() {
    let (_server, client) = start().await;
    let mut value = vec![0; limits::VALUE_BYTES + 1];
    fastrand::Rng::with_seed(1).fill(&mut value);
    assert_eq!(kind(client.append("t/a", &value).await), ErrorKind::BadInput);
    value.pop();

    let values = [&value[..], b"small", &value[..], &value[..]];
    for appended in soon(join_all(values.map(|value| client.append("t/a", value)))).await {
        appended.unwrap();
    }
    group(&client, Default::default()).await;
    let delivered = drain(&mut join(&client).await, 4).await;
    for records in
        [collect(client.read("t/a")).await, collect(client.read("t/**")).await, delivered]
    {
        assert!(records.iter().map(|record| record.value().unwrap()).eq(values));
    }
}

#[tokio::test]
async fn an_atomic_append_is_stored_whole_or_not_at_all() {
    let (_server, client) = start().await;
    let three = |expected: u64| {
        let record = NewRecord::new("t/a");
        [record.clone().expect_version(expected), record.clone(), record]
    };
    let versions: Vec<_> = client.append_all(three(0)).await.unwrap();
    assert!(versions.iter().map(|appended| appended.version.0).eq(1..=3));
    let error = client.append_all(three(2)).await.unwrap_err();
    assert_eq!(error.current_version(), Some(Version(3)));

    let many = vec![NewRecord::new("t/a"); limits::BATCH_RECORDS + 1];
    for refused in [
        &["t/a", "t/b"].map(NewRecord::new)[..],
        &["new/a", "new/b"].map(NewRecord::new),
        &["t/a", "u/a"].map(NewRecord::new),
        &[NewRecord::new("t/a"), NewRecord::new("t/a").id("late")],
        &many,
    ] {
        assert_eq!(kind(client.append_all(refused).await), ErrorKind::BadInput);
    }
    assert_eq!(show(&collect(client.read("t/**")).await), "t/a:1 t/a:2 t/a:3");
    assert_eq!(client.topics().await.unwrap().len(), 1);
    assert_eq!(soon(client.append_all(&many[1..])).await.unwrap().len(), limits::BATCH_RECORDS);
}

#[tokio::test]
async fn a_total_topic_keeps_one_order_across_its_keys() {
    let (_server, client) = start().await;
    total_topic(&client, "t").await;
    fill(&client, 50, 10_000).await;
    let both = [("t/x", "10000"), ("t/y", "10001")].map(|(k, v)| NewRecord::new(k).value(v));
    let appended = client.append_all(both).await.unwrap();
    assert_eq!([appended[0].seq, appended[1].seq], [Some(10_000), Some(10_001)]);

    let records = collect(client.read("t/**")).await;
    assert!(records.iter().map(number).eq(0..10_002));
    assert!(records.iter().all(|record| record.seq() == Some(number(record))));
}

#[tokio::test]
async fn appends_follow_a_topic_that_was_replaced() {
    let (server, client) = start().await;
    let admin = connect(server.address()).await;
    fill(&client, 10, 10).await;
    admin.delete_topic("t").await.unwrap();
    total_topic(&admin, "t").await;
    fill(&client, 10, 50_000).await;
    let records = collect(client.read("t/**")).await;
    assert_complete(&records, 50_000);
    assert!(records.iter().all(|record| number(record) / 10 + 1 == record.version().0));

    admin.delete_topic("t").await.unwrap();
    let both = ["t/x", "t/y"].map(NewRecord::new);
    assert_eq!(kind(soon(client.append_all(both)).await), ErrorKind::BadInput);
    assert_eq!(soon(client.append("t/1", "")).await.unwrap().version.0, 1);
}

#[tokio::test]
async fn appends_go_on_after_idle_credit_went_back() {
    let (_server, client) = start().await;
    fill(&client, 100, 50_000).await;
    tokio::time::sleep(2000 * MS).await;
    fill(&client, 100, 50_000).await;
    assert_eq!(client.topic_usage("t").await.unwrap().records, 100_000);
}
