//! A single server's data becomes a cluster's, and a cluster's a single server's.

use super::*;
use crate::harness::{run, wait_until};

/// A fleet whose first node runs as a single server, and uploads nothing by itself.
fn with_single(nodes: usize, flags: &[&str]) -> Fleet {
    let mut fleet = plan(nodes).flags(flags).flags(&["--upload-after", "1h"]).prepare();
    part(&mut fleet.nodes[0]);
    fleet
}

#[test]
#[ignore = "needs etcd"]
fn records_acks_cursors_and_tokens_go_to_a_cluster_and_come_back() {
    let mut fleet = with_single(3, &["--auth"]);
    let single = &mut fleet.nodes[0];
    single.restart();
    write(single, "alone");
    single.run(&["group", "create", "g", "t/**"]).ok();
    assert_eq!(single.json(&["consume", "g", "--limit", "30"]).len(), 30);
    let cursor = single.scratch().join("cursor").to_str().unwrap().to_owned();
    single.run(&["read", "t/**", "--cursor", &cursor]).ok();
    let token = single.json(&["token", "create", "default"])[0]["token"].clone();
    single.stop();
    let news = |server: &Server| {
        let mut read = server.command(&["read", "t/**", "--raw", "--cursor", &cursor]);
        read.env("STRANDLOG_TOKEN", token.as_str().unwrap());
        let owed = server.run(&["consume", "g", "--raw", "--limit", "30"]).ok();
        assert_eq!(run(read, b"").ok(), owed);
        owed
    };

    // From the store alone, and both at once.
    (1..3).for_each(|index| _ = fleet.nodes[index].launch());
    (1..3).for_each(|index| fleet.nodes[index].wait_until_ready());
    fleet.settle();
    assert_eq!(fleet.nodes[1].json(&["topic", "show", "t"])[0]["durability"], "store");
    assert!((1..3).any(|index| fleet.nodes[index].log().contains("raised a topic's durability")));
    write(&fleet.nodes[1], "together");
    assert_eq!(news(&fleet.nodes[2]), "together\n".repeat(30));
    fleet.nodes[2].run(&["topic", "create", "late", "--keep-last", "7"]).ok();
    refuses(&mut fleet.nodes[0], 2, "belongs to a cluster");
    rejoin(&mut fleet.nodes[0]);
    refuses(&mut fleet.nodes[0], 2, "start this node with an empty --data");
    (1..3).for_each(|index| fleet.nodes[index].kill());

    let index = restore(&mut fleet);
    let single = &fleet.nodes[index];
    assert_eq!(single.json(&["topic", "show", "late"])[0]["keep_last"], 7);
    write(single, "again");
    assert_eq!(news(single), "again\n".repeat(30));
    check(single, &["alone", "together", "again"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_killed_servers_directory_founds_a_cluster_with_all_that_it_had_not_uploaded() {
    for has_store in [true, false] {
        let mut fleet = with_single(2, &["--segment-size", "1MB"]);
        let (url, single) = (fleet.store_url().to_owned(), &mut fleet.nodes[0]);
        if !has_store {
            single.remove_flag("--store");
        }
        single.restart();
        write(single, "early");
        (0..3).for_each(|_| _ = single.pipe(&["append", "large/k"], &[b'x'; 600_000]).ok());
        single.restart();
        write(single, "late");
        single.kill();

        rejoin(single);
        single.set_flag("--store", &url);
        single.restart();
        assert!(!single.data().join("catalog").exists() && !single.data().join("store").exists());
        single.stop();
        single.wipe();
        fleet.nodes[1].restart();
        check(&fleet.nodes[1], &["early", "late"]);
        assert_eq!(fleet.nodes[1].run(&["read", "large/k", "--raw"]).ok().len(), 3 * 600_001);
    }
}

#[test]
#[ignore = "needs etcd"]
fn no_cluster_is_founded_on_an_upload_that_was_cut_short() {
    let mut fleet = with_single(2, &[]);
    let (url, obstacle) = (fleet.store_url().to_owned(), fleet.scratch().join("store/shard-0001"));
    let single = &mut fleet.nodes[0];
    single.remove_flag("--store");
    single.restart();
    write(single, "kept");
    single.stop();

    fs::write(&obstacle, "a file where the shard's folder belongs").unwrap();
    rejoin(single);
    single.set_flag("--store", &url);
    single.launch().wait().fails(1, "shard-0001");
    fs::remove_file(&obstacle).unwrap();
    refuses(&mut fleet.nodes[1], 1, "its upload was cut short");
    fleet.nodes.iter_mut().for_each(|node| node.restart());
    check(&fleet.nodes[1], &["kept"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_former_node_does_not_take_the_store_back_but_the_restored_server_can_found_anew() {
    let mut fleet = plan(1).start();
    write(&fleet.nodes[0], "first");
    fleet.nodes[0].stop();
    let index = restore(&mut fleet);
    refuses(&mut fleet.nodes[0], 1, "a single server has taken over");
    write(&fleet.nodes[index], "second");
    fleet.nodes[index].run(&["flush"]).ok();

    // Its shard directories and etcd's charter are both of the former era.
    rejoin(&mut fleet.nodes[index]);
    [index, 0].into_iter().for_each(|index| fleet.nodes[index].restart());
    fleet.settle();
    write(&fleet.nodes[0], "third");
    check(&fleet.nodes[0], &["first", "second", "third"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_new_etcd_replaces_a_lost_one() {
    let mut fleet = plan(2).start();
    write(&fleet.nodes[0], "before");
    fleet.nodes[1].run(&["group", "create", "g", "t/**"]).ok();
    fleet.nodes.iter_mut().for_each(|node| node.kill());
    fleet.etcd.wipe();
    fleet.etcd.restart();

    fleet.nodes.iter_mut().for_each(|node| _ = node.launch());
    fleet.nodes.iter_mut().for_each(|node| node.wait_until_ready());
    fleet.settle();
    let has_founded = |node: &&Node| node.log().contains("founded the cluster");
    wait_until("one has founded it", || fleet.nodes.iter().filter(has_founded).count() == 1);
    write(&fleet.nodes[1], "after");
    check(&fleet.nodes[0], &["before", "after"]);
    assert_eq!(fleet.nodes[0].json(&["consume", "g", "--limit", "60"]).len(), 60);
}

#[test]
#[ignore = "needs etcd"]
fn another_etcd_is_refused_for_a_node_that_had_no_lease_at_the_last_start() {
    let mut fleet = plan(2).start();
    fleet.nodes[0].freeze();
    fleet.settle();
    fleet.nodes[1].end(rustix::process::Signal::TERM);
    fleet.nodes[1].restart();
    fleet.nodes[0].resume();
    fleet.settle();

    fleet.nodes[1].end(rustix::process::Signal::TERM);
    let url = format!("{}/other", fleet.etcd.url());
    fleet.nodes[1].set_flag("--etcd", &url);
    let cause = format!("give the --etcd of its node {}", fleet.nodes[0].address());
    refuses(&mut fleet.nodes[1], 1, &cause);
}

#[test]
#[ignore = "needs etcd"]
fn another_etcd_is_refused_while_a_node_answers_and_otherwise_fences_that() {
    let mut fleet = plan(1).start();
    write(&fleet.nodes[0], "before");
    let (index, url) = (fleet.prepare_node(), format!("{}/other", fleet.etcd.url()));
    fleet.nodes[index].set_flag("--etcd", &url);
    let cause = format!("give the --etcd of its node {}", fleet.nodes[0].address());
    refuses(&mut fleet.nodes[index], 1, &cause);
    // Also by one that has no etcd for now, as when that has lost its keys.
    fleet.nodes[0].etcd().cut(crate::fleet::Cut::Refuse);
    refuses(&mut fleet.nodes[index], 1, &cause);
    fleet.nodes[0].etcd().mend();
    fleet.settle();
    fleet.nodes[0].run(&["topic", "create", "unfenced"]).ok();

    fleet.nodes[0].freeze();
    fleet.nodes[index].restart();
    let former = &mut fleet.nodes[0];
    former.resume();
    assert_ne!(former.run(&["append", "t/0", "lost", "--timeout", "1s"]).code, Some(0));
    former.end(rustix::process::Signal::TERM);
    refuses(former, 1, "a cluster on another etcd has taken over");
    write(&fleet.nodes[index], "after");
    check(&fleet.nodes[index], &["before", "after"]);
}
