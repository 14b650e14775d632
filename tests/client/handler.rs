//! The handler API.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;

use strandlog_client::{GroupChange, Job, KeyState};
use tokio::sync::{Barrier, Notify};

use crate::proxy::Proxy;
use crate::scene::*;

#[tokio::test]
async fn keys_run_concurrently_up_to_the_limit_and_each_in_order() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new()).await;
    fill(&client, 4, 4).await;
    let (records, running, most) = (RefCell::new(Vec::new()), Cell::new(0), Cell::new(0));
    let all_four = Barrier::new(4);
    let handler = async |job: Job| {
        running.set(running.get() + 1);
        most.set(most.get().max(running.get()));
        if records.borrow().is_empty() {
            all_four.wait().await;
        }
        tokio::task::yield_now().await;
        records.borrow_mut().push(job.into_record());
        running.set(running.get() - 1);
        Ok::<_, Infallible>(())
    };
    let done = async {
        fill(&client, 50, 2000).await;
        until(async || records.borrow().len() >= 2004).await;
    };
    assert!(soon(join(&client).await.run(4, handler, done)).await.unwrap().is_clean());
    assert_complete(&records.borrow(), 2004);
    assert_eq!(most.get(), 4);
    assert_eq!(client.group_status("g").await.unwrap().unacked, 0);
}

#[tokio::test]
async fn an_error_is_a_nack_with_its_reason() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new().backoff(MS).max_attempts(3)).await;
    append(&client, "t/a t/a t/a").await;
    let seen = RefCell::new(Vec::new());
    let handler = async |job: Job| {
        seen.borrow_mut().push((job.version().0, job.attempt()));
        if job.version().0 == 2 { Err(format!("attempt {}", job.attempt())) } else { Ok(()) }
    };
    let why = async || client.why("g", "t/a").await.unwrap();
    let blocked = until(async || why().await.state == KeyState::Blocked);
    soon(join(&client).await.run(8, handler, blocked)).await.unwrap();
    assert_eq!(*seen.borrow(), [(1, 1), (2, 1), (2, 2), (2, 3)]);
    assert_eq!(why().await.reason.as_deref(), Some("attempt 3"));
}

#[tokio::test]
async fn a_slow_handler_keeps_its_record_and_shutdown_waits_for_it() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new().ack_wait(2000 * MS)).await;
    append(&client, "t/a t/a").await;
    let began = Notify::new();
    let handler = async |_| {
        began.notify_one();
        tokio::time::sleep(5000 * MS).await;
        Ok::<_, Infallible>(())
    };
    assert!(soon(join(&client).await.run(1, handler, began.notified())).await.unwrap().is_clean());
    let why = client.why("g", "t/a").await.unwrap();
    assert_eq!((why.state, why.version, why.attempts), (KeyState::Ready, Some(2.into()), 0));
}

#[tokio::test]
async fn a_key_that_comes_again_waits_for_the_handler_that_still_has_it() {
    let (server, client) = start().await;
    group(&client, GroupChange::new().backoff(MS)).await;
    append(&client, "t/a").await;
    let proxy = Proxy::start(&server).await;
    let log = RefCell::new(Vec::new());
    let handler = async |job: Job| {
        log.borrow_mut().push(format!("begin {}", job.attempt()));
        if job.attempt() == 1 {
            proxy.cut();
            until(async || {
                let why = client.why("g", "t/a").await.unwrap();
                (why.attempts, why.state) == (1, KeyState::InFlight)
            })
            .await;
            tokio::time::sleep(50 * MS).await;
        }
        log.borrow_mut().push(format!("end {}", job.attempt()));
        Ok::<_, Infallible>(())
    };
    let consumer = join(&connect(&proxy.address).await).await;
    let flushed = soon(consumer.run(4, handler, until(async || log.borrow().len() == 4))).await;
    assert_eq!(*log.borrow(), ["begin 1", "end 1", "begin 2", "end 2"]);
    assert_eq!(flushed.unwrap().stale, 1);
}

#[tokio::test]
async fn a_handler_that_panics_costs_its_record_an_attempt() {
    let (_server, client) = start().await;
    group(&client, GroupChange::new().backoff(HOUR)).await;
    append(&client, "t/a").await;
    async fn handler(job: Job) -> Result<(), Infallible> {
        panic!("{} cannot be handled", job.key())
    }
    let run = join(&client).await.run(1, handler, std::future::pending::<()>());
    assert!(soon(tokio::spawn(run)).await.unwrap_err().is_panic());
    let reason = async || client.why("g", "t/a").await.unwrap().reason;
    until(async || reason().await.as_deref() == Some("the consumer panicked")).await;
}
