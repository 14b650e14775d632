//! Damage to a stopped shard: what is found, what a repair keeps, and what readers and groups are told.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use strandlog_engine::host::{Disk, Mode};
use strandlog_engine::verify::{self, Remedy, Report};
use strandlog_engine::{Leaving, Parcel, Sender};
use strandlog_model::batch::Origin;
use strandlog_model::{
    ErrorKind, Gap, GapReason, GroupChange, Key, Offset, Order, Selection, Start, Timestamp,
    TopicChange,
};
use strandlog_sim::host::Fault;

use crate::rig::{Record, Rig, SECOND, TENANT, decode, drafts, names, pattern};
use crate::seeds;

fn check(rig: &Rig) -> Report {
    let (disk, thread) = (rig.disk.clone(), rig.thread.clone());
    rig.thread.finish(verify::verify(rig.options, disk, thread, &rig.catalog)).unwrap()
}

/// Repairs, first with some losses of power halfway.
fn repair(rig: &Rig, crashes: usize) {
    let begin = || {
        let (disk, thread) = (rig.disk.clone(), rig.thread.clone());
        let (options, catalog) = (rig.options, rig.catalog.clone());
        async move { drop(verify::repair(options, disk, thread, &catalog).await.unwrap()) }
    };
    for _ in 0..crashes {
        rig.spawn(begin());
        rig.thread.run(rig.thread.below(3000));
        rig.thread.kill();
        rig.disk.lose_power();
    }
    rig.thread.finish(begin());
    rig.disk.lose_power();
    assert_eq!(check(rig).findings, []);
}

fn remove(rig: &Rig, name: &str) {
    rig.thread.finish(rig.disk.remove(name)).unwrap();
    rig.thread.finish(rig.disk.sync_directory()).unwrap();
}

/// Flips a bit of the record whose value is `value`.
fn rot(rig: &Rig, value: &[u8]) {
    let files = rig.disk.contents().into_iter();
    let mut logs = files.filter(|(name, _)| name.ends_with(".log") || name.ends_with(".packed"));
    let place = |(name, bytes): (String, Vec<u8>)| {
        Some((name, bytes.windows(value.len()).position(|window| window == value)?))
    };
    let (name, at) = logs.find_map(place).unwrap();
    rig.disk.flip(&name, at);
}

fn read(rig: &Rig, what: &Selection) -> (Vec<Record>, Vec<Gap>) {
    rig.thread.finish(async {
        let mut read = rig.shard().read(TENANT, what.clone(), None).await.unwrap();
        let (mut records, mut gaps) = (Vec::<Record>::new(), Vec::<Gap>::new());
        loop {
            read.ready().await;
            let Some(page) = read.next(1 << rig.thread.below(20)).await.unwrap() else { continue };
            if let Some(gap) = &page.gap {
                assert!(
                    records.last().is_none_or(|last| (last.offset as u64) < gap.offsets.start.0)
                );
            }
            records.extend(decode(&page.records));
            gaps.extend(page.gap);
            if page.end {
                return (records, gaps);
            }
        }
    })
}

fn is_in(gaps: &[Gap], record: &Record) -> bool {
    gaps.iter().any(|gap| gap.offsets.contains(&Offset(record.offset as u64)))
}

/// Acknowledges up to `rounds` parcels, but for the deliveries that start with a record that is `stuck`.
fn consume(rig: &Rig, rounds: usize, stuck: impl Fn(&Record) -> bool) -> (Vec<Record>, Vec<Gap>) {
    let (consumer, mut acked, mut gaps) = (rig.group().join(None).unwrap(), Vec::new(), Vec::new());
    for _ in 0..rounds {
        consumer.grant(1 + rig.thread.below(8) as u32, u32::MAX);
        rig.thread.settle();
        let mut parcel = Parcel::default();
        consumer.take(&mut parcel).unwrap();
        if parcel.handouts.is_empty() && parcel.gaps.is_empty() {
            break;
        }
        gaps.extend(parcel.gaps);
        let mut records = decode(&parcel.records).into_iter();
        for handout in parcel.handouts {
            let run: Vec<_> = records.by_ref().take(handout.records as usize).collect();
            if stuck(&run[0]) {
                consumer.nack(handout.id, Some(3600 * SECOND), "stuck", &mut Vec::new());
            } else {
                consumer.ack([(handout.id, handout.records)].into_iter(), &mut Vec::new());
                acked.extend(run);
            }
        }
        rig.thread
            .finish(rig.shard().durable(rig.thread.finish(consumer.commit()).unwrap()))
            .unwrap();
    }
    consumer.leave(Leaving::Cleanly);
    (acked, gaps)
}

