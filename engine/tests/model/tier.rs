//! The object tier: eviction, cold reads, outages, healing, restores and `store` durability.

use std::rc::Rc;

use futures_util::FutureExt;
use strandlog_engine::catalog::Wish;
use strandlog_engine::verify::{Remedy, repair_tiered, verify_tiered};
use strandlog_engine::{Shard, Tiering};
use strandlog_model::{Durability, ErrorKind, GroupChange, Selection, TopicChange};
use strandlog_sim::host::MemoryStore;

use crate::rig::{Draft, Record, Rig, SECOND, TENANT, decode, drafts, extend, pattern};

const BUDGET: u64 = 2 << 20;
const VALUE: usize = 2000;
const BATCH: usize = 10;

/// A shard that may use `BUDGET` of its disk, and its store.
fn tiered(topic: TopicChange) -> (Rig, MemoryStore) {
    let mut rig = Rig::new(0, TopicChange::new());
    let store = MemoryStore::new(rig.thread.clone());
    rig.tiering = Some(Tiering::new(Rc::new(store.clone()), 1, Some(BUDGET)));
    rig.restart();
    rig.wish("t", &Wish::SetTopic { settings: topic });
    (rig, store)
}

fn batch(rig: &Rig) -> Vec<Draft> {
    let draft =
        |_| (format!("t/{}", rig.thread.below(40)), vec![rig.thread.below(256) as u8; VALUE]);
    (0..BATCH).map(draft).collect()
}

/// Appends about `bytes` of values.
fn fill(rig: &Rig, log: &mut Vec<Record>, bytes: u64) {
    for _ in 0..bytes as usize / (BATCH * VALUE) {
        let drafts = batch(rig);
        let time = rig.append(None, &drafts).unwrap().time;
        extend(log, drafts, time);
    }
}

fn flush(rig: &Rig) {
    rig.finish(rig.shard().flush()).unwrap();
}

/// Lets uploads and deletes come to an end.
fn rest(rig: &Rig) {
    (0..8).for_each(|_| rig.wait(45 * SECOND));
}

fn chunks(store: &MemoryStore) -> Vec<String> {
    store.objects.borrow().keys().filter(|name| name.starts_with("data/")).cloned().collect()
}

/// Starts on an empty disk as the next owner.
fn restore(rig: &mut Rig) {
    rig.disk.take_away();
    let tiering = rig.tiering.as_mut().unwrap();
    (tiering.owner, tiering.is_restoring) = (tiering.owner + 1, true);
    rig.start().unwrap();
}

#[test]
fn ten_times_the_budget_is_written_and_read_back_within_it() {
    let ((mut rig, _), mut log) = (tiered(TopicChange::new()), Vec::new());
    for _ in 0..100 {
        fill(&rig, &mut log, BUDGET / 10 + 20_000);
        assert!(rig.disk.bytes() <= BUDGET, "{} bytes on the disk", rig.disk.bytes());
    }
    for _ in 0..2 {
        assert_eq!(rig.records(), log);
        let of_key: Vec<_> = log.iter().filter(|it| it.key == "t/7").cloned().collect();
        assert_eq!(rig.read(&Selection::new(pattern("t/7")), None).unwrap().0, of_key);
        assert!(rig.disk.bytes() <= BUDGET);
        rig.crash();
    }
}

#[test]
fn a_segment_that_is_evicted_in_the_middle_of_a_read_is_read_on() {
    let ((rig, _), mut log) = (tiered(TopicChange::new()), Vec::new());
    fill(&rig, &mut log, BUDGET / 4);
    rig.wait(SECOND);
    let local = || rig.disk.names().into_iter().filter(|name| name.starts_with("0000000002."));
    assert!(local().any(|name| name.ends_with(".log")));
    let mut read =
        rig.finish(rig.shard().read(TENANT, Selection::new(pattern("t/**")), None)).unwrap();
    let (wanted, mut records) = (log.clone(), Vec::new());
    let mut take = || rig.finish(read.next(1)).unwrap().map(|page| decode(&page.records));
    while records.is_empty() {
        records.extend(take().unwrap_or_default());
    }
    assert_eq!(rig.count("cold_chunks_fetched"), 0);
    fill(&rig, &mut log, 3 * BUDGET);
    assert!(!local().any(|name| name.ends_with(".log")));
    while records.len() < wanted.len() {
        records.extend(take().unwrap_or_default());
    }
    assert_eq!(records, wanted);
    assert!(rig.count("cold_chunks_fetched") > 0);
}

