//! A `file://` store, and all that a server checks whatever its store is.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::Place;
use crate::harness::{Server, wait_until};
use crate::promises::{self, fill};

fn place() -> (TempDir, Place) {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let url = format!("file://{}/my store", scratch.path().display());
    (scratch, Place { url, environment: Vec::new() })
}

fn copy_directory(from: &Server, to: &Server) {
    assert!(
        Command::new("cp").arg("-r").args([from.data(), to.data()]).status().unwrap().success()
    );
}

#[test]
fn a_restore_gives_every_record_and_the_group_the_other_half() {
    let ((_scratch, place), import) = (place(), |server: &Server| _ = fill(server, 3001, 100).ok());
    promises::a_restore_gives_every_record_and_the_other_half(&place, ("t", 3001), import);
}

#[test]
fn ten_times_the_local_disk_is_written_and_read_back() {
    let (_scratch, place) = place();
    promises::ten_times_the_local_disk_is_written_and_read_back(&place);
}

#[test]
fn a_store_topic_outlives_its_machine_and_the_former_owner_is_fenced() {
    let (_scratch, place) = place();
    promises::a_store_topic_outlives_its_machine_and_the_former_owner_is_fenced(&place);
}

#[test]
fn retention_frees_the_store_and_a_restore_has_what_is_owed() {
    let (_scratch, place) = place();
    promises::retention_frees_the_store_and_a_restore_has_what_is_owed(&place);
}

#[test]
fn records_reach_the_store_by_age_and_at_a_clean_stop() {
    let (_scratch, place) = place();
    let mut server = place.start(&["--upload-after", "200ms"]);
    fill(&server, 10, 10).ok();
    wait_until("they are uploaded", || server.figure("upload_lag_bytes") == 0);
    server.kill();
    let mut server = place.start(&["--restore", "--upload-after", "1h"]);
    fill(&server, 5, 10).ok();
    assert!(server.figure("upload_lag_bytes") > 0);
    server.stop();
    assert_eq!(place.start(&["--restore"]).json(&["read", "t/**"]).len(), 15);
}

#[test]
fn a_directory_that_had_no_store_can_be_given_one_and_then_needs_it() {
    let ((_scratch, place), (_other_scratch, other)) = (place(), place());
    let mut server = Server::start();
    fill(&server, 50, 10).ok();
    server.run(&["flush"]).fails(2, "--store");
    server.run(&["topic", "set", "t", "--durability", "store"]).fails(2, "--store");
    server.set_variable("STRANDLOG_STORE", &place.url);
    server.restart();
    server.stop();

    let mut serve = crate::harness::command(&["serve", "--listen", "127.0.0.1:0", "--data"]);
    serve.arg(server.data());
    crate::harness::run(serve, b"").fails(2, "start it with --store");
    server.set_variable("STRANDLOG_STORE", &other.url);
    server.launch().wait().fails(1, "is empty, but this data directory has kept its files in");
    assert_eq!(place.start(&["--restore"]).json(&["read", "t/**"]).len(), 50);
}

#[test]
fn an_old_copy_of_the_directory_cannot_take_the_store_from_the_server() {
    let (_scratch, place) = place();
    let (mut server, mut copy) = (place.start(&[]), place.prepare(&[]));
    server.stop();
    copy_directory(&server, &copy);
    server.restart();
    copy.launch().wait().fails(1, "another server has taken over");
    fill(&server, 1, 1).ok();
    server.run(&["flush"]).ok();
}

#[test]
fn a_start_that_cannot_work_is_refused_by_its_cause() {
    let (_scratch, place) = place();
    place.refuses(&["--restore"], 2, "nothing to restore");
    place.refuses(&["--local-disk", "40MiB"], 2, "at least 64MiB");
    for url in ["bucket", "ftp://127.0.0.1/x", "file://relative/path"] {
        Place { url: url.into(), ..place.clone() }.refuses(&[], 2, "is no URL like");
    }
    let server = place.start(&[]);
    place.refuses(&["--restore", "--shards", "3"], 2, "2 shards");
    fill(&server, 1, 1).ok();
    server.run(&["flush"]).ok();

    let mut stranger = Server::start();
    stranger.set_variable("STRANDLOG_STORE", &place.url);
    stranger.launch().wait().fails(2, "has the data of another server");
    for flag in [&["--restore"][..], &["--local-disk", "1GiB"]] {
        Server::prepare(server.scratch(), flag).launch().wait().fails(2, "needs --store");
    }
}

#[test]
fn a_damaged_object_is_reported_and_never_served() {
    let (scratch, place) = place();
    let mut server = place.start(&["--shards", "1", "--segment-size", "1MB"]);
    fill(&server, 100, 30_000).ok();
    server.stop();
    let chunks = fs::read_dir(scratch.path().join("my store/shard-0000/data")).unwrap().flatten();
    let largest = chunks.max_by_key(|chunk| chunk.metadata().unwrap().len()).unwrap().path();
    let server = place.start(&["--shards", "1", "--restore"]);
    let mut bytes = fs::read(&largest).unwrap();
    bytes[500] ^= 1;
    fs::write(&largest, bytes).unwrap();
    let read = server.run(&["read", "t/**", "--raw"]);
    read.fails(1, "fails its checksum");
    let values: Vec<_> =
        read.stdout.split(|&byte| byte == b'\n').filter(|it| !it.is_empty()).collect();
    assert!((1..100).contains(&values.len()) && values.iter().all(|value| value.len() == 30_000));
}

#[test]
fn a_snapshot_that_fails_to_start_does_not_lock_the_real_directory_out() {
    let (_scratch, place) = place();
    let (mut server, mut copy) = (place.start(&[]), place.prepare(&[]));
    fill(&server, 100, 1).ok();
    server.wait_for_rest();
    copy_directory(&server, &copy);
    fill(&server, 100, 1).ok();
    server.stop();
    copy.launch().wait().fails(1, "must be an old copy");
    server.restart();
    assert_eq!(server.json(&["read", "t/**"]).len(), 200);
}

#[test]
fn a_dead_letter_of_a_store_topic_is_in_the_store_before_its_record_is_passed() {
    let (_scratch, place) = place();
    let mut server = place.start(&["--upload-after", "1h"]);
    server.run(&["topic", "create", "t", "--durability", "store", "--order", "total"]).ok();
    let policy = ["--max-attempts", "1", "--on-exhausted", "dead-letter:dead"];
    server.run(&[&["group", "create", "g", "t/**"], &policy[..]].concat()).ok();
    fill(&server, 10, 1).ok();
    server.run(&["consume", "g", "--exec", "false", "--limit", "10"]).ok();
    wait_until("all are passed", || server.json(&["group", "show", "g"])[0]["unacked"] == 0);
    server.kill();
    assert_eq!(place.start(&["--restore"]).json(&["read", "dead/**"]).len(), 10);
}