fn drain(rig: &Rig) -> (Vec<Record>, Vec<Gap>) {
    consume(rig, usize::MAX, |_| false)
}

/// `a1 a2 b1 c1 a3 d1`, each in a write of its own but for the three that are about to rot.
fn with_three_lost(prepare: impl FnOnce(&Rig)) -> Rig {
    let mut rig = Rig::new(0, TopicChange::new());
    rig.create_group("t/**", GroupChange::new());
    for (keys, value) in [("a", "first"), ("a b c", "doomed"), ("a", "third"), ("d", "fourth")] {
        rig.append(None, &drafts(keys, value)).unwrap();
    }
    prepare(&rig);
    // The second start leaves the first segment to those who read it.
    rig.restart();
    rig.append(None, &drafts("b", "fifth")).unwrap();
    rig.stop();
    rot(&rig, b"doomed");
    rig
}

#[test]
fn a_lost_version_is_not_given_out_again_even_after_the_index_is_lost_too() {
    let mut rig = with_three_lost(|_| ());
    repair(&rig, 0);
    remove(&rig, "checkpoint");
    repair(&rig, 0);
    rig.start().unwrap();
    rig.append(None, &drafts("c", "again")).unwrap();
    let (records, gaps) = read(&rig, &Selection::new(pattern("t/**")));
    assert_eq!(names(&records), "a1 a3 d1 b2 c2");
    assert_eq!(gaps.iter().map(|gap| gap.records).collect::<Vec<_>>(), [Some(3)]);
    for (key, told) in [("t/a", 1), ("t/b", 1), ("t/c", 1), ("t/d", 0), ("t/e", 0)] {
        assert_eq!(read(&rig, &Selection::new(pattern(key))).1.len(), told, "{key}");
    }
}

#[test]
fn a_segment_that_a_crash_left_beside_its_packed_file_goes_only_if_that_is_whole() {
    const FORMER: &str = "0000000001.log";
    for is_lost in [false, true] {
        let (mut rig, mut log) = (Rig::new(0, TopicChange::new()), Vec::new());
        (0..100).for_each(|_| rig.store(&mut log, drafts("a", "padded")));
        rig.restart();
        rig.store(&mut log, drafts("a", "in the next segment"));
        rig.stop();
        let former = rig.disk.contents()[FORMER].clone();
        rig.start().unwrap();
        rig.thread.settle();
        rig.kill();
        assert!(!rig.disk.has(FORMER));
        rig.thread.finish(async {
            let mut buffer = rig.disk.buffer(former.len());
            (*Rc::get_mut(&mut buffer).unwrap()).as_mut().copy_from_slice(&former);
            rig.disk.open(FORMER, Mode::Commit).await.unwrap().write(0, buffer).await.unwrap();
        });
        if is_lost {
            remove(&rig, "0000000001.packed");
        }

        rig.start().unwrap();
        rig.thread.settle();
        rig.stop();
        assert_eq!(rig.disk.has(FORMER), is_lost);
        repair(&rig, 0);
        rig.start().unwrap();
        assert_eq!(rig.records(), log);
    }
}

