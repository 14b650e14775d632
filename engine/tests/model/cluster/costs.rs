//! What a takeover costs, from its first request to the answer of its first append.

use std::time::Duration;

use strandlog_engine::host::Runtime;
use strandlog_model::{Durability, GroupChange, TopicChange};
use strandlog_sim::host::MemoryStore;

use super::{clustered_with, fail_over, rest};
use crate::rig::{Rig, drafts};

const LATENCY: Duration = Duration::from_millis(20);

/// The most of each that some takeovers have taken.
#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    requests: u64,
    bytes: u64,
    round_trips: u64,
}

impl Cost {
    fn of_takeover(self, rig: &mut Rig, store: &MemoryStore) -> Self {
        let requests = || store.gets.get() + store.puts.get() + store.lists.get();
        let before = (requests(), store.bytes_got.get(), rig.thread.uptime());
        store.latency.set(LATENCY);
        fail_over(rig);
        rig.append(None, &drafts("0", "")).unwrap();
        store.latency.take();
        let round_trips = (rig.thread.uptime() - before.2).div_duration_f64(LATENCY) as u64;
        Self {
            requests: self.requests.max(requests() - before.0),
            bytes: self.bytes.max(store.bytes_got.get() - before.1),
            round_trips: self.round_trips.max(round_trips),
        }
    }
}

/// Does `work` for so many rounds, and then fails over after each of a few more.
fn cost(rounds: usize, work: impl Fn(&mut Rig, usize)) -> Cost {
    let rig = Rig::with_memory(0, TopicChange::new(), 16 << 20);
    let (mut rig, store) = clustered_with(Durability::Store, rig);
    rig.options.replay_bytes = 1 << 20;
    rig.create_group("t/**", GroupChange::new());
    rig.restart();
    (0..rounds).for_each(|round| work(&mut rig, round));
    (rounds..rounds + 4).fold(Cost::default(), |cost, round| {
        work(&mut rig, round);
        cost.of_takeover(&mut rig, &store)
    })
}

fn check(rounds: usize, work: impl Fn(&mut Rig, usize)) {
    let [short, long] = [rounds, 8 * rounds].map(|rounds| cost(rounds, &work));
    println!("{short:?}, and with eight times the history {long:?}");
    assert!(long.requests <= short.requests * 3 / 2 + 10, "{short:?} {long:?}");
    assert!(long.bytes <= short.bytes * 2, "{short:?} {long:?}");
    assert!(long.requests <= 300 && long.round_trips <= 30, "{long:?}");
}

#[test]
fn a_takeover_does_not_follow_the_number_of_puts() {
    // No time passes, so every link is within its grace period.
    check(5, |rig, _| (0..100).for_each(|_| _ = rig.append(None, &drafts("a", "")).unwrap()));
}

#[test]
fn a_takeover_does_not_follow_the_size_of_the_history() {
    let value = "x".repeat(1000);
    check(4, |rig, round| {
        for batch in 0..8 {
            let key = |number| format!("{} ", (round * 8 + batch) * 100 + number);
            rig.append(None, &drafts(&(0..100).map(key).collect::<String>(), &value)).unwrap();
        }
    });
}

#[test]
fn a_takeover_does_not_follow_the_number_of_takeovers() {
    check(4, |rig, _| {
        for _ in 0..5 {
            fail_over(rig);
            rig.append(None, &drafts("a", "")).unwrap();
        }
        rest(rig);
    });
}
