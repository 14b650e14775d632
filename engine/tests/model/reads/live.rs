//! Reads that follow.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use strandlog_engine::signal::Signal;
use strandlog_model::{Position, Selection, TopicChange};

use super::{admits, expected, some_drafts, some_selection};
use crate::rig::{self, Record, Rig, SECOND, TENANT, drafts, names, pattern};
use crate::seeds;

/// A task that reads as a connection does, while its client has room.
#[derive(Default)]
struct Follower {
    records: RefCell<Vec<Record>>,
    /// How many of them had come when it was told that it had caught up.
    history: Cell<Option<usize>>,
    position: Cell<Option<Position>>,
    ended: Cell<bool>,
    paused: Cell<bool>,
    resumed: Signal,
}

impl Follower {
    /// Opens its read, or opens it again where it stands.
    fn open(self: &Rc<Self>, rig: &Rig, selection: &Selection) {
        let open = rig.shard().read(TENANT, selection.clone(), self.position.get());
        let (mut read, thread) = (rig.thread.finish(open).unwrap(), rig.thread.clone());
        let first = thread.finish(read.next(0)).unwrap().expect("the first page comes at once");
        let (follower, mut page) = (self.clone(), Some(first));
        self.position.set(page.as_ref().map(|page| page.position));
        rig.spawn(async move {
            loop {
                if let Some(page) = page {
                    follower.records.borrow_mut().extend(rig::decode(&page.records));
                    follower.position.set(Some(page.position));
                    let count = page.caught_up.then(|| follower.records.borrow().len());
                    follower.history.set(follower.history.get().or(count));
                    if page.end {
                        return follower.ended.set(true);
                    }
                }
                thread.delay().await;
                follower.resumed.until(|| !follower.paused.get()).await;
                read.ready().await;
                page = read.next(1 << thread.below(14)).await.unwrap();
            }
        });
    }

    fn pause(&self, paused: bool) {
        self.paused.set(paused);
        self.resumed.notify();
    }
}

fn follow(rig: &Rig, selection: &mut Selection) -> Rc<Follower> {
    selection.follow = true;
    let follower = Rc::<Follower>::default();
    follower.open(rig, selection);
    follower
}

#[test]
fn followers_get_history_and_then_live_records_with_no_gap_and_no_repeat() {
    seeds::each(4, |seed| {
        let (mut rig, mut log, mut followers) =
            (Rig::new(seed, TopicChange::new()), Vec::new(), Vec::new());
        for round in 0..24 {
            // With all of it visible, the model knows where history ends.
            rig.wait(SECOND);
            let mut selection = some_selection(&rig, round);
            selection.until = selection.until.map(|until| until.after(round as u32 * SECOND));
            selection.conflate = rig.thread.below(4) == 0;
            followers.push((follow(&rig, &mut selection), selection, log.len()));
            // Enough for one that pauses to fall behind by more than its subscription holds.
            for _ in 0..[2, 8, 30][rig.thread.below(3)] {
                let drafts = some_drafts(&rig, 20);
                rig.send(None, &drafts).unwrap();
                rig::extend(&mut log, drafts, rig.now());
                rig.thread.run(rig.thread.below(60));
            }
            followers[rig.thread.below(round + 1)].0.pause(rig.thread.below(3) > 0);
            if round == 16 && seed % 2 == 1 {
                rig.restart();
                let open = followers.iter().filter(|(follower, ..)| !follower.ended.get());
                open.for_each(|(follower, selection, _)| follower.open(&rig, selection));
            }
        }
        followers.iter().for_each(|(follower, ..)| follower.pause(false));
        rig.wait(60 * SECOND);

        for (follower, selection, start) in followers {
            let (mut all, got) = (expected(&selection, &log[..start]), follower.records.take());
            assert!(follower.history.get() >= Some(all.len()), "{selection:?}");
            all.extend(log[start..].iter().filter(|record| admits(&selection, record)).cloned());
            if selection.conflate {
                let newest = |records: &[Record]| -> BTreeMap<_, _> {
                    records.iter().map(|record| (record.key.clone(), record.version)).collect()
                };
                assert_eq!(newest(&got), newest(&all), "{selection:?}");
                all.retain(|record| got.binary_search_by_key(&record.offset, |r| r.offset).is_ok());
            }
            assert_eq!(got, all, "{selection:?}");
            let has_deadline = selection.until.is_some() && selection.clock == Default::default();
            assert_eq!(follower.ended.get(), has_deadline, "{selection:?}");
        }
    });
}

#[test]
fn a_slow_follower_that_conflates_skips_to_each_keys_newest() {
    let rig = Rig::new(0, TopicChange::new());
    rig.append(None, &drafts("a a", "")).unwrap();
    let mut selection = Selection::new(pattern("t/*"));
    selection.conflate = true;
    let follower = follow(&rig, &mut selection);
    follower.pause(true);
    rig.append(None, &drafts(&"a b ".repeat(300), "")).unwrap();
    follower.pause(false);
    rig.thread.settle();
    assert_eq!(names(&follower.records.take()), "a1 a2 a302 b300");
}

#[test]
fn a_follower_of_quiet_keys_ends_in_time_while_other_keys_never_rest() {
    let rig = Rig::new(0, TopicChange::new());
    let mut selection = Selection::new(pattern("t/quiet"));
    selection.until = Some(rig.now().after(SECOND));
    selection.follow = true;
    let mut read = rig.thread.finish(rig.shard().read(TENANT, selection, None)).unwrap();
    rig.thread.finish(read.next(0)).unwrap();
    assert_eq!(rig.thread.attempt(read.ready()), None);
    rig.send(None, &drafts("quiet", "")).unwrap();
    rig.thread.advance(SECOND);
    let mut records = Vec::new();
    let ends = (0..4).any(|_| {
        rig.thread.finish(read.ready());
        rig.send(None, &drafts("busy", "")).unwrap();
        let page = rig.thread.finish(read.next(1000)).unwrap().unwrap_or_default();
        records.extend(rig::decode(&page.records));
        page.end
    });
    assert_eq!((ends, names(&records).as_str()), (true, "quiet1"));
}
