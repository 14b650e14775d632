//! Each group has one coordinator, also while that changes.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;

use super::member::Member;
use super::peer::text;
use super::{connect, drain, metadata, node_at, shard_of};
use crate::fleet::{Fleet, block_on};
use crate::harness::wait_until;

/// The coordinator of `group`, as the gateway of `node` has it.
fn coordinator(fleet: &Fleet, node: usize, group: &str) -> usize {
    let request = FindCoordinatorRequest::default().with_key(text(group));
    let answer = connect(fleet, node).call(3, &request);
    node_at(fleet, &answer.host, answer.port)
}

fn member(fleet: &Fleet, node: usize, group: &str) -> Member {
    Member::new(connect(fleet, node), group, &["t"])
}

#[test]
#[ignore = "needs etcd"]
fn a_group_has_one_coordinator_and_its_commits_follow_it_there_and_back() {
    let fleet = Fleet::plan().kafka().flags(&["--auth", "--lease", "30s"]).start();
    metadata(&mut connect(&fleet, 0));
    let mut own = [(); 3].map(|()| Vec::new());
    for group in (10..22).map(|number| format!("g{number}")) {
        let found = coordinator(&fleet, 0, &group);
        for node in 0..3 {
            assert_eq!(coordinator(&fleet, node, &group), found);
            let committed = member(&fleet, node, &group).commit("t", 0);
            assert_eq!(committed, if node == found { Ok(()) } else { Err(NotCoordinator) });
        }
        own[found].push(group);
    }
    assert_eq!([0, 1, 2].map(|node| member(&fleet, node, "any").list()), own);
    let commits = fleet.nodes[0].json(&["topic", "show", "__consumer_offsets"]);
    assert_eq!(commits[0]["durability"], "store");

    let first = coordinator(&fleet, 0, "g");
    let mut stranger = member(&fleet, (first + 1) % 3, "g");
    assert_eq!(stranger.join().err(), Some(NotCoordinator));
    assert_eq!(stranger.delete_group(), Err(NotCoordinator));
    let mut old = member(&fleet, first, "g").settled();
    (1..=3).for_each(|offset| assert_eq!(old.commit("t", offset), Ok(())));
    assert_eq!(stranger.committed("t"), Ok(3));
    let mut waiting = member(&fleet, first, "g");
    waiting.knock().unwrap();
    wait_until("the join waits", || old.heartbeat() == Err(RebalanceInProgress));

    drain(&fleet, first);
    assert_eq!(waiting.enter().err(), Some(NotCoordinator));
    assert_eq!((old.heartbeat(), old.commit("t", 4)), (Err(NotCoordinator), Err(NotCoordinator)));
    let second = coordinator(&fleet, first, "g");
    let mut new = member(&fleet, second, "g").settled();
    // No record is there, so an offset counts only within the epoch of its commit.
    let metadata = |text: &'static str| {
        OffsetCommitRequestPartition::default().with_committed_metadata(Some(text.into()))
    };
    assert_eq!(new.commit_as("t", metadata("second")), Ok(()));

    let address = fleet.nodes[first].address();
    block_on(fleet.client().resume(address)).unwrap();
    fleet.settle();
    assert_eq!((old.heartbeat(), new.heartbeat()), (Err(UnknownMemberId), Err(NotCoordinator)));
    let mut last = member(&fleet, first, "g").settled();
    assert_eq!(last.fetch("t").unwrap().2, "second");
    assert_eq!(last.commit_as("t", metadata("third")), Ok(()));
    assert_eq!(last.fetch("t").unwrap().2, "third");
    assert_eq!((last.leave(), last.delete_group(), last.committed("t")), (Ok(()), Ok(()), Ok(-1)));
}

#[test]
#[ignore = "needs etcd"]
fn a_commit_that_a_frozen_coordinator_had_let_through_overwrites_no_later_one() {
    let mut fleet = Fleet::plan().kafka().start();
    metadata(&mut connect(&fleet, 0));
    // The coordinator has all that a commit needs, but for the shard of that commit's key.
    let zombie = fleet.owner(0);
    let id = block_on(fleet.client().topic("t")).unwrap().id.0;
    let key = |group: &str| format!("__consumer_offsets/{group}/{id}/0");
    let keeper = |group: &str| fleet.owner(shard_of(&key(group)));
    let mut groups = (0..).map(|number| format!("g{number}"));
    let group =
        groups.find(|it| coordinator(&fleet, 0, it) == zombie && keeper(it) != zombie).unwrap();
    let (keeper, key) = (keeper(&group), key(&group));
    let heir = 3 - zombie - keeper;

    let mut old = member(&fleet, zombie, &group).settled();
    assert_eq!(old.commit("t", 5), Ok(()));
    fleet.nodes[keeper].freeze();
    let stale =
        old.commit_request("t", OffsetCommitRequestPartition::default().with_committed_offset(10));
    old.peer.send(9, &stale);
    // Nothing shows that it is on its way. If it is not, less is tested.
    std::thread::sleep(Duration::from_millis(300));
    fleet.nodes[zombie].freeze();
    fleet.nodes[keeper].kill();
    fleet.settle();
    let mut new = member(&fleet, heir, &group).settled();
    assert_eq!(new.commit("t", 20), Ok(()));

    fleet.nodes[zombie].resume();
    fleet.settle();
    // This goes the same way as the stale one, and behind it.
    let mut last = member(&fleet, zombie, &group).settled();
    assert_eq!(last.commit("t", 30), Ok(()));
    assert_eq!(fleet.nodes[heir].json(&["read", &key, "--last"])[0]["version"], 3);
}
