//! A filter leaves out what it rejects, and nothing gets past a record on which it fails.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;

use strandlog_engine::catalog::Wish;
use strandlog_engine::{Consumer, Parcel};
use strandlog_model::{GroupChange, Key, Order, Selection, TopicChange, Version};

use super::named;
use crate::rig::{self, Record, Rig, SECOND, TENANT, drafts, names, pattern};
use crate::seeds;

/// A filtered group with one consumer, and the versions that it has acknowledged.
struct Scene {
    consumer: Option<Consumer>,
    rig: Rig,
    log: Vec<Record>,
    acked: BTreeSet<usize>,
    /// Each delivery's id, its records and how many of them are acknowledged.
    out: Vec<(u64, Vec<Record>, usize)>,
    in_order: bool,
    is_lenient: bool,
}

impl Scene {
    fn join(&mut self) {
        let consumer = self.rig.group().join(None).unwrap();
        self.rig.finish(consumer.admitted()).unwrap();
        self.consumer = Some(consumer);
    }

    fn consumer(&self) -> &Consumer {
        self.consumer.as_ref().unwrap()
    }

    /// The records that are still to come after a delivery of `key`, or with it.
    fn owed<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Record> {
        let own = self.log.iter().filter(move |it| self.in_order || it.key == key);
        own.filter(|it| it.value[0] != b'n' && !self.acked.contains(&it.offset))
            .take_while(|it| self.is_lenient || it.value[0] != b'x')
    }

    fn collect(&mut self) {
        let mut parcel = Parcel::default();
        self.consumer().take(&mut parcel).unwrap();
        let mut records = rig::decode(&parcel.records).into_iter();
        for handout in parcel.handouts {
            let run: Vec<_> = records.by_ref().take(handout.records as usize).collect();
            assert!(self.owed(&run[0].key).take(run.len()).eq(&run), "{run:?} is out of turn");
            assert!(self.out.iter().all(|out| !self.in_order && out.1[0].key != run[0].key));
            self.out.push((handout.id, run, 0));
        }
    }

    fn ack(&mut self, at: usize, count: usize) {
        let (id, run, acked) = &mut self.out[at];
        *acked = count.max(*acked);
        self.acked.extend(run[..*acked].iter().map(|record| record.offset));
        let (ack, is_whole) = ((*id, *acked as u32), *acked == run.len());
        self.consumer().ack(once(ack), &mut Vec::new());
        if is_whole {
            self.out.remove(at);
        }
    }

    fn step(&mut self, keys: usize) {
        let thread = self.rig.thread.clone();
        let below = |limit| thread.below(limit);
        let at = below(self.out.len().max(1));
        match below(40) {
            0..12 => {
                let first = |n: usize| if n == 0 { b'x' } else { b"yn"[n % 2] };
                let value = || vec![first(below(60)); 1 + below([30, 30, 30, 60 << 10][below(4)])];
                let draft = |_| (format!("t/{}", below(keys)), value());
                self.rig.store(&mut self.log, (0..=below(8)).map(draft).collect());
            }
            12..18 => self.consumer().grant(1 + below(4) as u32, u32::MAX),
            18..32 if !self.out.is_empty() => self.ack(at, 1 + below(self.out[at].1.len())),
            32..35 if !self.out.is_empty() => {
                let (id, ..) = self.out.remove(at);
                self.consumer().nack(id, Some(below(2) as u32 * SECOND), "no", &mut Vec::new());
            }
            35..38 => self.rig.wait(SECOND),
            38 => _ = self.rig.finish(self.rig.group().retry(&pattern("t/**"))).unwrap(),
            39 => {
                let ticket = self.rig.finish(self.consumer().commit()).unwrap();
                self.rig.finish(self.rig.shard().durable(ticket)).unwrap();
                // Dropping it now would count as a lost connection, which no crash has time for.
                std::mem::forget(self.consumer.take());
                self.rig.crash();
                self.out.clear();
                self.join();
            }
            _ => {}
        }
        thread.run(1 << below(7) >> 1);
        self.collect();
    }

    fn drain(&mut self) {
        self.rig.wait(2 * SECOND);
        loop {
            self.consumer().grant(8, u32::MAX);
            self.rig.thread.settle();
            self.collect();
            if self.out.is_empty() {
                return assert_eq!(self.log.iter().find_map(|it| self.owed(&it.key).next()), None);
            }
            while let Some(out) = self.out.first() {
                self.ack(0, out.1.len());
            }
        }
    }
}

