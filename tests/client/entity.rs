//! The helper for event sourcing.

use strandlog_client::{
    Client, Entity, Error, ErrorKind, Fault, NewRecord, Record, Result, Sourced, TopicChange,
};

use crate::harness::Server;
use crate::proxy::Proxy;
use crate::scene::*;

/// The sum of a key's numbers, and how many records it took to get it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Sum {
    pub total: u64,
    pub taken: u64,
}

impl Sourced for Sum {
    fn apply(&mut self, event: &Record) -> Result<(), Fault> {
        self.taken += 1;
        self.total += event.text().ok_or("no text")?.parse::<u64>()?;
        Ok(())
    }

    fn restore(snapshot: &Record) -> Result<Self, Fault> {
        Ok(Self { total: number(snapshot), taken: 1 })
    }
}

async fn load(client: &Client) -> Entity<Sum> {
    soon(client.load("t/a")).await.unwrap()
}

/// Adds `amounts` at once, unless that would take the sum over 100.
async fn add(entity: &mut Entity<Sum>, amounts: &[u64]) -> Result<u64> {
    let decide = |sum: &Sum| match sum.total + amounts.iter().sum::<u64>() {
        ..=100 => Ok(amounts.iter().map(u64::to_string)),
        _ => Err(Error::bad_input("too much")),
    };
    soon(entity.update(decide)).await.map(|_| entity.state().total)
}

#[tokio::test]
async fn a_decision_is_made_again_if_it_rests_on_an_old_state() {
    let (_server, client) = start().await;
    let (mut first, mut second) = (load(&client).await, load(&client).await);
    assert_eq!(add(&mut first, &[10, 20]).await, Ok(30));
    assert_eq!(add(&mut second, &[60]).await, Ok(90));
    assert_eq!(kind(add(&mut first, &[20]).await), ErrorKind::BadInput);
    assert_eq!((first.version().0, first.state()), (3, &Sum { total: 90, taken: 3 }));

    // So is one that appends nothing, though no conflict would show it.
    add(&mut second, &[5]).await.unwrap();
    let at_least_95 = |sum: &Sum| Ok::<_, Error>((sum.total >= 95).then_some("1"));
    assert_eq!(first.update(at_least_95).await.unwrap()[0].version.0, 5);
}

#[tokio::test]
async fn whole_records_keep_their_headers_and_their_ids() {
    let (_server, client) = start().await;
    let mut entity = load(&client).await;
    let command = |key| {
        move |_: &Sum| Ok::<_, Error>([NewRecord::new(key).value("7").id("c").header("by", "ada")])
    };
    assert!(!entity.update_records(command("t/a")).await.unwrap()[0].duplicate);
    assert!(entity.update_records(command("t/a")).await.unwrap()[0].duplicate);
    assert_eq!(entity.state().total, 7);
    assert_eq!(collect(client.read("t/a")).await[0].header("by"), Some(&b"ada"[..]));
    assert_eq!(kind(entity.update_records(command("t/b")).await), ErrorKind::BadInput);

    client.append("t/a", "seven").await.unwrap();
    assert!(entity.refresh().await.unwrap_err().message().contains("version 2 of t/a"));
    assert_eq!(entity.state(), &Sum::default());
}

#[tokio::test]
async fn an_update_outwaits_a_server_that_took_its_append_and_died() {
    let mut server = Server::start();
    let (direct, proxy) = (connect(server.address()).await, Proxy::start(&server).await);
    let client = Client::builder().retry_for(100 * MS).connect(&proxy.address).await.unwrap();
    let mut entity = load(&client).await;
    add(&mut entity, &[1]).await.unwrap();
    proxy.lose_answers();
    let outage = async {
        until(async || collect(direct.read("t/a")).await.len() == 2).await;
        server.kill();
        tokio::time::sleep(700 * MS).await;
        server.restart();
    };
    tokio::join!(add(&mut entity, &[2]), outage).0.unwrap();
    assert_eq!(load(&direct).await.state(), &Sum { total: 3, taken: 2 });
}

#[tokio::test]
async fn a_load_starts_at_the_snapshot_and_an_old_entity_leaps_to_it() {
    let (_server, client) = start().await;
    let (mut writer, mut behind) = (load(&client).await, load(&client).await);
    add(&mut behind, &[1]).await.unwrap();
    add(&mut writer, &[2, 3, 4]).await.unwrap();
    writer.snapshot("10").await.unwrap();
    add(&mut writer, &[5]).await.unwrap();
    assert_eq!(load(&client).await.state(), &Sum { total: 15, taken: 2 });
    assert_eq!(add(&mut behind, &[6]).await, Ok(21));
}

#[tokio::test]
async fn loads_that_race_with_snapshots_are_whole() {
    let (_server, client) = start().await;
    let write = async {
        let mut entity = load(&client).await;
        // Large records, so that a load takes several frames.
        let one = format!("{:0>20000}", 1);
        for _ in 0..15 {
            entity.update(|_| Ok::<_, Error>(vec![one.clone(); 300])).await.unwrap();
            let through = entity.version().0 - 250;
            client.snapshot("t/a", through, through.to_string()).await.unwrap();
        }
    };
    let read = async {
        loop {
            let entity = load(&client).await;
            assert_eq!(entity.state().total, entity.version().0);
        }
    };
    tokio::select! {
        () = soon(write) => {}
        never = read => never,
    }
}

#[tokio::test]
async fn a_deleted_key_starts_afresh_and_one_that_retention_has_cut_is_refused() {
    let (_server, client) = start().await;
    let (mut behind, mut writer) = (load(&client).await, load(&client).await);
    add(&mut behind, &[1]).await.unwrap();
    add(&mut writer, &[2]).await.unwrap();
    client.delete("t/a").await.unwrap();
    assert_eq!(add(&mut load(&client).await, &[4]).await, Ok(4));
    assert_eq!((add(&mut behind, &[8]).await, behind.version().0), (Ok(12), 4));

    client.set_topic("t", TopicChange::new().keep_last(Some(1))).await.unwrap();
    add(&mut behind, &[16]).await.unwrap();
    let refusal = async || client.load::<Sum>("t/a").await.err();
    until(async || refusal().await.is_some()).await;
    client.set_topic("t", TopicChange::new().keep_last(None)).await.unwrap();
    assert!(refusal().await.unwrap().message().contains("up to version 4 are gone"));

    client.set_topic("t", TopicChange::new().retain_for(Some(1_000 * MS))).await.unwrap();
    until(async || collect(client.read("t/a")).await.is_empty()).await;
    assert!(refusal().await.unwrap().message().contains("up to version 5 are gone"));
    client.set_topic("t", TopicChange::new().retain_for(Some(1_000_000 * MS))).await.unwrap();
    client.delete("t/a").await.unwrap();
    assert_eq!(add(&mut load(&client).await, &[32]).await, Ok(32));
    assert_eq!(load(&client).await.state().total, 32);
}
