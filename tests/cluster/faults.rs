//! Three nodes under a recorded load, while one fault follows another.
//!
//! `STRANDLOG_ROUNDS=n` goes through all faults that often. A failure prints its seed, and
//! `STRANDLOG_SEED=n` draws the same faults again; the timing is the machine's.

use std::time::Duration;

use fastrand::Rng;

use crate::fleet::{Cut, Fleet};
use crate::harness::wait_until;
use crate::history::Load;

const LEASE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
enum Victim {
    /// The node with shard 0, which also writes the catalog.
    Lead,
    Other,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// Killed, and back with an empty disk once the others have its shards.
    Wipe(Victim),
    /// Killed, and back with its disk at once.
    Crash(Victim),
    /// Frozen until the others have its shards and have added to them.
    Freeze(Victim),
    CutFromEtcd(Victim, Cut),
    CutFromStore(Victim, Cut),
    EtcdRestarts,
    /// etcd is down until every lease has run out.
    EtcdIsDown,
    /// Every node is killed, and every disk deleted.
    WipeAll,
}

/// Each kind of fault. Those that come twice strike the lead once.
fn round(random: &mut Rng) -> Vec<Fault> {
    let mut pair = || {
        if random.bool() { [Victim::Lead, Victim::Other] } else { [Victim::Other, Victim::Lead] }
    };
    let (crash, etcd, store) = (pair(), pair(), pair());
    let silence = if random.bool() { Cut::BlackHole } else { Cut::Replies };
    let mut faults = vec![
        Fault::Wipe(Victim::Lead),
        Fault::Wipe(Victim::Other),
        Fault::Crash(crash[0]),
        Fault::Freeze(Victim::Lead),
        Fault::Freeze(Victim::Other),
        Fault::CutFromEtcd(etcd[0], Cut::Refuse),
        Fault::CutFromEtcd(etcd[1], Cut::BlackHole),
        Fault::CutFromStore(store[0], Cut::Refuse),
        Fault::CutFromStore(store[1], silence),
        Fault::EtcdRestarts,
        Fault::EtcdIsDown,
    ];
    random.shuffle(&mut faults);
    // Last, so that all that is checked has come from the store alone.
    faults.push(Fault::WipeAll);
    faults
}

impl Fault {
    /// Brings it about, and ends it.
    fn strike(self, fleet: &mut Fleet, load: &Load, random: &mut Rng) {
        let lead = fleet.owner(0);
        let other = (lead + random.usize(1..fleet.nodes.len())) % fleet.nodes.len();
        let index = |victim| match victim {
            Victim::Lead => lead,
            Victim::Other => other,
        };
        let others_take_over = |fleet: &Fleet| {
            assert_eq!(fleet.sound().len(), fleet.nodes.len() - 1);
            fleet.settle();
            load.wait_for_progress();
        };
        match self {
            Self::Wipe(victim) => {
                fleet.nodes[index(victim)].wipe();
                others_take_over(fleet);
                fleet.nodes[index(victim)].restart();
            }
            Self::Crash(victim) => {
                fleet.nodes[index(victim)].kill();
                fleet.nodes[index(victim)].restart();
            }
            Self::Freeze(victim) => {
                fleet.nodes[index(victim)].freeze();
                others_take_over(fleet);
                fleet.nodes[index(victim)].resume();
            }
            Self::CutFromEtcd(victim, how) => {
                fleet.nodes[index(victim)].etcd().cut(how);
                others_take_over(fleet);
                fleet.nodes[index(victim)].etcd().mend();
            }
            Self::CutFromStore(victim, how) => {
                fleet.nodes[index(victim)].store().cut(how);
                others_take_over(fleet);
                fleet.nodes[index(victim)].store().mend();
            }
            Self::EtcdRestarts => fleet.etcd.restart(),
            Self::EtcdIsDown => {
                fleet.etcd.kill();
                std::thread::sleep(LEASE + LEASE / 2);
                for index in fleet.sound() {
                    wait_until("the node misses etcd", || {
                        fleet.status_at(index).unwrap().trouble.is_some()
                    });
                }
                fleet.etcd.restart();
            }
            Self::WipeAll => {
                fleet.nodes.iter_mut().for_each(|node| node.wipe());
                fleet.nodes.iter_mut().for_each(|node| _ = node.launch());
                fleet.nodes.iter_mut().for_each(|node| node.wait_until_ready());
            }
        }
    }

    /// Whether it may fail the appends of a client that waits long enough.
    fn may_fail_appends(self) -> bool {
        // A node gives up on an append that it has long been unable to upload.
        matches!(self, Self::CutFromStore(..))
    }
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a number"))
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn no_fault_loses_doubles_or_reorders_a_record_or_undoes_an_ack() {
    let seed = setting("STRANDLOG_SEED").unwrap_or_else(|| fastrand::u64(..));
    let lease = format!("{}s", LEASE.as_secs());
    // Small segments, so that faults also meet their sealing and upload.
    let mut fleet =
        Fleet::plan().s3().flags(&["--lease", &lease, "--segment-size", "1MiB"]).start();
    let (load, mut random) = (Load::start(&fleet, seed), Rng::with_seed(seed));
    load.wait_for_progress();
    for _ in 0..setting("STRANDLOG_ROUNDS").unwrap_or(1) {
        for fault in round(&mut random) {
            let start = load.now();
            println!("STRANDLOG_SEED={seed}, at {start:.1?}: {fault:?}");
            fault.strike(&mut fleet, &load, &mut random);
            fleet.settle();
            load.wait_for_progress();
            let failures = load.failures_since(start);
            assert!(failures.is_empty() || fault.may_fail_appends(), "{fault:?}: {failures:#?}");
        }
    }
    load.finish(&fleet);
}