#[test]
fn a_crash_between_an_upload_and_its_manifest_is_mended_with_no_further_append() {
    let ((mut rig, store), mut log) = (tiered(TopicChange::new()), Vec::new());
    rest(&rig);
    let before = chunks(&store);
    store.refuses.set(Some("chain/"));
    fill(&rig, &mut log, BUDGET / 4);
    rig.wait(2 * SECOND);
    let mut orphans = chunks(&store);
    orphans.retain(|name| !before.contains(name));
    assert!(!orphans.is_empty() && rig.count("files_evicted") == 0);
    rig.kill();
    rig.disk.lose_power();
    store.refuses.set(None);
    rig.start().unwrap();
    rest(&rig);
    assert!(chunks(&store).iter().all(|name| !orphans.contains(name)));
    rig.kill();
    restore(&mut rig);
    assert_eq!(rig.records(), log);
}

#[test]
fn appends_go_on_while_the_store_is_down_until_the_budget_is_full() {
    let ((rig, store), mut log) = (tiered(TopicChange::new()), Vec::new());
    fill(&rig, &mut log, 2 * BUDGET);
    rest(&rig);
    store.is_down.set(true);
    let before = log.len();
    let error = loop {
        let drafts = batch(&rig);
        match rig.append(None, &drafts) {
            Ok(receipt) => extend(&mut log, drafts, receipt.time),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::DiskFull);
    assert!(
        ["--local-disk", "the store fails"].iter().all(|it| error.message().contains(it)),
        "{error}"
    );
    let taken = ((log.len() - before) * VALUE) as u64;
    assert!(taken > BUDGET / 4 && rig.disk.bytes() <= BUDGET, "{taken}");
    assert!(rig.finish(rig.shard().flush()).is_err() && rig.count("upload_lag_bytes") >= taken);

    store.is_down.set(false);
    rest(&rig);
    assert_eq!(rig.shard().stats().get("upload_lag_bytes"), Some(0));
    fill(&rig, &mut log, BUDGET);
    assert_eq!(rig.records(), log);
}

#[test]
fn a_store_topic_is_neither_answered_nor_shown_before_the_store_has_it() {
    let (mut rig, store) = tiered(TopicChange::new().durability(Durability::Store));
    store.is_down.set(true);
    let receipts: Vec<_> = (0..200).map(|_| rig.send(None, &drafts("a", "")).unwrap()).collect();
    rig.wait(SECOND);
    assert!(rig.shard().outcome(receipts[0].ticket).is_none() && rig.records().is_empty());
    store.is_down.set(false);
    let puts = store.puts.get();
    rig.finish(rig.shard().durable(receipts[199].ticket)).unwrap();
    assert!(store.puts.get() - puts <= 3, "{} puts", store.puts.get() - puts);

    rig.create_group("t/**", GroupChange::new());
    let consumer = rig.group().join(None).unwrap();
    let handout = rig.pull(&consumer, 1).0[0];
    consumer.ack([(handout.id, 150)].into_iter(), &mut Vec::new());
    let ticket = rig.finish(consumer.commit()).unwrap();
    rig.finish(rig.shard().durable(ticket)).unwrap();
    drop(consumer);
    rig.kill();
    restore(&mut rig);
    assert_eq!(rig.records().len(), 200);
    assert!(rig.pull(&rig.group().join(None).unwrap(), 1).1.starts_with("a151 "));
}

#[test]
fn a_restore_fetches_no_history_and_fences_the_former_owner() {
    let ((mut rig, store), mut log) = (tiered(TopicChange::new()), Vec::new());
    fill(&rig, &mut log, 5 * BUDGET);
    flush(&rig);
    rig.kill();
    let (disk, tiering) = (rig.disk.take_away(), rig.tiering.clone().unwrap());
    let (options, catalog, thread, mailbox) =
        (rig.options, rig.catalog.clone(), rig.thread.clone(), rig.mailbox.clone());
    let open_former = || {
        let host = (disk.clone() as _, thread.clone() as _);
        let opened =
            Shard::open_tiered(options, host, tiering.clone(), Rc::new(mailbox.clone()), &catalog);
        thread.finish_in_time(opened)
    };
    let former = open_former().unwrap();
    rig.thread.finish_in_time(former.flush()).unwrap();

    let gets = store.gets.get();
    restore(&mut rig);
    assert!((store.gets.get() - gets) < chunks(&store).len() as u64 / 10);
    assert_eq!(rig.records(), log);

    let records = crate::rig::encode(&drafts("late", ""));
    let topic = catalog.topics.get(TENANT, "t").unwrap().id;
    let late = strandlog_engine::Batch { tenant: TENANT, topic, sender: None, records: &records };
    let stored = rig.finish(async { former.append(&late).await.and(former.flush().await) });
    assert!(stored.unwrap_err().message().contains("another server has taken over"));
    assert!(former.append(&late).now_or_never().unwrap().is_err());
    assert_eq!(open_former().err().unwrap().kind(), ErrorKind::Fenced);
    rest(&rig);
    assert_eq!(rig.records(), log);
}

#[test]
fn an_old_copy_of_the_directory_is_refused() {
    let ((mut rig, _), mut log) = (tiered(TopicChange::new()), Vec::new());
    rig.stop();
    let old = rig.disk.take_away();
    restore(&mut rig);
    fill(&rig, &mut log, BUDGET / 4);
    rig.stop();
    rig.disk = old;
    rig.tiering.as_mut().unwrap().is_restoring = false;
    assert!(rig.start().unwrap_err().message().contains("must be an old copy"));
}

#[test]
fn a_cold_key_costs_a_request_for_each_chunk_and_then_none() {
    let ((mut rig, store), mut log) = (tiered(TopicChange::new()), Vec::new());
    fill(&rig, &mut log, BUDGET);
    for _ in 0..20 {
        rig.store(&mut log, drafts(&"hot ".repeat(100), ""));
    }
    fill(&rig, &mut log, BUDGET);
    rig.stop();
    restore(&mut rig);
    rest(&rig);
    let read = || {
        let gets = store.gets.get();
        assert_eq!(rig.read(&Selection::new(pattern("t/hot")), None).unwrap().0.len(), 2000);
        rig.wait(SECOND);
        store.gets.get() - gets
    };
    let (first, second) = (read(), read());
    assert!((1..40).contains(&first) && second == 0, "{first} and then {second} gets");
}

#[test]
fn a_damaged_local_file_is_healed_from_the_store() {
    for kind in [".log", ".map", ".table"] {
        for is_offline in [false, true] {
            let ((mut rig, _), mut log) = (tiered(TopicChange::new()), Vec::new());
            fill(&rig, &mut log, BUDGET / 4);
            rig.stop();
            // The newest segment is read at the start, and is in the store only in part.
            let mut names = rig.disk.names();
            names.retain(|name| {
                name.ends_with(kind) && (kind == ".table" || name.starts_with("0000000002"))
            });
            names
                .iter()
                .for_each(|name| rig.disk.flip(name, if kind == ".log" { 5000 } else { 75 }));
            if is_offline {
                let (tiering, host) = (rig.tiering.clone().unwrap(), || {
                    (rig.disk.clone() as _, rig.thread.clone() as _)
                });
                let verify = || {
                    rig.finish(verify_tiered(rig.options, host(), tiering.clone(), &rig.catalog))
                        .unwrap()
                };
                let found = verify();
                assert_eq!(
                    (found.findings.len(), found.losses.len()),
                    (names.len(), 0),
                    "{found:?}"
                );
                assert!(found.findings.iter().all(|finding| finding.remedy == Remedy::Derive));
                rig.finish(repair_tiered(rig.options, host(), tiering.clone(), &rig.catalog))
                    .unwrap();
                assert_eq!(verify().findings, []);
            }
            rig.start().unwrap();
            assert_eq!(rig.records(), log);
            let of_key = log.iter().filter(|record| record.key == "t/7").count();
            assert_eq!(rig.read(&Selection::new(pattern("t/7")), None).unwrap().0.len(), of_key);
            assert_eq!(rig.count("files_healed") > 0, !is_offline, "{kind}");
        }
    }
}

#[test]
fn a_deleted_topic_leaves_the_store() {
    let ((mut rig, store), mut log) = (tiered(TopicChange::new()), Vec::new());
    fill(&rig, &mut log, 4 * BUDGET);
    rest(&rig);
    let before = store.bytes();
    rig.wish("t", &Wish::DeleteTopic);
    (0..3).for_each(|_| rest(&rig));
    assert!(
        before as u64 > 3 * BUDGET && store.bytes() < before / 8,
        "{} of {before}",
        store.bytes()
    );
}

#[test]
fn damage_in_the_newest_segment_is_mended_from_its_tails() {
    for by in ["a read", "an upload", "a start", "a repair"] {
        let (mut rig, _) = tiered(TopicChange::new().durability(Durability::Store));
        let mut log = Vec::new();
        fill(&rig, &mut log, 80_000);
        rest(&rig);
        let newest = rig.disk.names().into_iter().rfind(|name| name.ends_with(".log")).unwrap();
        rig.disk.flip(&newest, 5000);
        match by {
            "a read" => {}
            "an upload" => rig.stop(),
            _ => rig.kill(),
        }
        let (tiering, host) =
            (rig.tiering.clone().unwrap(), || (rig.disk.clone() as _, rig.thread.clone() as _));
        match by {
            "an upload" => restore(&mut rig),
            "a start" => rig.start().unwrap(),
            "a repair" => {
                let found = rig
                    .finish(verify_tiered(rig.options, host(), tiering.clone(), &rig.catalog))
                    .unwrap();
                assert_eq!((found.findings.len(), found.losses.len()), (1, 0), "{found:?}");
                rig.finish(repair_tiered(rig.options, host(), tiering, &rig.catalog)).unwrap();
                rig.start().unwrap();
            }
            _ => {}
        }
        assert_eq!(rig.records(), log, "{by}");
        assert_eq!(rig.count("files_healed") > 0, by != "a repair", "{by}");
    }
}

#[test]
fn appends_to_a_store_topic_get_an_error_once_the_store_has_been_down_for_long() {
    let (rig, store) = tiered(TopicChange::new().durability(Durability::Store));
    store.is_down.set(true);
    assert_eq!(rig.append(None, &drafts("a", "")).unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert!(rig.append(None, &drafts("b", "")).unwrap_err().message().contains("takes no uploads"));
    store.is_down.set(false);
    rest(&rig);
    rig.append(None, &drafts("c", "")).unwrap();
    assert_eq!(crate::rig::names(&rig.records()), "a1 c1");
}

#[test]
fn a_lost_object_costs_a_gap_and_no_more() {
    let ((mut rig, store), mut log) = (tiered(TopicChange::new()), Vec::new());
    fill(&rig, &mut log, 2 * BUDGET);
    rest(&rig);
    rig.stop();
    restore(&mut rig);
    rig.stop();
    let is_of_segment =
        |bytes: &Vec<u8>| bytes.starts_with(b"STRANDLG") && bytes[10] == 3 && bytes.len() > 9000;
    let lost = chunks(&store).into_iter().find(|name| is_of_segment(&store.objects.borrow()[name]));
    store.objects.borrow_mut().remove(&lost.unwrap());
    let (tiering, host) =
        (rig.tiering.clone().unwrap(), || (rig.disk.clone() as _, rig.thread.clone() as _));
    let found =
        rig.finish(repair_tiered(rig.options, host(), tiering.clone(), &rig.catalog)).unwrap();
    let lost: u64 = found.losses.iter().map(|gap| gap.records.unwrap()).sum();
    assert!((1..10).contains(&lost), "{found:?}");
    let left = rig.finish(verify_tiered(rig.options, host(), tiering, &rig.catalog)).unwrap();
    assert_eq!((left.findings, left.records + lost), (Vec::new(), log.len() as u64));
}