#[test]
fn records_after_an_old_gap_are_not_lost_in_silence_with_the_checkpoint() {
    let mut rig = Rig::new(0, TopicChange::new());
    for value in ["first", "second"] {
        rig.append(None, &drafts("a", value)).unwrap();
    }
    rig.stop();
    rot(&rig, b"first");
    repair(&rig, 0);
    remove(&rig, "checkpoint");
    rot(&rig, b"second");
    let lost: Vec<_> = check(&rig).losses.into_iter().map(|gap| gap.offsets).collect();
    assert_eq!(lost, [Offset(1)..Offset(2)]);
}

#[test]
fn a_segments_last_write_is_not_lost_in_silence_with_the_next_opening() {
    // The checksum of its block, its salt, its place and its contents.
    for within in [0, 10, 25, 50] {
        let mut rig = Rig::new(0, TopicChange::new());
        rig.append(None, &drafts("a", "the last of its segment")).unwrap();
        rig.crash();
        rig.wait(SECOND);
        rig.kill();
        rig.disk.flip("0000000001.log", 4096 + within);
        rig.disk.flip("0000000002.log", 64);
        assert_eq!(check(&rig).losses.first().map(|gap| gap.offsets.start), Some(Offset(0)));
    }
}

#[test]
fn a_former_file_is_read_to_its_end_though_a_repair_has_only_seen_it_packed() {
    let (mut rig, name) = (Rig::new(0, TopicChange::new()), "0000000001.log");
    (0..100).for_each(|_| _ = rig.append(None, &drafts("a", "lone")).unwrap());
    rig.stop();
    let former = rig.disk.durable_bytes(name);
    for value in ["doomed", "sound", "last"] {
        rig.start().unwrap();
        rig.append(None, &drafts("b", value)).unwrap();
        rig.wait(SECOND);
        rig.stop();
    }
    assert!(!rig.disk.has(name));
    rot(&rig, b"doomed");
    repair(&rig, 0);
    // As a loss of power may leave it, or an operator with a backup.
    let mut buffer = rig.disk.buffer(former.len());
    Rc::get_mut(&mut buffer).unwrap().as_mut().copy_from_slice(&former);
    rig.disk.faults.set(Fault::ShortWrite, 0);
    rig.thread
        .finish(async { rig.disk.open(name, Mode::Commit).await?.write(0, buffer).await })
        .unwrap();
    remove(&rig, "0000000001.map");
    let report = check(&rig);
    assert_eq!((report.records, report.losses), (102, Vec::new()));
}

#[test]
fn a_gap_whose_note_is_damaged_is_still_the_same_gap() {
    let rig = with_three_lost(|_| ());
    repair(&rig, 0);
    let gaps = check(&rig).gaps;
    rig.disk.flip("0000000003.log", 4096 + 33);
    let report = check(&rig);
    assert_eq!((report.findings.len(), report.losses, report.gaps), (1, Vec::new(), gaps));
}

#[test]
fn a_repair_after_a_kill_makes_the_last_writes_durable() {
    seeds::each(8, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new());
        for value in ["rotten", "sound"] {
            rig.append(None, &drafts("a", value)).unwrap();
        }
        // It reaches the device's cache, and goes no further.
        rig.disk.faults.failing_commit.set(true);
        rig.append(None, &drafts("b", "cached")).unwrap_err();
        rig.kill();
        rot(&rig, b"rotten");
        repair(&rig, 0);
    });
}

#[test]
fn a_key_stays_behind_its_stuck_record_when_the_one_between_is_lost() {
    for rounds in [0, usize::MAX] {
        let is_first = |record: &Record| record.value == b"first";
        let mut rig = with_three_lost(|rig| drop(consume(rig, rounds, |_| true)));
        repair(&rig, 0);
        rig.start().unwrap();
        rig.thread.finish(rig.group().retry(&pattern("t/**"))).unwrap();
        let (acked, gaps) = consume(&rig, usize::MAX, is_first);
        assert_eq!((names(&acked).as_str(), gaps.len()), ("d1 b2", 1));
        let why = rig.thread.finish(rig.group().why(&Key::new("t/a").unwrap())).unwrap();
        assert_eq!(why.version, Some(1.into()));
        rig.restart();
        rig.wait(7200 * SECOND);
        let (acked, gaps) = drain(&rig);
        assert_eq!((names(&acked).as_str(), gaps.len()), ("a1 a3", 0));
        let status = rig.thread.finish(rig.group().status()).unwrap();
        assert_eq!((status.unacked, status.unread, status.lost, status.dropped), (0, 0, 3, 3));
    }
}

