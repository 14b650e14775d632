//! How the client finds a shard, against scripted nodes. None of this needs etcd.

mod mock;
mod secrets;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use strandlog_client::{Client, ClientBuilder, ErrorKind, Pattern, Request, Selection, ShardId};
use tokio::time::sleep;

use self::mock::Stance::*;
use self::mock::{Mocks, SHARDS};
use crate::fleet::{block_on, runtime};
use crate::harness::wait_until;

const MS: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// One that no timeout ever helps.
fn patient() -> ClientBuilder {
    Client::builder().connect_timeout(HOUR).silence_timeout(HOUR).retry_for(HOUR)
}

fn connect(mocks: &Mocks, node: usize) -> Client {
    block_on(patient().connect(mocks.address(node))).unwrap()
}

/// The node that answers for `shard`.
fn server_of(client: &Client, shard: u16) -> u32 {
    block_on(client.epoch(ShardId(shard))).unwrap().0
}

#[test]
fn any_node_leads_to_the_owner_which_is_then_asked_first() {
    let mocks = Mocks::start(&[Names(1), Names(2), Serves]);
    let client = connect(&mocks, 0);
    assert_eq!((server_of(&client, 0), server_of(&client, 5)), (2, 2));
    assert_eq!(client.nodes(), mocks.script().addresses);

    // Its farewell names its successor.
    mocks.set(&[Dead, Serves, Names(1)]);
    assert_eq!((server_of(&client, 0), server_of(&client, 5)), (1, 1));
}

#[test]
fn lookups_go_to_the_near_shard_and_changes_to_the_first() {
    let mocks = Mocks::start(&[Serves]);
    block_on(async {
        let client = patient().near(|| ShardId(3)).connect(mocks.address(0)).await.unwrap();
        client.topics().await.unwrap();
        assert_eq!(mocks.count(0, "dial"), 1);
        client.delete_topic("t").await.unwrap();
    });
    let shard = |op| mocks.heard(0, op)[0]["shard"].clone();
    assert_eq!(["hello", "list_topics", "delete_topic"].map(shard), [3, 3, 0]);
}

#[test]
fn nodes_that_name_each_other_are_asked_at_a_pace_until_patience_ends() {
    let (mocks, began) = (Mocks::start(&[Names(1), Names(0)]), Instant::now());
    let error = block_on(patient().retry_for(600 * MS).connect(mocks.address(0))).unwrap_err();
    assert_eq!((error.kind(), error.redirect()), (ErrorKind::Unavailable, None));
    let (dials, elapsed) = (mocks.count(0, "dial") as u128, began.elapsed().as_millis());
    assert!(elapsed >= 600 && dials <= 6 + elapsed / 80, "{dials} in {elapsed} ms");
}

#[test]
fn a_first_connection_waits_out_a_failover_or_says_what_is_wrong() {
    let mocks = Mocks::start(&[Names(1), Dead, Names(1)]);
    let hasty = || block_on(patient().retry_for(MS).connect(mocks.address(0))).unwrap_err();
    let error = hasty().to_string();
    assert!(error.contains(&mocks.address(1)) && error.contains("lease"), "{error}");
    assert!(!error.contains("strandlog serve"), "{error}");
    mocks.set(&[NoOwner, Dead, NoOwner]);
    assert!(hasty().message().contains("no node has room"));

    let told = Arc::new(Mutex::new(Vec::new()));
    let log = told.clone();
    let builder = patient().on_trouble(move |error, _| log.lock().unwrap().push(error.clone()));
    let connecting = runtime().spawn(builder.connect(mocks.address(0)));
    wait_until("it has asked a few times", || told.lock().unwrap().len() > 2);
    mocks.set(&[Names(2), Dead, Serves]);
    assert_eq!(server_of(&block_on(connecting).unwrap().unwrap(), 0), 2);
}

#[test]
fn a_node_that_has_lost_etcd_is_no_authority_and_its_reason_is_kept() {
    for stances in [[LostEtcd, Dead, Dead], [Names(2), Dead, LostEtcd]] {
        // A client for each, since a search that is under way would hear some of both.
        let mocks = Mocks::start(&[LostEtcd, Dead, Serves]);
        let client =
            block_on(patient().retry_for(Duration::ZERO).connect(mocks.address(0))).unwrap();
        assert_eq!(server_of(&client, 0), 2);
        mocks.set(&stances);
        let error = block_on(client.epoch(ShardId(1))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.message().contains("etcd is out of reach"), "{error}");
    }
}

#[test]
fn a_silent_address_holds_up_no_cluster_but_keeps_its_place_among_lone_servers() {
    let mocks = Mocks::start(&[Frozen, Serves]);
    let both = mocks.script().addresses.join(",");
    assert_eq!(server_of(&block_on(patient().connect(&both)).unwrap(), 3), 1);

    mocks.set(&[Frozen, Lone]);
    let greeted = mocks.count(1, "hello");
    let connecting = runtime().spawn(patient().connect(both));
    wait_until("the second has answered", || mocks.count(1, "hello") > greeted);
    std::thread::sleep(50 * MS);
    mocks.set(&[Lone, Lone]);
    let client = block_on(connecting).unwrap().unwrap();
    assert_eq!((client.identity(), client.nodes().len()), ("0", 0));
}

