//! Reads of history: terms, merging, cursors and keys.

use futures_util::{FutureExt, TryStreamExt};
use strandlog_client::{Clock, Cursor, ErrorKind, NewRecord};
use tokio::time::Instant;

use crate::proxy::Proxy;
use crate::scene::*;

#[tokio::test]
async fn a_read_gives_what_its_terms_select() {
    let (_server, client) = start().await;
    for (key, event_time) in [("t/a/1", 40), ("t/b/1", 10), ("t/a/1", 20), ("t/ab", 30)] {
        client.send(NewRecord::new(key).event_time(event_time)).await.unwrap();
    }
    let third = collect(client.read("t/**")).await[2].time();
    let all = || client.read("t/**");
    for (read, expected) in [
        (all(), "t/a/1:1 t/b/1:1 t/a/1:2 t/ab:1"),
        (client.read("t/a/1"), "t/a/1:1 t/a/1:2"),
        (client.read("t/*/1"), "t/a/1:1 t/b/1:1 t/a/1:2"),
        (client.read("t/a*"), "t/ab:1"),
        (client.read("t/none"), ""),
        (client.read("none/**"), ""),
        (all().from_version(2), "t/a/1:2"),
        (all().since(third), "t/a/1:2 t/ab:1"),
        (all().until(third), "t/a/1:1 t/b/1:1"),
        (all().clock(Clock::Event).since(20).until(40), "t/a/1:2 t/ab:1"),
        (all().last(), "t/b/1:1 t/a/1:2 t/ab:1"),
        (all().limit(3), "t/a/1:1 t/b/1:1 t/a/1:2"),
        (all().limit(0), ""),
    ] {
        assert_eq!(show(&collect(read.clone()).await), expected, "{read:?}");
    }
    for read in [client.read("*/a"), all().conflate(), all().pace(0.0), all().since(2).until(1)] {
        assert_eq!(kind(read.await), ErrorKind::BadInput);
    }
}

#[tokio::test]
async fn history_is_merged_by_time_and_cancelling_next_loses_nothing() {
    let (_server, client) = start().await;
    fill(&client, 1000, 200_000).await;
    let (mut reader, mut records) = (client.read("t/**").await.unwrap(), Vec::new());
    soon(async {
        loop {
            match reader.next().now_or_never().map(Result::unwrap) {
                Some(Some(record)) => records.push(record),
                Some(None) => break,
                None => tokio::time::sleep(MS).await,
            }
        }
    })
    .await;
    assert_complete(&records, 200_000);
    assert!(records.is_sorted_by_key(|record| record.time()));
}

#[tokio::test]
async fn a_cursor_covers_exactly_what_was_handed_out() {
    let (mut server, client) = start().await;
    fill(&client, 7, 300).await;
    for (read, count) in [(client.read("t/**"), 300), (client.read("t/3"), 43)] {
        let (mut records, mut text) = (Vec::new(), None::<String>);
        for step in 0.. {
            let cursor = text.map(|text| text.parse::<Cursor>().unwrap());
            let mut reader = read.clone().after(cursor).limit(step).await.unwrap();
            let before = records.len();
            while let Some(record) = soon(reader.next()).await.unwrap() {
                records.push(record);
            }
            text = Some(reader.cursor().to_string());
            if step == 5 {
                server.kill();
                server.restart();
            }
            if step > 0 && records.len() == before {
                break;
            }
        }
        assert_complete(&records, count);
    }
}

#[tokio::test]
async fn a_cursor_is_refused_where_it_does_not_belong() {
    let ((_server, client), (_other, stranger)) = (start().await, start().await);
    append(&client, "t/a").await;
    let mut reader = client.read("t/a").await.unwrap();
    take(&mut reader, 1).await;
    let cursor = reader.cursor();

    assert_eq!(kind(stranger.read("t/a").after(cursor.clone()).await), ErrorKind::CursorLost);
    assert_eq!(kind(client.read("u/a").after(cursor.clone()).await), ErrorKind::BadInput);
    client.delete_topic("t").await.unwrap();
    assert_eq!(kind(client.read("t/a").after(cursor.clone()).await), ErrorKind::CursorLost);
    append(&client, "t/a t/a").await;
    assert_eq!(kind(client.read("t/a").after(cursor).await), ErrorKind::CursorLost);
}

#[tokio::test]
async fn a_paced_read_is_never_early() {
    let (_server, client) = start().await;
    for second in [0, 1, 3] {
        client.send(NewRecord::new("t/a").event_time(second * 1_000_000_000)).await.unwrap();
    }
    let began = Instant::now();
    let mut reader = client.read("t/a").clock(Clock::Event).pace(10.0).await.unwrap();
    for due in [0, 100, 300] {
        take(&mut reader, 1).await;
        assert!(began.elapsed() >= due * MS);
    }
}

#[tokio::test]
async fn reads_and_key_lists_go_on_across_cut_connections() {
    let (server, direct) = start().await;
    fill(&direct, 60_000, 120_000).await;
    let proxy = Proxy::cutting(&server, || [u64::MAX, 700_000]).await;
    let client = connect(&proxy.address).await;

    let stream = client.read("t/**").await.unwrap().into_stream();
    assert_complete(&soon(stream.try_collect::<Vec<_>>()).await.unwrap(), 120_000);
    let last = collect(client.read("t/**").last()).await;
    assert!(last.iter().all(|record| record.version().0 == 2));
    assert_eq!(last.len(), 60_000);

    let keys = soon(client.keys("t/*").await.unwrap().collect()).await.unwrap();
    let mut expected: Vec<_> = (0..60_000).map(|n| format!("t/{n}")).collect();
    expected.sort();
    assert!(keys.iter().map(|info| &info.key).eq(&expected));
    assert!(keys.iter().all(|info| info.version.0 == 2));
    assert_eq!(client.count_keys("t/599*").await, Ok(111));
    assert!(proxy.connections() > 4);
}