#[test]
fn unrepaired_damage_holds_back_only_its_keys_and_a_restored_file_frees_them() {
    let mut rig = with_three_lost(|_| ());
    rig.start().unwrap();
    let (records, gaps) = read(&rig, &Selection::new(pattern("t/**")));
    assert_eq!((names(&records).as_str(), gaps[0].reason), ("a1 a3 d1 b2", GapReason::Damaged));
    let (acked, gaps) = drain(&rig);
    assert_eq!((names(&acked).as_str(), gaps[0].reason), ("a1 d1", GapReason::Damaged));
    assert_eq!(drain(&rig).1.len(), 1, "each consumer is told");
    rig.stop();
    rig.disk.mend();
    assert_eq!(check(&rig).findings.len(), 1);
    repair(&rig, 0);
    rig.start().unwrap();
    let (mut acked, gaps) = drain(&rig);
    acked.sort_by(|a, b| a.key.cmp(&b.key));
    assert_eq!((names(&acked).as_str(), gaps.len()), ("a2 a3 b1 b2 c1", 0));
}

#[test]
fn whichever_write_is_lost_with_the_index_no_record_is_skipped() {
    let mut repeats = 0;
    for page in 1..24 {
        let (mut rig, mut log) = (Rig::new(0, TopicChange::new()), Vec::new());
        rig.create_group("t/**", GroupChange::new());
        let mut acked = Vec::new();
        for keys in ["a b c", "a d", "e b", "f a"] {
            rig.store(&mut log, drafts(keys, ""));
            acked.extend(consume(&rig, 2, |record| ["t/b", "t/d"].contains(&&*record.key)).0);
        }
        rig.stop();
        rig.disk.flip("0000000001.log", page * 4096 + 33);
        remove(&rig, "checkpoint");
        repair(&rig, 0);
        rig.start().unwrap();
        rig.wait(7200 * SECOND);
        let ((delivered, _), survivors) =
            (drain(&rig), read(&rig, &Selection::new(pattern("t/**"))).0);
        assert!(
            survivors.iter().all(|it| acked.contains(it) || delivered.contains(it)),
            "page {page}"
        );
        repeats += delivered.iter().filter(|it| acked.contains(it)).count();
    }
    assert!(repeats > 0, "some of those writes were acks");
}

#[test]
fn a_rebuilt_index_knows_a_resend() {
    let mut rig = Rig::new(0, TopicChange::new());
    let sender = Some(Sender { number: 1, ..Sender::default() });
    let first = rig.append(sender, &drafts("a b", "")).unwrap();
    rig.stop();
    remove(&rig, "checkpoint");
    repair(&rig, 0);
    rig.start().unwrap();
    assert_eq!(rig.append(sender, &drafts("a b", "")).unwrap().outcomes, first.outcomes);
    assert_eq!(names(&rig.records()), "a1 b1");
}

#[test]
fn an_index_that_is_rebuilt_from_a_thinned_log_knows_a_relayed_batch() {
    let mut rig = Rig::with_memory(0, TopicChange::new().keep_last(Some(1)), 16 << 20);
    let sender =
        |number, origin| Some(Sender { number, seen: number - 1, origin, ..Sender::default() });
    let origin = Some(Origin { producer: 9.into(), number: 0, digest: 1 });
    let first = rig.append(sender(1, origin), &drafts("a", "")).unwrap();
    for number in 2..40 {
        rig.append(sender(number, None), &drafts("a", &"x".repeat(100_000))).unwrap();
    }
    (0..160).for_each(|_| rig.wait(SECOND / 4));
    assert!(rig.count("segments_thinned") > 0);
    rig.stop();
    remove(&rig, "checkpoint");
    repair(&rig, 0);
    rig.start().unwrap();
    let again = rig.append(sender(40, origin), &drafts("a", "")).unwrap();
    assert_eq!((again.first_offset, again.outcomes), (first.first_offset, first.outcomes));
}