#[test]
fn a_silent_owner_keeps_its_connections_until_another_node_serves() {
    let mocks = Mocks::start(&[Serves, Names(0)]);
    let client = connect(&mocks, 0);
    let ask_all = || {
        let client = client.clone();
        let all =
            async move { try_join_all((0..SHARDS).map(|it| client.epoch(ShardId(it)))).await };
        runtime().spawn(all)
    };
    let served_by = |asked, node| {
        let epochs: Result<Result<Vec<strandlog_client::Epoch>, _>, _> = block_on(asked);
        assert!(epochs.unwrap().unwrap().iter().all(|epoch| epoch.0 == node));
    };
    served_by(ask_all(), 0);

    mocks.set(&[Frozen, Names(0)]);
    let (asked, dials, before) = (ask_all(), mocks.count(0, "dial"), mocks.count(1, "dial"));
    wait_until("all look elsewhere", || mocks.count(1, "dial") > before + 2 * SHARDS as usize);
    let (began, before) = (Instant::now(), mocks.count(1, "dial"));
    std::thread::sleep(1000 * MS);
    // One search asks for all, and each of the others once a second.
    let (looks, seconds) = (mocks.count(1, "dial") - before, began.elapsed().as_secs_f64());
    assert!(looks as f64 <= (seconds + 1.0) * f64::from(SHARDS + 13), "{looks} in {seconds} s");
    mocks.set(&[Serves, Names(0)]);
    served_by(asked, 0);
    assert_eq!(mocks.count(0, "dial"), dials);

    mocks.set(&[Frozen, Serves]);
    served_by(ask_all(), 1);
}

#[test]
fn what_cannot_be_repeated_is_sent_again_only_after_an_orderly_end() {
    for (end, outcome) in [(Names(1), Ok(())), (LostEtcd, Err(ErrorKind::OutcomeUnknown))] {
        let mocks = Mocks::start(&[Serves, Names(0)]);
        let client = connect(&mocks, 0);
        mocks.script().ignored.push("delete_group");
        let deleting = runtime().spawn(async move { client.delete_group("g").await });
        wait_until("it is sent", || mocks.count(0, "delete_group") == 1);
        mocks.set(&[end, Serves]);
        mocks.script().ignored.clear();
        assert_eq!(block_on(deleting).unwrap().map_err(|error| error.kind()), outcome);
        assert_eq!(mocks.count(1, "delete_group"), usize::from(outcome.is_ok()));
    }
}

#[test]
fn a_stream_that_is_turned_away_leaves_a_delete_time_for_its_answer() {
    let mocks = Mocks::start(&[Serves]);
    let client = connect(&mocks, 0);
    mocks.script().ignored.push("delete_group");
    let selection = Selection::new(Pattern::new("t/**").unwrap());
    let _reader = client.read_shard(ShardId(0), selection, None, 1).unwrap();
    let own = client.clone();
    let deleting = runtime().spawn(async move { own.delete_group("g").await });
    wait_until("it is sent", || mocks.count(0, "delete_group") == 1);
    mocks.script().ends_reads = true;
    block_on(client.ping()).unwrap();
    mocks.script().ignored.clear();
    block_on(deleting).unwrap().unwrap();
    wait_until("it connects anew", || mocks.count(0, "hello") == 2);
}

#[test]
fn an_idle_client_outlives_every_node_that_it_was_told_of() {
    let mocks = Mocks::start(&[Serves, Dead, Dead]);
    mocks.script().listed = vec![0];
    let client = connect(&mocks, 0);
    for (nodes, stances) in [([0, 1], [Dead, Serves, Dead]), ([1, 2], [Dead, Dead, Serves])] {
        mocks.script().listed = nodes.into();
        let addresses = nodes.map(|node| mocks.address(node));
        wait_until("it has heard of the new node", || client.nodes() == addresses);
        mocks.set(&stances);
    }
    assert_eq!(server_of(&client, 7), 2);
}

#[test]
fn a_lobby_takes_calls_side_by_side_and_sends_none_twice() {
    let mocks = Mocks::start(&[Serves]);
    let lobby = block_on(patient().lobby(mocks.address(0))).unwrap();
    let ask = |question: Value, bytes: usize| {
        let file = vec![0; bytes].into();
        lobby.call::<Value>(Request::Peer { service: "echo".to_owned(), question, file })
    };
    mocks.script().ignored.push("drain_node");
    let own = lobby.clone();
    let draining = runtime().spawn(async move { own.drain("a:1").await });
    block_on(async {
        let answers = try_join_all((0..600).map(|it| ask(it.into(), it))).await.unwrap();
        assert!(answers.into_iter().eq((0..600).map(|it| json!([it, it]))));
        assert_eq!(ask(1.into(), 10 << 20).await, Ok(json!([1, 10 << 20])));
        for (question, bytes) in [(1.into(), (10 << 20) + 1), ("q".repeat(32 << 10).into(), 0)] {
            assert_eq!(ask(question, bytes).await.unwrap_err().kind(), ErrorKind::BadInput);
        }
    });
    wait_until("it is sent", || mocks.count(0, "drain_node") == 1);
    assert!(!lobby.is_closed());
    mocks.set(&[Dead]);
    assert_eq!(block_on(draining).unwrap().unwrap_err().kind(), ErrorKind::Unavailable);
    mocks.set(&[Serves]);
    assert_eq!(block_on(lobby.resume("a:1")).unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!((lobby.is_closed(), mocks.count(0, "dial")), (true, 1));
}

#[test]
fn a_lobby_whose_node_falls_silent_is_lost() {
    let mocks = Mocks::start(&[Serves]);
    block_on(async {
        let lobby = patient().silence_timeout(300 * MS).lobby(mocks.address(0)).await.unwrap();
        mocks.set(&[Frozen]);
        sleep(20 * MS).await;
        assert!(lobby.cluster_status().await.unwrap_err().message().contains("silent"));
    });
}
