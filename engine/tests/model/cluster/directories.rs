//! Which directory is used again, and what becomes of the owners that come and go.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use strandlog_engine::host::{Disk, Runtime};
use strandlog_engine::{Batch, Shard, Tiering};
use strandlog_model::{Durability, Error, ErrorKind, GroupChange};

use super::{clustered, fail_over, flush, rest};
use crate::host::MemoryDisk;
use crate::rig::{Rig, SECOND, TENANT, drafts, encode, names};
use crate::seeds;

/// The store has `a1`, and only the disk has `b1`.
fn with_a_tail(rig: &Rig) {
    rig.append(None, &drafts("a", "")).unwrap();
    flush(rig);
    rig.append(None, &drafts("b", "")).unwrap();
}

/// Opens the shard on `disk`, and cuts the power after so many polls.
fn crash_while_opening(rig: &mut Rig, polls: usize) {
    let open = rig.open();
    rig.spawn(async { drop(open.await) });
    rig.thread.run(polls);
    rig.kill();
    rig.disk.lose_power();
}

#[test]
fn a_node_that_comes_back_in_time_keeps_its_tail_wherever_its_starts_are_cut_short() {
    let (mut rig, store) = clustered(Durability::Disk);
    with_a_tail(&rig);
    rig.kill();
    // Puts that fail, and take effect during a later start.
    store.failure_odds.set(6);
    (0..120).for_each(|polls| crash_while_opening(&mut rig, polls));
    store.failure_odds.set(0);
    rig.start().unwrap();
    assert_eq!(names(&rig.records()), "a1 b1");
}

#[test]
fn a_directory_that_another_has_come_after_is_never_used_again() {
    seeds::each(60, |seed| {
        let (mut rig, _) = clustered(Durability::Disk);
        with_a_tail(&rig);
        let first = fail_over(&mut rig);
        rig.append(None, &drafts("c", "")).unwrap();
        rig.stop();
        rig.disk = first;
        (0..3).for_each(|more| crash_while_opening(&mut rig, 4 * seed as usize + more));
        rig.start().unwrap();
        assert_eq!(names(&rig.records()), "a1 c1");
    });
}

#[test]
fn a_rival_that_claims_in_between_makes_the_directory_stale() {
    let outcomes = [Cell::new(0), Cell::new(0)];
    let is_whole = seeds::each(80, |seed| {
        let (mut rig, _) = clustered(Durability::Disk);
        with_a_tail(&rig);
        rig.kill();
        let own = rig.open();
        let directory = std::mem::replace(&mut rig.disk, MemoryDisk::new(rig.thread.clone()));
        let (rival, topic) = (rig.open(), rig.catalog.topics.get(TENANT, "t").unwrap().id);
        let has_stored = Rc::new(Cell::new(false));
        let stored = has_stored.clone();
        rig.spawn(async { drop(own.await) });
        rig.thread.run(seed as usize);
        rig.spawn(async move {
            let Ok(shard) = rival.await else { return };
            let records = encode(&drafts("c", ""));
            let batch = Batch { tenant: TENANT, topic, sender: None, records: &records };
            stored.set(shard.append(&batch).await.is_ok() && shard.flush().await.is_ok());
        });
        rig.wait(SECOND);
        rig.kill();
        rig.disk = directory;
        rig.start().unwrap();
        let found = names(&rig.records());
        assert_eq!(found.ends_with("c1"), has_stored.get(), "{found}");
        outcomes[usize::from(has_stored.get())].update(|count| count + 1);
    });
    assert!(!is_whole || outcomes[1].get() > 0, "{outcomes:?}");
}

#[test]
fn a_damaged_directory_is_set_aside_unless_the_store_is_damaged_too() {
    for damage in ["checkpoint", "claim", "segment", "lost checkpoint", "store"] {
        let (mut rig, store) = clustered(Durability::Store);
        let mut log = Vec::new();
        (0..150).for_each(|_| rig.store(&mut log, drafts("a b", "")));
        rest(&rig);
        rig.store(&mut log, drafts("c", ""));
        rig.kill();
        let newest = rig.disk.names().into_iter().rfind(|name| name.ends_with(".log")).unwrap();
        match damage {
            "segment" => rig.finish(rig.disk.remove(&newest)).unwrap(),
            "lost checkpoint" => rig.finish(rig.disk.remove("checkpoint")).unwrap(),
            "claim" => rig.disk.flip("claim", 75),
            _ => rig.disk.flip("checkpoint", 75),
        }
        if damage == "store" {
            let objects = &mut *store.objects.borrow_mut();
            objects.retain(|name, _| !name.starts_with("data/"));
        }
        let started = rig.start();
        if damage == "store" {
            assert_eq!(started.unwrap_err().kind(), ErrorKind::Damaged);
            assert!(rig.disk.has(&newest));
            continue;
        }
        started.unwrap();
        assert_eq!(rig.records(), log, "{damage}");
        let aside: Vec<_> =
            rig.disk.names().into_iter().filter(|it| it.starts_with("dam")).collect();
        let kept = (damage != "segment").then(|| format!("damaged-{newest}"));
        assert_eq!(aside, Vec::from_iter(kept), "{damage}");
    }
}

#[test]
fn a_catalog_that_is_behind_costs_a_directory_nothing() {
    let (mut rig, _) = clustered(Durability::Disk);
    with_a_tail(&rig);
    rig.kill();
    let catalog = std::mem::take(&mut rig.catalog);
    let error = rig.start().unwrap_err();
    assert!(error.kind() == ErrorKind::Moved && error.message().contains("catalog is older"));
    rig.catalog = catalog;
    rig.start().unwrap();
    assert_eq!(names(&rig.records()), "a1 b1");
}