#[test]
fn an_exclusive_group_in_total_order_stops_at_damage_until_the_repair() {
    let mut rig = Rig::new(0, TopicChange::new().order(Order::Total));
    rig.create_group("t/**", GroupChange::new().exclusive(true));
    for (keys, value) in [("a", "first"), ("b", "doomed")] {
        rig.append(None, &drafts(keys, value)).unwrap();
    }
    rig.restart();
    rig.append(None, &drafts("c", "third")).unwrap();
    rig.stop();
    rot(&rig, b"doomed");
    rig.start().unwrap();
    let consumer = rig.group().join(None).unwrap();
    let (handouts, had) = rig.pull(&consumer, 10);
    consumer.ack([(handouts[0].id, 1)].into_iter(), &mut Vec::new());
    rig.thread.settle();
    assert_eq!((&*had, consumer.check().unwrap_err().kind()), ("a1", ErrorKind::Damaged));
    drop(consumer);
    rig.stop();
    repair(&rig, 0);
    rig.start().unwrap();
    let (acked, gaps) = drain(&rig);
    assert_eq!((names(&acked).as_str(), gaps.len()), ("c1", 1));
}

#[test]
fn a_block_that_rots_during_a_repair_is_not_deleted() {
    seeds::each(24, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new());
        for value in ["first", "second, and the rest of it"] {
            rig.append(None, &drafts("a", value)).unwrap();
        }
        rig.stop();
        rot(&rig, b"first");
        let (disk, thread) = (rig.disk.clone(), rig.thread.clone());
        let (options, catalog) = (rig.options, rig.catalog.clone());
        rig.spawn(async move { drop(verify::repair(options, disk, thread, &catalog).await) });
        rig.thread.run(rig.thread.below(1000));
        rot(&rig, b"second");
        rig.thread.settle();
        repair(&rig, 0);
        let has_it = |bytes: &Vec<u8>| bytes.windows(8).any(|window| window == b"the rest");
        assert!(rig.disk.contents().values().any(has_it));
    });
}

/// A shard with its history.
struct World {
    rig: Rig,
    /// The records that no repair has given up.
    log: Vec<Record>,
    acked: BTreeSet<usize>,
    serial: usize,
}

impl World {
    fn work(&mut self) {
        let dice = self.rig.thread.clone();
        for _ in 0..10 + dice.below(60) {
            let batch: Vec<_> = (0..1 + dice.up_to(60))
                .map(|_| {
                    self.serial += 1;
                    let value = format!("<{}>{}", self.serial, "x".repeat(dice.up_to(600)));
                    (format!("t/{}/{}", dice.below(2), dice.up_to(40)), value.into_bytes())
                })
                .collect();
            let receipt = self.rig.append(None, &batch).unwrap();
            let mut outcomes = strandlog_model::bytes::Reader::new(&receipt.outcomes);
            for (offset, (key, value)) in (receipt.first_offset.0 as usize..).zip(batch) {
                let version = outcomes.varint().unwrap() >> 2;
                self.log.push(Record { offset, key, version, time: receipt.time, value });
            }
            dice.advance(SECOND);
            match dice.below(24) {
                0 => self.rig.restart(),
                1 => self.rig.crash(),
                2..12 => {
                    let (acked, _) = consume(&self.rig, dice.below(9), |_| dice.one_in(12));
                    self.note_acks(&acked);
                }
                _ => self.rig.wait(SECOND),
            }
        }
    }

    /// Checks that no record has overtaken one of its key.
    fn note_acks(&mut self, records: &[Record]) {
        for record in records {
            let before = self.log.partition_point(|it| it.offset < record.offset);
            let previous = self.log[..before].iter().rfind(|it| it.key == record.key);
            assert!(previous.is_none_or(|it| self.acked.contains(&it.offset)), "{record:?}");
            self.acked.insert(record.offset);
        }
    }

