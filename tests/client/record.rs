//! A key as the system of record, under load and while the server is killed now and then.

use std::collections::HashMap;
use std::future::pending;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use strandlog_client::{Error, GroupChange, Job, NewRecord};

use crate::entity::Sum;
use crate::harness::{Server, wait_until};
use crate::scene::*;

/// Kills the server `kills` times, spread over the way of `done` to `total`, and hands it back.
fn kill_on_the_way(
    mut server: Server,
    done: Arc<AtomicU64>,
    total: u64,
    kills: u64,
) -> tokio::task::JoinHandle<Server> {
    tokio::task::spawn_blocking(move || {
        for kill in 1..=kills {
            wait_until("there is progress", || done.load(Relaxed) >= total * kill / (kills + 1));
            server.kill();
            server.restart();
        }
        server
    })
}

async fn race_to_increment(total: u64, kills: u64) {
    const CLIENTS: u64 = 16;
    let (server, done, decisions) =
        (Server::start(), Arc::new(AtomicU64::new(0)), AtomicU64::new(0));
    let clients = join_all((0..CLIENTS).map(|_| connect(server.address()))).await;
    let killer = kill_on_the_way(server, done.clone(), total, kills);
    let racers = clients.iter().map(async |client| {
        let mut counter = soon(client.load::<Sum>("t/counter")).await.unwrap();
        for _ in 0..total / CLIENTS {
            // Each record says what its writer saw, so a lost update would show.
            let increment = |sum: &Sum| {
                decisions.fetch_add(1, Relaxed);
                let record = NewRecord::new("t/counter").value("1");
                Ok::<_, Error>([record.header("saw", sum.total.to_string())])
            };
            soon(counter.update_records(increment)).await.unwrap();
            done.fetch_add(1, Relaxed);
        }
    });
    join_all(racers).await;
    let _server = killer.await.unwrap();

    let records = collect(clients[0].read("t/counter")).await;
    assert_complete(&records, total as usize);
    for (before, record) in records.iter().enumerate() {
        assert_eq!(record.header("saw"), Some(before.to_string().as_bytes()));
    }
    assert_eq!(clients[0].load::<Sum>("t/counter").await.unwrap().state().total, total);
    assert!(decisions.into_inner() > total, "there was no race");
}

async fn read_own_writes(total: u64, kills: u64) {
    const WRITERS: u64 = 8;
    let (server, done) = (Server::start(), Arc::new(AtomicU64::new(0)));
    let (client, viewer) = (connect(server.address()).await, connect(server.address()).await);
    group(&client, GroupChange::new().backoff(MS)).await;
    // It takes whatever comes, so a record that came again after its verdict would set it back.
    let view = Arc::new(Mutex::new(HashMap::new()));
    let written = view.clone();
    let keep = move |job: Job| {
        let view = written.clone();
        async move {
            // So that an answer that came too soon would find it stale.
            tokio::time::sleep(MS).await;
            view.lock().unwrap().insert(job.key().to_owned(), number(&job));
            Ok::<_, Error>(())
        }
    };
    tokio::spawn(join(&viewer).await.run(WRITERS as usize, keep, pending::<()>()));
    let killer = kill_on_the_way(server, done.clone(), total, kills);
    let writers = (0..WRITERS).map(async |writer| {
        let key = format!("t/{writer}");
        for value in 1..=total / WRITERS {
            let record = NewRecord::new(&key).value(value.to_string()).wait_for("g");
            assert_eq!(soon(client.send(record)).await.unwrap().version.0, value);
            assert_eq!(view.lock().unwrap().get(&key), Some(&value), "{key} is stale");
            done.fetch_add(1, Relaxed);
        }
    });
    join_all(writers).await;
    killer.await.unwrap();
    assert_eq!(done.load(Relaxed), total);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn sixteen_clients_that_race_across_kills_lose_and_double_no_increment() {
    race_to_increment(800, 3).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "takes long"]
async fn sixteen_clients_that_race_to_10_000_across_kills_end_at_10_000() {
    race_to_increment(10_000, 12).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn ten_thousand_appends_that_wait_never_find_the_view_stale() {
    read_own_writes(10_000, 5).await;
}
