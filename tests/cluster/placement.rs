//! Which node has which shard, when nodes differ or fail in part.

use rustix::process::Signal;
use strandlog_model::cluster::NodeState;

use crate::fleet::{Cut, Fleet};
use crate::harness::{Running, wait_until};

fn fill(fleet: &Fleet, topic: &str) {
    let lines: String =
        (0..60).map(|key| format!("{{\"key\":\"{topic}/{key}\",\"value\":\"v\"}}\n")).collect();
    fleet.nodes[0].pipe(&["import", "-"], lines.as_bytes()).ok();
}

fn count(fleet: &Fleet, topic: &str) -> usize {
    fleet.nodes[fleet.sound()[0]].json(&["read", &format!("{topic}/**")]).len()
}

#[test]
#[ignore = "needs etcd"]
fn a_node_takes_no_more_than_its_limit_and_a_drain_needs_room() {
    let mut fleet = Fleet::plan().nodes(2).flags(&["--lease", "30s"]).prepare();
    fleet.nodes[0].set_flag("--max-shards", "2");
    fleet.nodes[0].restart();
    assert_eq!((fleet.shards_of(0).len(), fleet.status().unowned().len()), (2, 4));
    fleet.nodes[1].restart();
    fleet.settle();
    assert_eq!((fleet.shards_of(0).len(), fleet.shards_of(1).len()), (2, 4));

    let drain = |node| fleet.nodes[0].run(&["cluster", "drain", node]);
    drain(fleet.nodes[1].address()).fails(1, "room for 2 of the 6 shards");
    drain("127.0.0.1:1").fails(1, "there is no node");
    drain(fleet.nodes[0].address()).ok();
    assert_eq!((fleet.shards_of(0).len(), fleet.shards_of(1).len()), (0, 6));
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_restarts_has_its_shards_back_without_waiting_for_its_lease() {
    let mut fleet = Fleet::plan().nodes(2).flags(&["--lease", "10m"]).start();
    fill(&fleet, "t");
    let shards = fleet.shards_of(1);
    fleet.nodes[1].wipe();
    fleet.nodes[1].restart();
    fleet.settle();
    assert_eq!((fleet.shards_of(1), count(&fleet, "t")), (shards, 60));
}

#[test]
#[ignore = "needs etcd"]
fn a_shard_that_one_node_cannot_open_stays_with_another() {
    let mut fleet = Fleet::plan().nodes(1).flags(&["--lease", "30s"]).start();
    let second = fleet.add_node();
    fleet.settle();
    fill(&fleet, "t");
    let address = fleet.nodes[second].address().to_owned();
    fleet.nodes[0].run(&["cluster", "drain", &address]).ok();
    for shard in 0..6 {
        let path = fleet.nodes[second].data().join(format!("shard-{shard:04}"));
        wait_until("its directory has gone", || !path.exists());
        std::fs::write(path, "in the way").unwrap();
    }
    fleet.nodes[0].run(&["cluster", "resume", &address]).ok();
    wait_until("the status names the cause", || {
        let failures = fleet.status().nodes.into_iter().flat_map(|node| node.failures);
        failures.into_iter().any(|(_, cause)| cause.contains("shard-000"))
    });
    fill(&fleet, "t");
    assert_eq!(count(&fleet, "t"), 120);
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn an_outage_of_the_store_itself_moves_nothing_and_spares_weaker_topics() {
    let fleet = Fleet::plan().nodes(2).s3().start();
    fleet.nodes[0].run(&["topic", "create", "t", "--durability", "disk", "--accept-loss"]).ok();
    let shards = fleet.shards_of(1);
    let status = || fleet.status_at(0).unwrap();
    fleet.nodes.iter().for_each(|node| node.store().cut(Cut::Refuse));
    wait_until("both have noticed", || {
        status().nodes.iter().all(|it| it.state == NodeState::NoStore)
    });
    fill(&fleet, "t");
    fleet.nodes.iter().for_each(|node| node.store().mend());
    fleet.settle();
    assert_eq!((fleet.shards_of(1), count(&fleet, "t")), (shards, 60));
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_loses_etcd_leaves_the_tails_of_weaker_topics_in_the_store() {
    let fleet = Fleet::plan().nodes(2).flags(&["--lease", "12s", "--upload-after", "1h"]).start();
    fleet.nodes[0].run(&["topic", "create", "t", "--durability", "disk", "--accept-loss"]).ok();
    fill(&fleet, "t");
    fleet.nodes[1].etcd().cut(Cut::BlackHole);
    fleet.settle();
    assert_eq!((fleet.shards_of(0).len(), count(&fleet, "t")), (6, 60));
}

/// Two nodes whose lines to the store are cut, and a drain of the second that has met that.
fn drain_in_an_outage(cut: Cut) -> (Fleet, Running) {
    let fleet =
        Fleet::plan().nodes(2).s3().flags(&["--lease", "10s", "--upload-after", "1h"]).start();
    fleet.nodes[0].run(&["topic", "create", "t", "--durability", "disk", "--accept-loss"]).ok();
    fill(&fleet, "t");
    fleet.nodes.iter().for_each(|node| node.store().cut(cut));
    let drain = fleet.nodes[0].spawn(&["cluster", "drain", fleet.nodes[1].address()]);
    let has_said = |index: usize, words| fleet.nodes[index].log().contains(words);
    wait_until("a handover has failed", || has_said(1, "cannot hand a shard over"));
    wait_until("both have noticed", || (0..2).all(|it| has_said(it, "cannot use the store")));
    (fleet, drain)
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn a_drain_that_meets_an_outage_of_the_store_loses_nothing() {
    for cut in [Cut::Refuse, Cut::Puts] {
        let (fleet, _drain) = drain_in_an_outage(cut);
        fleet.nodes.iter().for_each(|node| node.store().mend());
        wait_until("the drain is over", || fleet.shards_of(0).len() == 6);
        assert_eq!(count(&fleet, "t"), 60, "{cut:?}");
    }
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn a_stop_after_a_failed_handover_says_that_the_store_is_behind() {
    let (mut fleet, _drain) = drain_in_an_outage(Cut::Refuse);
    assert_eq!(fleet.nodes[1].end(Signal::TERM).code, Some(1));
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn a_stop_after_the_loss_of_etcd_and_the_store_says_that_the_store_is_behind() {
    let mut fleet = Fleet::plan().nodes(1).s3().flags(&["--upload-after", "1h"]).start();
    fleet.nodes[0].run(&["topic", "create", "t", "--durability", "disk", "--accept-loss"]).ok();
    fleet.nodes[0].store().cut(Cut::Refuse);
    fill(&fleet, "t");
    fleet.nodes[0].etcd().cut(Cut::Refuse);
    wait_until("its lease has ended", || fleet.nodes[0].log().contains("closing its shards"));
    assert_eq!(fleet.nodes[0].end(Signal::TERM).code, Some(1));

    fleet.nodes[0].store().mend();
    fleet.nodes[0].etcd().mend();
    fleet.nodes[0].restart();
    fleet.settle();
    assert_eq!(count(&fleet, "t"), 60);
    fleet.nodes[0].stop();
}

#[test]
#[ignore = "needs etcd"]
fn a_node_stops_although_etcd_is_full() {
    let mut fleet = Fleet::plan().nodes(2).start();
    fill(&fleet, "t");
    fleet.etcd.set_full(true);
    let log = fleet.nodes[1].stop();
    assert!(log.contains("space exceeded"), "{log}");
    fleet.etcd.set_full(false);
    fleet.settle();
    assert_eq!((fleet.shards_of(0).len(), count(&fleet, "t")), (6, 60));
}

#[test]
#[ignore = "needs etcd"]
fn running_nodes_fill_an_etcd_that_has_lost_its_keys() {
    let mut fleet = Fleet::plan().nodes(2).start();
    fill(&fleet, "t");
    fleet.etcd.wipe();
    fleet.etcd.restart();
    let has_rejoined = |index: usize| fleet.nodes[index].log().contains("joined the cluster again");
    wait_until("both are back", || has_rejoined(0) && has_rejoined(1));
    fleet.add_node();
    fleet.settle();
    assert_eq!(count(&fleet, "t"), 60);
}

#[test]
#[ignore = "needs etcd"]
fn of_two_nodes_with_one_address_the_later_stays() {
    let mut fleet = Fleet::plan().nodes(1).start();
    let (second, address) = (fleet.prepare_node(), fleet.nodes[0].address().to_owned());
    fleet.nodes[second].set_flag("--advertise", &address);
    fleet.nodes[second].restart();
    wait_until("the first says why", || fleet.nodes[0].log().contains("check --advertise"));
    assert_eq!(fleet.status_at(second).unwrap().unowned(), []);
}