    /// Damages a file. Says whether that may have been more than one block of the log.
    fn damage(&self) -> bool {
        let (rig, dice) = (&self.rig, &self.rig.thread);
        let mut files: Vec<_> = rig.disk.contents().into_iter().collect();
        let kind = dice.choose(&["log", "log", "packed", "packed", "map", "table", "checkpoint"]);
        files.retain(|(name, bytes)| name.ends_with(kind) && !bytes.is_empty());
        if files.is_empty() {
            return false;
        }
        let (name, bytes) = &files[dice.below(files.len())];
        // Nothing can tell that the end of the newest segments is gone.
        let is_sealed = rig.disk.has(&name.replace(".log", ".map")) && rig.disk.has("checkpoint");
        match dice.below(6) {
            0 if is_sealed => remove(rig, name),
            1 if is_sealed => dice.finish(async {
                let file = rig.disk.open(name, Mode::Commit).await.unwrap();
                file.truncate((dice.below(bytes.len()) / 4096 * 4096) as u64).await.unwrap();
                file.sync().await.unwrap();
            }),
            _ => {
                rig.disk.flip(name, dice.telling_byte(bytes));
                return false;
            }
        }
        true
    }

    /// Checks reads of all kinds against the model, and gives the gaps.
    fn check_reads(&self) -> Vec<Gap> {
        let dice = &self.rig.thread;
        let (records, gaps) = read(&self.rig, &Selection::new(pattern("t/**")));
        let survivors: Vec<_> = self.log.iter().filter(|it| !is_in(&gaps, it)).cloned().collect();
        assert!(records == survivors, "{gaps:?}");
        for _ in 0..8 {
            let key = format!("t/{}/{}", dice.below(2), dice.up_to(40));
            let mut what =
                Selection::new(pattern(dice.choose(&[&*key, "t/1/*", "t/0/1*", "t/**"])));
            let time = || -> Option<Timestamp> {
                dice.one_in(3)
                    .then(|| self.log.get(dice.below(self.log.len().max(1))))?
                    .map(|it| it.time)
            };
            (what.since, what.until, what.last) = (time(), time(), dice.one_in(4));
            what.until = what.until.filter(|&until| Some(until) >= what.since && !what.last);
            let wanted = |record: &&Record| {
                what.pattern.matches(record.key.as_bytes())
                    && what.since.is_none_or(|since| record.time >= since)
                    && what.until.is_none_or(|until| record.time < until)
            };
            let (found, told) = read(&self.rig, &what);
            if what.last && gaps.iter().any(|gap| gap.reason == GapReason::Damaged) {
                continue;
            }
            let newest: BTreeMap<_, _> = survivors.iter().map(|it| (&it.key, it.offset)).collect();
            let due = survivors
                .iter()
                .filter(wanted)
                .filter(|it| !what.last || newest[&it.key] == it.offset);
            assert!(found.iter().eq(due), "{what:?}");
            let lost = self.log.iter().filter(wanted).filter(|it| is_in(&gaps, it));
            lost.for_each(|record| assert!(is_in(&told, record), "{record:?} in {what:?}"));
        }
        gaps
    }

    /// Checks that the group gets all that it is owed, in order.
    fn check_group(&mut self) {
        self.rig.wait(7200 * SECOND);
        let (delivered, _) = drain(&self.rig);
        let mut last = BTreeMap::new();
        for record in &delivered {
            let at = self.log.binary_search_by_key(&record.offset, |it| it.offset).unwrap();
            assert!(self.log[at] == *record);
            assert!(last.insert(&record.key, record.offset) < Some(record.offset), "{record:?}");
        }
        drop(last);
        self.note_acks(&delivered);
        let own = &self.rig.catalog.groups.get(TENANT, "g").unwrap().pattern;
        for record in self.log.iter().filter(|record| own.matches(record.key.as_bytes())) {
            assert!(self.acked.contains(&record.offset), "{record:?} was skipped");
        }
        let status = self.rig.thread.finish(self.rig.group().status()).unwrap();
        assert_eq!((status.unacked, status.unread), (0, 0));
    }
}

