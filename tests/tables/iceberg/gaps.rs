//! Records that go before a table has them.

use std::fs;
use std::process::Command;

use super::reader::{check, files_in, hex};
use super::{append, create, names, rows, show, sync};
use crate::harness::{Server, wait_until};

/// Does `work` while the table `t` cannot be opened.
fn behind_its_back(server: &mut Server, work: impl FnOnce(&Server)) {
    let [lake, away] = ["lake", "away"].map(|name| server.scratch().join(name));
    server.kill();
    fs::rename(&lake, &away).unwrap();
    server.restart();
    work(server);
    fs::rename(&away, &lake).unwrap();
}

#[test]
fn what_retention_a_delete_or_a_snapshot_takes_first_is_counted() {
    let mut server = Server::start();
    create(&server, "t/**", &[]);
    append(&server, &["t/kept"]);
    assert_eq!(sync(&server)["gaps"], 0);
    behind_its_back(&mut server, |server| {
        append(server, &["t/deleted", "t/deleted", "t/folded", "t/folded", "t/folded"]);
        server.run(&["delete", "t/deleted"]).ok();
        server.run(&["delete", "t/kept"]).ok();
        server.run(&["snapshot", "t/folded", "--through", "2", "state"]).ok();
    });
    let found = rows(&server);
    assert_eq!(names(&found), ["t/folded@2", "t/folded@3", "t/kept@1"]);
    check(&found[0], &[("snapshot", "true"), ("value", &hex("state"))]);
    assert_eq!(show(&server)["missed"], 4);

    behind_its_back(&mut server, |server| {
        server.run(&["topic", "set", "t", "--keep-last", "1"]).ok();
        append(server, &["t/last", "t/last", "t/last"]);
        wait_until("retention has run", || server.json(&["read", "t/last"]).len() == 1);
    });
    assert_eq!(names(&rows(&server))[3..], ["t/last@3"]);
    server.restart();
    assert_eq!(show(&server)["missed"], 6);
    assert!(server.run(&["table", "sync", "t"]).stderr.starts_with("gap: the table t has"));
}

#[test]
fn a_deleted_topic_is_told_of_and_its_successor_is_followed() {
    let mut server = Server::start();
    create(&server, "t/**", &[]);
    append(&server, &["t/a", "t/b", "t/c"]);
    sync(&server);
    server.run(&["topic", "delete", "t", "--yes"]).ok();
    assert_eq!(sync(&server)["gaps"], 1);
    append(&server, &["t/a"]);
    assert_eq!(names(&rows(&server)), ["t/a@1", "t/a@1", "t/b@1", "t/c@1"]);
    behind_its_back(&mut server, |server| {
        server.run(&["topic", "delete", "t", "--yes"]).ok();
        append(server, &["t/d"]);
    });
    assert_eq!(names(&rows(&server))[3..], ["t/c@1", "t/d@1"]);
    let shown = show(&server);
    assert_eq!(shown["gaps"], 2);
    assert!(shown["last_gap"].as_str().unwrap().contains("was deleted"));
}

#[test]
fn after_a_lost_tail_the_records_in_its_place_are_not_skipped() {
    let mut server = Server::start();
    create(&server, "t/**", &[]);
    append(&server, &["t/a", "t/a", "t/a"]);
    sync(&server);
    // What a crash would leave, if the next records were only buffered.
    let image = server.scratch().join("image");
    server.wait_for_rest();
    assert!(
        Command::new("cp")
            .arg("-a")
            .args([server.data(), image.clone()])
            .status()
            .unwrap()
            .success()
    );
    append(&server, &["t/a", "t/a"]);
    sync(&server);
    server.kill();
    fs::remove_dir_all(server.data()).unwrap();
    fs::rename(image, server.data()).unwrap();
    server.restart();
    behind_its_back(&mut server, |server| append(server, &["t/a", "t/a", "t/a"]));

    let versions: Vec<_> = rows(&server).iter().map(|row| row["version"].clone()).collect();
    assert_eq!(versions, ["1", "2", "3", "4", "4", "5", "5", "6"]);
    assert!(show(&server)["last_gap"].as_str().unwrap().contains("keeps up to 2 of them"));
}

#[test]
fn damage_stops_a_table_until_a_repair_gives_the_records_up() {
    let mut server = Server::start_with(&["--shards", "1", "--segment-size", "1MB"]);
    let line = |at| format!("{{\"key\":\"t/a\",\"value\":\"<{at}>{}\"}}\n", "x".repeat(900));
    for start in (0..1500).step_by(300) {
        let lines: String = (start..start + 300).map(line).collect();
        server.pipe(&["import", "-"], lines.as_bytes()).ok();
    }
    server.stop();
    for file in files_in(&server.data().join("shard-0000")) {
        let mut bytes = fs::read(&file).unwrap();
        if let Some(at) = memchr::memmem::find(&bytes, b"<100>") {
            bytes[at] ^= 4;
            fs::write(file, bytes).unwrap();
        }
    }
    server.restart();
    create(&server, "t/**", &[]);
    server.run(&["table", "sync", "t"]).fails(1, "unreadable");
    server.stop();
    let repaired = server.json(&["verify", "--data", "data", "--repair", "--yes"]).pop().unwrap();
    server.restart();
    let lost = repaired["lost_records"].as_u64().unwrap();
    assert_eq!(rows(&server).len() as u64, 1500 - lost);
    assert_eq!(show(&server)["missed"], lost);
}

#[test]
#[cfg(feature = "standard")]
fn a_fold_waits_for_the_table_also_across_a_kill() {
    let mut server = Server::start();
    server.run(&["topic", "create", "t", "--fold", "last-value", "--fold-after", "10"]).ok();
    create(&server, "t/**", &["--commit-after", "1h"]);
    let fill = |server: &Server, key| {
        let lines = format!("{{\"key\":\"{key}\",\"value\":\"v\"}}\n").repeat(50);
        server.pipe(&["import", "-"], lines.as_bytes()).ok();
    };
    let is_folded = |server: &Server, key| server.json(&["read", key])[0]["snapshot"] == true;
    sync(&server);
    fill(&server, "t/a");
    behind_its_back(&mut server, |server| {
        // A topic without a table shows when folds have had their turn.
        server.run(&["topic", "create", "u", "--fold", "last-value", "--fold-after", "10"]).ok();
        ["t/a", "u/a"].into_iter().for_each(|key| fill(server, key));
        wait_until("the other topic is folded", || is_folded(server, "u/a"));
    });
    assert_eq!((rows(&server).len(), &show(&server)["gaps"]), (100, &0.into()));
    wait_until("the table lets the fold go on", || is_folded(&server, "t/a"));
    assert_eq!((rows(&server).len(), &show(&server)["gaps"]), (100, &0.into()));
}