#[test]
fn a_claim_gets_past_a_former_owner_that_keeps_adding_links() {
    let (mut rig, store) = clustered(Durability::Store);
    store.latency.set(Duration::from_millis(20));
    let (former, topic) = (rig.shard().clone(), rig.catalog.topics.get(TENANT, "t").unwrap().id);
    let (zombie, acknowledged) = (former.clone(), Rc::new(Cell::new(0)));
    let count = acknowledged.clone();
    rig.spawn(async move {
        let records = encode(&drafts("a", ""));
        let batch = Batch { tenant: TENANT, topic, sender: None, records: &records };
        while let Ok(receipt) = zombie.append(&batch).await
            && zombie.durable(receipt.ticket).await.is_ok()
        {
            count.update(|count| count + 1);
        }
    });
    rig.finish(rig.thread.sleep(SECOND));
    let before = rig.thread.uptime();
    rig.disk = MemoryDisk::new(rig.thread.clone());
    rig.start().unwrap();
    let took = rig.thread.uptime() - before;
    assert!(took < 40 * store.latency.get(), "{took:?}");
    let failure = former.failure().unwrap();
    assert!(failure.kind() == ErrorKind::Fenced && failure.message().contains("another node"));
    assert!(acknowledged.get() >= 50 && rig.records().len() >= acknowledged.get());
}

#[test]
fn no_owner_deletes_what_another_needs_and_the_last_deletes_the_rest() {
    let ((mut rig, store), mut log) = (clustered(Durability::Store), Vec::new());
    let value = "x".repeat(3000);
    for _ in 0..4 {
        (0..100).for_each(|_| rig.store(&mut log, drafts("a b c", &value)));
        // The former owners live on, with all that they were about to delete.
        rig.disk = MemoryDisk::new(rig.thread.clone());
        rig.start().unwrap();
    }
    rest(&rig);
    let links = store.objects.borrow().keys().filter(|name| name.starts_with("chain/")).count();
    assert!(links < 30, "{links} links");
    fail_over(&mut rig);
    assert_eq!(rig.records(), log);
}

#[test]
fn a_single_server_and_a_cluster_take_over_each_others_stores() {
    let ((mut rig, store), mut log) = (clustered(Durability::Store), Vec::new());
    let store = Rc::new(store);
    for owner in 2..7 {
        (0..140).for_each(|_| rig.store(&mut log, drafts("a", "")));
        rest(&rig);
        let (former, before) = (rig.shard().clone(), rig.tiering.clone());
        let single = Tiering { is_restoring: true, ..Tiering::new(store.clone(), owner, None) };
        rig.tiering = Some(if owner % 3 == 0 { single } else { single.for_cluster() });
        rig.disk = MemoryDisk::new(rig.thread.clone());
        rig.start().unwrap();
        (0..140).for_each(|_| rig.store(&mut log, drafts("b", "")));
        rest(&rig);

        let (topic, records) =
            (rig.catalog.topics.get(TENANT, "t").unwrap().id, encode(&drafts("late", "")));
        let batch = Batch { tenant: TENANT, topic, sender: None, records: &records };
        let late = async { former.durable(former.append(&batch).await?.ticket).await };
        assert!(rig.finish(late).unwrap_err().message().contains("has taken over"));
        let now = std::mem::replace(&mut rig.tiering, before);
        assert_eq!(rig.finish(rig.open()).err().unwrap().kind(), ErrorKind::Fenced);
        rig.tiering = now;
    }
    assert_eq!(rig.records(), log);
}

#[test]
fn a_handover_has_an_answer_from_a_store_that_is_down_or_silent() {
    for is_silent in [false, true] {
        let (mut rig, store) = clustered(Durability::Disk);
        with_a_tail(&rig);
        store.is_down.set(!is_silent);
        store.latency.set(if is_silent { 3000 * SECOND } else { Duration::ZERO });
        let before = rig.thread.uptime();
        let error = rig.finish(rig.shard().stop()).unwrap_err();
        assert!(error.message().contains("only on this node's disk"), "{error}");
        assert!(rig.thread.uptime() - before <= 5 * SECOND);
        rig.kill();
        store.is_down.set(false);
        store.latency.take();
        rig.start().unwrap();
        assert_eq!(names(&rig.records()), "a1 b1");
    }
}

#[test]
fn an_abandoned_shard_adds_nothing_and_leaves_nothing_in_memory() {
    let (mut rig, store) = clustered(Durability::Store);
    rig.create_group("t/**", GroupChange::new());
    rig.append(None, &drafts("a b", "")).unwrap();
    let consumer = rig.group().join(None).unwrap();
    assert_eq!(rig.pull(&consumer, 2).1, "a1 b1");
    let (receipt, puts) = (rig.send(None, &drafts("c", "")).unwrap(), store.puts.get());
    rig.shard().abandon(Error::new(ErrorKind::Unavailable, "the lease is over"));
    rest(&rig);
    let outcome = rig.shard().outcome(receipt.ticket).unwrap().unwrap_err();
    assert!(outcome.kind() == ErrorKind::OutcomeUnknown && outcome.message().contains("lease"));
    assert!(rig.send(None, &drafts("d", "")).is_err() && store.puts.get() == puts);

    let shard = Rc::<Shard>::downgrade(rig.shard());
    drop(consumer);
    rig.kill();
    assert_eq!((shard.strong_count(), Rc::strong_count(&rig.disk)), (0, 1));
}