#[test]
fn any_damage_is_found_and_costs_only_the_records_in_it() {
    let (mut lost, mut derived) = (0, 0);
    let is_usual = seeds::each(24, |seed| {
        let mut rig = Rig::new(seed, TopicChange::new());
        let dice = rig.thread.clone();
        rig.options.segment_bytes = dice.choose(&[64 << 10, 256 << 10]);
        rig.create_group(dice.choose(&["t/**", "t/1/*"]), GroupChange::new());
        rig.restart();
        let mut world = World { rig, log: Vec::new(), acked: BTreeSet::new(), serial: 0 };
        for _ in 0..3 {
            world.work();
            if dice.one_in(3) {
                world.rig.wait(SECOND);
                world.rig.kill();
                world.rig.disk.lose_power();
            } else {
                world.rig.stop();
            }
            assert_eq!(check(&world.rig).findings, []);
            let blows = 1 + dice.below(3);
            let is_wide = (0..blows).filter(|_| world.damage()).count() > 0;
            let before = world.rig.disk.contents();
            let report = check(&world.rig);
            assert!(world.rig.disk.contents() == before, "a check changes nothing");
            if dice.one_in(2)
                && report.findings.iter().all(|it| !it.file.ends_with(".table"))
                && world.rig.start().is_ok()
            {
                world.check_reads();
                let (acked, _) = drain(&world.rig);
                world.note_acks(&acked);
                world.rig.stop();
            }
            repair(&world.rig, dice.below(3));
            world.rig.start().unwrap();
            let gaps = world.check_reads();
            let taken: Vec<_> = world.log.extract_if(.., |record| is_in(&gaps, record)).collect();
            taken.iter().for_each(|record| assert!(is_in(&report.losses, record), "{record:?}"));
            let bytes: usize = taken.iter().map(|record| record.value.len()).sum();
            assert!(is_wide || bytes <= blows * 4096, "{bytes} bytes were lost");
            lost += taken.len();
            derived += report.findings.iter().filter(|it| it.remedy == Remedy::Derive).count();
            if dice.one_in(2) {
                world.check_group();
            }
        }
        world.check_group();
        let some = pattern("t/1/1*");
        dice.finish(world.rig.group().reset(Some(some.clone()), Start::Earliest)).unwrap();
        for record in world.log.iter().filter(|record| some.matches(record.key.as_bytes())) {
            world.acked.remove(&record.offset);
        }
        world.check_group();
    });
    assert!(!is_usual || (lost > 0 && derived > 0));
}

#[test]
fn a_forgotten_key_whose_next_life_is_lost_does_not_go_on_from_its_former_one() {
    let mut rig = Rig::new(0, TopicChange::new().forget_after(Some(5 * SECOND)));
    rig.append(None, &drafts("a a a", "former")).unwrap();
    rig.finish(rig.shard().delete(TENANT, &Key::new("t/a").unwrap())).unwrap();
    (0..24).for_each(|_| rig.wait(SECOND / 4));
    for (keys, value) in [("a", "doomed"), ("b", "after"), ("b", "last")] {
        rig.append(None, &drafts(keys, value)).unwrap();
    }
    rig.kill();
    rot(&rig, b"doomed");
    repair(&rig, 0);
    rig.start().unwrap();
    assert!(rig.try_send(&drafts("a", "anew")) || rig.send(None, &drafts("a", "anew")).is_ok());
    rig.wait(SECOND);
    assert_eq!(names(&read(&rig, &Selection::new(pattern("t/**"))).0), "b1 b2 a1");
}

