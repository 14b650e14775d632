//! Committed offsets: what they outlast, and what they do not.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition as Partition;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};

use crate::harness::wait_until;
use crate::member::{Member, group, outcome};
use crate::numbers::append;
use crate::peer::text;
use crate::scene::Scene;

const COMMITS: &str = "__consumer_offsets";

/// Adds `records` to the topic `name`, which has one partition.
fn fill(scene: &Scene, name: &str, records: u32) {
    scene.run(&["topic", "create", name, "--order", "total"]).ok();
    append(scene, name, 0..records);
}

fn consumer(scene: &Scene, group: &str) -> Member {
    Member::new(scene.peer(), group, &["a"])
}

fn at(offset: i64) -> Partition {
    Partition::default().with_committed_offset(offset)
}

#[test]
fn the_last_commit_outlasts_a_kill_whatever_its_group_is_called() {
    let mut scene = Scene::start(&[]);
    ["a", "b"].iter().for_each(|name| fill(&scene, name, 100));
    let longest = "\n".repeat(255);
    let names = ["\0", &longest, "%2F", "**", "..", "/", "g", "g/1", "注文"];
    for (offset, name) in (0..).zip(names) {
        let noted = at(offset).with_committed_metadata(Some(text(name)));
        consumer(&scene, name).commit_as("a", noted).unwrap();
    }
    let mut hasty = consumer(&scene, "g");
    (0..=60).for_each(|offset| hasty.peer.send(9, &hasty.commit_request("b", at(100 - offset))));
    for _ in 0..=60 {
        outcome(hasty.peer.receive::<OffsetCommitRequest>(9).topics[0].partitions[0].error_code)
            .unwrap();
    }
    let wordy = at(1).with_committed_metadata(Some(text(&"m".repeat(4097))));
    assert_eq!(hasty.commit_as("b", wordy), Err(OffsetMetadataTooLarge));
    assert_eq!(
        [hasty.commit_as("b", at(1).with_partition_index(1)), hasty.commit("c", 1)],
        [Err(UnknownTopicOrPartition); 2]
    );

    scene.server.kill();
    scene.restart();
    assert_eq!(consumer(&scene, "g").list(), names);
    assert_eq!(&*consumer(&scene, "g").describe().unwrap().group_state, "Empty");
    let all =
        |name| OffsetFetchRequestGroup::default().with_group_id(group(name)).with_topics(None);
    let answer =
        scene.peer().call(9, &OffsetFetchRequest::default().with_groups(names.map(all).into()));
    assert_eq!(answer.groups.len(), names.len());
    for ((offset, name), found) in (0..).zip(names).zip(answer.groups) {
        let partitions = found.topics.iter().flat_map(|it| &it.partitions);
        let found: Vec<_> =
            partitions.map(|it| (it.committed_offset, it.metadata.as_deref().unwrap())).collect();
        assert_eq!(found, [(offset, name), (40, "")][..1 + usize::from(name == "g")]);
    }
}

#[test]
fn a_commit_shows_while_newer_ones_replace_it() {
    let scene = Scene::start(&[]);
    fill(&scene, "a", 1);
    let [mut writer, mut reader] = [(); 2].map(|()| consumer(&scene, "g"));
    writer.commit("a", 0).unwrap();
    std::thread::scope(|scope| {
        let writing =
            scope.spawn(|| (1..=400).for_each(|offset| writer.commit("a", offset).unwrap()));
        let mut last = 0;
        while !writing.is_finished() {
            let offset = reader.committed("a").unwrap();
            assert!(std::mem::replace(&mut last, offset) <= offset, "{offset} follows a later one");
        }
    });
}

#[test]
fn a_commit_goes_with_its_topic_or_when_it_is_deleted() {
    let scene = Scene::start(&[]);
    ["a", "b"].iter().for_each(|name| fill(&scene, name, 3));
    let mut member = consumer(&scene, "g");
    assert_eq!(member.delete_commit("a"), Err(GroupIdNotFound));
    member = member.settled();
    assert_eq!([member.commit("a", 2), member.commit("b", 3)], [Ok(()); 2]);
    assert_eq!(
        [member.delete_commit("a"), member.delete_commit("b")],
        [Err(GroupSubscribedToTopic), Ok(())]
    );
    assert_eq!([member.committed("a"), member.committed("b")], [Ok(2), Ok(-1)]);

    consumer(&scene, "h").commit("a", 1).unwrap();
    scene.run(&["topic", "delete", "a", "--yes"]).ok();
    fill(&scene, "a", 5);
    assert_eq!((member.committed("a"), member.list()), (Ok(-1), vec!["g".into()]));
    // A member from before holds the old topic's offsets, and may keep them when it joins again.
    let tried = [member.commit("a", 3), member.heartbeat(), member.join().map(drop)];
    assert_eq!(tried, [Err(UnknownMemberId); 3]);
    member = consumer(&scene, "g").settled();
    assert_eq!((member.commit("a", 1), member.committed("a")), (Ok(()), Ok(1)));
}