#[test]
fn a_filtered_group_gets_all_that_passes_in_order_and_stops_at_a_failure() {
    let mut blocked = 0;
    let is_usual = seeds::each(16, |seed| {
        let in_order = seed % 4 == 3;
        let order = if seed % 2 == 1 { Order::Total } else { Order::Key };
        let mut rig = Rig::new(seed, TopicChange::new().order(order));
        let settings = GroupChange::new().ack_wait(3600 * SECOND).exclusive(seed % 4 >= 2);
        rig.create_group("t/**", settings.filter(named("toy")));
        let (consumer, log, acked, out, is_lenient) = Default::default();
        let mut scene = Scene { consumer, rig, log, acked, out, in_order, is_lenient };
        scene.join();
        let keys = [2, 9, 40][scene.rig.thread.below(3)];
        (0..400).for_each(|_| scene.step(keys));
        scene.drain();

        let mut failures = BTreeMap::new();
        for record in scene.log.iter().filter(|record| record.value[0] == b'x') {
            failures.entry(if in_order { "" } else { &record.key }).or_insert(record);
        }
        let group = scene.rig.group();
        assert_eq!(scene.rig.finish(group.status()).unwrap().blocked_keys, failures.len() as u64);
        for record in failures.values() {
            let why = scene.rig.finish(group.why(&Key::new(&*record.key).unwrap())).unwrap();
            assert_eq!((why.version, why.attempts), (Some(Version(record.version)), 0));
            assert!(why.reason.unwrap().contains("it trapped"));
            blocked += 1;
        }

        let settings = GroupChange::new().filter(named("lenient"));
        scene.rig.wish("g", &Wish::SetGroup { settings });
        scene.is_lenient = true;
        scene.rig.finish(group.retry(&pattern("t/**"))).unwrap();
        scene.drain();
        let status = scene.rig.finish(group.status()).unwrap();
        assert_eq!((status.unacked, status.unread, status.dropped), (0, 0, 0));
    });
    assert!(blocked > 0 || !is_usual);
}

fn filtered(keys: &str) -> Selection {
    let mut selection = Selection::new(pattern(keys));
    selection.filter = named("toy");
    selection
}

/// What a read gives until it ends, fails or has nothing more for now.
fn read(rig: &Rig, read: &mut strandlog_engine::Read) -> (Vec<Record>, Option<String>) {
    let mut records = Vec::new();
    for _ in 0..2000 {
        match rig.finish(read.next(1 << rig.thread.below(18))) {
            Ok(page) => records.extend(rig::decode(&page.unwrap_or_default().records)),
            Err(error) => return (records, Some(error.to_string())),
        }
    }
    (records, None)
}

fn open(rig: &Rig, selection: Selection) -> strandlog_engine::Read {
    rig.finish(rig.shard().read(TENANT, selection, None)).unwrap()
}

#[test]
fn a_filtered_read_gives_all_that_passes_before_a_failure_and_nothing_after() {
    seeds::each(12, |seed| {
        let (rig, mut log) = (Rig::new(seed, TopicChange::new()), Vec::new());
        let below = |limit| rig.thread.below(limit);
        for _ in 0..200 {
            let first = if below(150) == 0 { b'x' } else { b"yn"[below(2)] };
            let key = format!("t/{}/{}", below(2), below(3));
            rig.store(&mut log, vec![(key, vec![first; 1 + below(2000)])]);
        }
        // The filter sees a snapshot, and not the record that it stands in for.
        if let Some(anchor) = log.iter().find(|it| it.version == 5 && seed % 2 == 0).cloned() {
            let (key, value) = (Key::new(&*anchor.key).unwrap(), vec![b"yn"[below(2)]]);
            rig.finish(rig.shard().snapshot(TENANT, &key, Version(5), Some(&value))).unwrap();
            log[anchor.offset].value = value;
            log.retain(|record| record.key != anchor.key || record.version >= 5);
        }
        for keys in ["t/**", "t/1/*", "t/0/0"] {
            let own =
                || log.iter().filter(|it| pattern(keys).matches(&it.key) && it.value[0] != b'n');
            let (records, error) = read(&rig, &mut open(&rig, filtered(keys)));
            assert!(records.iter().eq(own().take_while(|it| it.value[0] != b'x')));
            let failure = own().find(|record| record.value[0] == b'x').map(|it| {
                let Record { version, key, .. } = it;
                format!("the extension \"toy\" failed on version {version} of {key}: it trapped")
            });
            assert_eq!(error, failure);
        }
    });
}

#[test]
fn only_a_record_that_passes_stands_in_for_older_ones() {
    let rig = Rig::new(0, TopicChange::new());
    let mut selection = filtered("t/**");
    (selection.follow, selection.conflate) = (true, true);
    let mut follower = open(&rig, selection);
    read(&rig, &mut follower);
    for (keys, value) in [("a b b", "y"), ("a", "n")] {
        rig.append(None, &drafts(keys, value)).unwrap();
    }
    assert_eq!(names(&read(&rig, &mut follower).0), "a1 b2");

    // The newest is not fetched again for each that it stands in for.
    rig.append(None, &drafts(&"c ".repeat(200), "y")).unwrap();
    let before = rig.count("records_examined");
    assert_eq!(names(&read(&rig, &mut follower).0), "c200");
    assert!(rig.count("records_examined") - before < 220);
}