#[test]
fn a_repair_is_sound_where_a_group_holds_an_unreadable_record_whose_later_ones_have_expired() {
    let mut rig = Rig::new(0, TopicChange::new().retain_for(Some(20 * SECOND)));
    rig.create_group("t/other", GroupChange::new());
    rig.append(None, &drafts("a", "hidden")).unwrap();
    rig.restart();
    rig.append(None, &drafts("a", "later")).unwrap();
    rig.stop();
    rot(&rig, b"hidden");
    rig.start().unwrap();
    assert_eq!(drain(&rig).1[0].reason, GapReason::Damaged);
    (0..100).for_each(|_| rig.wait(SECOND / 4));
    rig.stop();
    rig.disk.mend();
    repair(&rig, 0);
    assert_eq!(check(&rig).records, 1);
}

#[test]
fn a_key_whose_head_is_lost_is_not_forgotten_while_a_group_is_owed_its_older_records() {
    let limits = TopicChange::new().retain_for(Some(20 * SECOND)).forget_after(Some(SECOND));
    let mut rig = Rig::new(0, limits);
    rig.create_group("t/**", GroupChange::new());
    for (keys, value) in [("a a", "owed"), ("a", "doomed"), ("b", "after")] {
        rig.append(None, &drafts(keys, value)).unwrap();
    }
    rig.stop();
    rot(&rig, b"doomed");
    repair(&rig, 0);
    rig.start().unwrap();
    assert_eq!(names(&consume(&rig, usize::MAX, |record| record.key == "t/a").0), "b1");
    (0..120).for_each(|_| rig.wait(SECOND / 4));
    rig.append(None, &drafts("a", "later")).unwrap();
    rig.restart();
    assert_eq!(names(&read(&rig, &Selection::new(pattern("t/**"))).0), "a4");
    rig.wait(3600 * SECOND);
    assert_eq!(names(&drain(&rig).0), "a1 a2 a4");
    rig.stop();
    assert_eq!(check(&rig).findings, []);
}

#[test]
fn a_gap_that_stays_for_another_key_hides_no_later_record_of_its_own() {
    let limits = TopicChange::new().retain_for(Some(20 * SECOND)).forget_after(Some(SECOND));
    let mut rig = Rig::new(0, limits);
    rig.create_group("t/**", GroupChange::new());
    for (keys, value) in [("b a a", "first"), ("a", "doomed"), ("c", "after")] {
        rig.append(None, &drafts(keys, value)).unwrap();
    }
    rig.stop();
    rot(&rig, b"doomed");
    repair(&rig, 0);
    rig.start().unwrap();
    rig.append(None, &drafts("a", "expires")).unwrap();
    assert_eq!(consume(&rig, usize::MAX, |record| record.key == "t/b").0.len(), 4);
    (0..120).for_each(|_| rig.wait(SECOND / 4));
    rig.append(None, &drafts("a", "later")).unwrap();
    rig.restart();
    assert_eq!(names(&read(&rig, &Selection::new(pattern("t/a"))).0), "a5");
}

#[test]
fn a_lost_head_of_a_former_life_does_not_stand_in_the_way_of_one_of_the_next() {
    let mut rig = Rig::new(0, TopicChange::new().forget_after(Some(5 * SECOND)));
    for (keys, value) in [("a a", "first"), ("a", "doomed"), ("b", "after")] {
        rig.append(None, &drafts(keys, value)).unwrap();
    }
    rig.stop();
    rot(&rig, b"doomed");
    repair(&rig, 0);
    rig.start().unwrap();
    rig.finish(rig.shard().delete(TENANT, &Key::new("t/a").unwrap())).unwrap();
    (0..40).for_each(|_| rig.wait(SECOND / 4));
    for (keys, value) in [("a", "ill-fated"), ("b", "last")] {
        rig.append(None, &drafts(keys, value)).unwrap();
    }
    rig.stop();
    rot(&rig, b"ill-fated");
    repair(&rig, 0);
    rig.start().unwrap();
    rig.append(None, &drafts("a", "again")).unwrap();
    assert_eq!(names(&read(&rig, &Selection::new(pattern("t/a"))).0), "a2");
}
