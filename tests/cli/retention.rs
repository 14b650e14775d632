//! A topic's limits, with the real clock and real files.

use std::path::Path;

use serde_json::json;

use crate::harness::{Server, wait_until};
use crate::{fill, names};

fn readable(server: &Server) -> Vec<String> {
    names(&server.json(&["read", "t/**"]))
}

/// Whether a file under `path` has `text`.
fn holds(path: &Path, text: &str) -> bool {
    match path.read_dir() {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), text)),
        // It may have gone since it was listed.
        Err(_) => std::fs::read(path).is_ok_and(|it| String::from_utf8_lossy(&it).contains(text)),
    }
}

#[test]
fn what_a_group_is_owed_is_kept_past_retention_unless_the_topic_drops_it() {
    let mut server = Server::start();
    server.run(&["topic", "create", "t", "--retain-for", "1s"]).ok();
    server.run(&["group", "create", "g", "t/**"]).ok();
    fill(&server, ["t/a", "t/a", "t/b"]);
    wait_until("they have expired", || readable(&server).is_empty());
    server.restart();
    wait_until("they count as owed", || {
        server.json(&["topic", "show", "t"])[0]["kept_for_groups"] == 3
    });
    assert_eq!(names(&server.json(&["consume", "g", "--limit", "3"])), ["t/a@1", "t/a@2", "t/b@1"]);

    fill(&server, ["t/a", "t/c"]);
    server.run(&["topic", "set", "t", "--drop-unacked"]).ok();
    wait_until("they are dropped", || server.json(&["group", "show", "g"])[0]["dropped"] == 2);
    assert_eq!(server.json(&["append", "t/a", "v"])[0]["version"], 4);
}

#[test]
fn a_topic_keeps_each_keys_last_versions_and_its_newest_bytes() {
    let server = Server::start_with(&["--shards", "1"]);
    server.run(&["topic", "create", "t", "--keep-last", "2"]).ok();
    fill(&server, ["t/a", "t/b", "t/a", "t/a", "t/a"]);
    wait_until("two of each are left", || readable(&server) == ["t/a@3", "t/a@4", "t/b@1"]);

    server.run(&["topic", "set", "t", "--keep-last", "none", "--retain-bytes", "250kB"]).ok();
    (0..5).for_each(|_| _ = server.pipe(&["append", "t/c"], &[b'v'; 100_000]).ok());
    wait_until("two large ones are left", || readable(&server) == ["t/c@4", "t/c@5"]);
    for (flag, value) in [("--keep-last", "0"), ("--retain-for", "soon"), ("--retain-bytes", "x")] {
        server.run(&["topic", "set", "t", flag, value]).fails(2, &flag[2..6]);
    }
}

#[test]
fn a_deleted_key_leaves_every_file_and_is_forgotten_in_time() {
    const SECRET: &str = "a value that has to go";
    let mut server = Server::start();
    server.run(&["topic", "create", "t", "--forget-after", "1s"]).ok();
    fill(&server, ["t/kept"]);
    server.run(&["append", "t/doomed", SECRET]).ok();
    assert!(holds(&server.data(), SECRET));
    server.run(&["delete", "t/doomed"]).ok();
    wait_until("no file has it", || !holds(&server.data(), SECRET));
    let as_new = ["append", "t/doomed", "v", "--expect-version", "0", "--json"];
    wait_until("it is forgotten", || server.run(&as_new).code == Some(0));
    server.stop();
    assert!(!holds(&server.data(), SECRET));
    let verified = server.json(&["verify", "--data", "data"]);
    assert_eq!(verified[0]["damaged_files"], json!(0));
    server.restart();
    assert_eq!(readable(&server), ["t/doomed@1", "t/kept@1"]);
}
