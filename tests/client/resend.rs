//! Whatever happens to the connection or the server, a record is stored once.

use strandlog_client::{Client, ErrorKind, NewRecord, Producer, Ticket};

use crate::harness::Server;
use crate::proxy::Proxy;
use crate::scene::*;

const KEYS: u64 = 100;

async fn push(producer: &mut Producer, n: u64) -> Ticket {
    let record = NewRecord::new(format!("t/{}", n % KEYS)).value(format!("{n:100}"));
    soon(producer.push(record)).await.unwrap()
}

/// Checks that each push got, and is stored at, the version that it would have had undisturbed.
async fn check(tickets: Vec<Ticket>, server: &Server) {
    let count = tickets.len();
    for (n, ticket) in (0..).zip(tickets) {
        let appended = soon(ticket).await.unwrap();
        assert_eq!((appended.version.0, appended.duplicate), (n / KEYS + 1, false));
    }
    let records = collect(connect(server.address()).await.read("t/**")).await;
    assert_complete(&records, count);
    assert!(records.iter().all(|record| number(record) / KEYS + 1 == record.version().0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn appends_survive_kills_and_clean_stops() {
    let (mut server, client) = start().await;
    let (mut producer, mut tickets) = (client.producer(), Vec::new());
    for n in 0..120_000 {
        tickets.push(push(&mut producer, n).await);
        if n % 20_000 == 19_000 {
            // Some are stored by now, and some on their way.
            until(async || producer.progress().stored > n - 15_000).await;
            if n % 60_000 < 40_000 {
                server.kill();
            }
            server.restart();
        }
    }
    check(tickets, &server).await;
}

#[tokio::test]
async fn appends_survive_connections_that_are_cut_at_any_byte() {
    let server = Server::start();
    let mut random = fastrand::Rng::with_seed(7);
    let allowance = move || [random.u64(100..2_000_000), random.u64(300..20_000)];
    let proxy = Proxy::cutting(&server, allowance).await;
    let (mut producer, mut tickets) = (connect(&proxy.address).await.producer(), Vec::new());
    for n in 0..60_000 {
        tickets.push(push(&mut producer, n).await);
    }
    check(tickets, &server).await;
    assert!(proxy.connections() > 4);
}

#[tokio::test]
async fn a_stored_batch_whose_answer_was_lost_gets_that_answer_after_a_kill() {
    let (mut server, direct) = start().await;
    let proxy = Proxy::start(&server).await;
    let mut producer = connect(&proxy.address).await.producer();
    let record = || NewRecord::new("t/a");
    soon(producer.push(record()).await.unwrap()).await.unwrap();

    proxy.lose_answers();
    let stored = producer.push(record().expect_version(1)).await.unwrap();
    let conflict = producer.push(record().expect_version(3)).await.unwrap();
    until(async || collect(direct.read("t/a")).await.len() == 2).await;
    append(&direct, "t/a").await;
    server.kill();
    server.restart();

    let records = collect(direct.read("t/a")).await;
    let stored = soon(stored).await.unwrap();
    assert_eq!((stored.version.0, stored.time), (2, records[1].time()));
    assert_eq!(soon(conflict).await.unwrap_err().current_version(), Some(2.into()));
    assert_eq!(collect(direct.read("t/a")).await.len(), 3);
}

#[tokio::test]
async fn past_the_deadline_a_sent_append_is_unknown_and_the_producer_halts_until_flushed() {
    let mut server = Server::start();
    let proxy = Proxy::start(&server).await;
    let client = Client::builder().retry_for(300 * MS).connect(&proxy.address).await.unwrap();
    let mut producer = client.producer();
    soon(producer.push(NewRecord::new("t/a")).await.unwrap()).await.unwrap();

    proxy.freeze();
    let sent = producer.push(NewRecord::new("t/a")).await.unwrap();
    tokio::time::sleep(50 * MS).await;
    server.kill();
    assert_eq!(kind(soon(sent).await), ErrorKind::OutcomeUnknown);
    assert_eq!(kind(producer.push(NewRecord::new("t/a")).await), ErrorKind::EarlierBatchFailed);
    assert_eq!(kind(producer.flush().await), ErrorKind::OutcomeUnknown);
    assert_eq!(kind(soon(client.append("t/a", "")).await), ErrorKind::Unavailable);
    assert_eq!(kind(soon(client.topics()).await), ErrorKind::Unavailable);
    assert_eq!(kind(soon(client.read("t/**")).await), ErrorKind::Unavailable);

    server.restart();
    let ticket = producer.push(NewRecord::new("t/a")).await.unwrap();
    assert_eq!(soon(ticket).await.unwrap().version.0, 2);
}