#[test]
fn no_rebalance_carries_a_member_over_to_a_topic_that_was_made_again() {
    let scene = Scene::start(&[]);
    // A topic that comes late puts nobody out, and nor does one that goes.
    let mut member = consumer(&scene, "g").settled();
    fill(&scene, "a", 3);
    member = member.settled();
    scene.run(&["topic", "delete", "a", "--yes"]).ok();
    member = member.settled();

    fill(&scene, "a", 5);
    member.join().unwrap();
    assert_eq!(
        [member.sync(&[member.id()]).map(drop), member.commit("a", 3)],
        [Err(UnknownMemberId); 2]
    );
    assert_eq!(consumer(&scene, "g").settled().commit("a", 1), Ok(()));
}

#[test]
fn a_commit_into_a_tail_that_a_crash_took_skips_none_of_the_records_in_its_place() {
    let mut scene = Scene::start(&[]);
    fill(&scene, "a", 5);
    // What a crash leaves that takes three buffered records after they were committed.
    let mut before = consumer(&scene, "g");
    assert_eq!((before.commit("a", 8), before.committed("a")), (Ok(()), Ok(8)));
    let mut careful = consumer(&scene, "h");
    let (_, epoch, _) = careful.commit("a", 4).and_then(|()| careful.fetch("a")).unwrap();
    scene.server.kill();
    scene.restart();
    fill(&scene, "a", 10);

    assert_eq!(["g", "h"].map(|name| consumer(&scene, name).committed("a")), [Ok(5), Ok(4)]);
    let mut after = consumer(&scene, "g");
    for (epoch, offset) in [(epoch, 5), (epoch + 1, 8), (-1, 8), (0, 8), (i32::MAX, 8)] {
        after.commit_as("a", at(8).with_committed_leader_epoch(epoch)).unwrap();
        assert_eq!(after.committed("a"), Ok(offset), "epoch {epoch}");
    }
}

#[test]
fn commits_expire_unless_their_group_has_members() {
    let scene = Scene::start(&[]);
    fill(&scene, "a", 3);
    let [mut used, mut left] = ["used", "left"].map(|name| consumer(&scene, name));
    used.commit("a", 1).unwrap();
    let settings = scene.json(&["topic", "show", COMMITS]).remove(0);
    assert!(settings["keep_last"] == 1 && !settings["retain_for"].is_null(), "{settings}");

    scene.run(&["topic", "set", COMMITS, "--retain-for", "5s"]).ok();
    used = used.settled();
    assert_eq!([used.commit("a", 1), left.commit("a", 2)], [Ok(()); 2]);
    wait_until("the other's commit expires", || {
        used.heartbeat().and(left.committed("a")).unwrap() == -1
    });
    assert_eq!((used.committed("a"), used.list()), (Ok(1), vec!["used".into()]));
}

#[test]
fn at_its_quota_a_tenant_keeps_its_commits_and_can_delete_them() {
    let scene = Scene::start(&[]);
    fill(&scene, "a", 1000);
    let mut member = consumer(&scene, "g");
    member.commit("a", 1).unwrap();
    scene.run(&["tenant", "set", "default", "--max-bytes", "100"]).ok();
    assert_eq!((member.commit("a", 2), member.committed("a")), (Err(PolicyViolation), Ok(1)));
    wait_until("the log names the cause", || scene.log().contains("Kafka group"));
    assert_eq!((member.delete_group(), member.committed("a")), (Ok(()), Ok(-1)));

    scene.run(&["tenant", "set", "default", "--max-bytes", "none"]).ok();
    assert_eq!((member.commit("a", 3), member.committed("a")), (Ok(()), Ok(3)));
}

#[test]
fn the_commits_of_a_store_topic_outlast_the_machine() {
    let bucket = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let flags = ["--store", &format!("file://{}", bucket.path().display())];
    let mut scene = Scene::start(&flags);
    scene.run(&["topic", "create", "a", "--order", "total", "--durability", "store"]).ok();
    fill(&scene, "a", 3);
    consumer(&scene, "g").commit("a", 2).unwrap();
    scene.server.kill();
    let restored = Scene::start(&[&flags[..], &["--restore"]].concat());
    assert_eq!(consumer(&restored, "g").committed("a"), Ok(2));
    assert_eq!(restored.json(&["topic", "show", COMMITS])[0]["durability"], "store");
}
