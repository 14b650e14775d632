//! `tail`, `replay` and `key-read`.

use strandlog_loadgen::report::Speed;

use crate::harness::{Server, wait_until};
use crate::report;

#[test]
fn tail_times_every_record_for_each_receiver_and_durability() {
    for flags in [
        "--via follower --durability buffered",
        "--via follower --durability disk",
        "--via consumer --durability buffered",
        "--via consumer --durability disk",
    ] {
        // So few keys that a key has several records under way, and a delivery holds several.
        let speed: Speed = report(&format!("tail --records 500 --keys 3 {flags}"));
        assert_eq!((speed.latency.samples, speed.rate), (500, Some(10_000)), "{flags}");
        assert!(speed.server.bytes_logged >= 500 * 100, "{flags}: {speed:?}");
    }
}

#[test]
fn tail_on_a_running_server_passes_over_its_history_and_leaves_no_group() {
    let server = Server::start();
    for via in ["follower", "consumer", "follower"] {
        let flags = ["--records", "200", "--keys", "20", "--durability", "buffered", "--via", via];
        let report = &server.json(&[&["bench", "tail"][..], &flags].concat())[0];
        assert_eq!(report["latency"]["samples"], 200);
    }
    assert_eq!(server.json(&["topic", "show", "bench"])[0]["durability"], "buffered");
    assert!(server.json(&["group", "list"]).is_empty());
    server.run(&["bench", "tail", "--durability", "disk"]).fails(2, "other settings");
}

#[test]
fn tail_fails_on_a_record_that_it_did_not_send() {
    for via in ["follower", "consumer"] {
        let server = Server::start();
        let mut bench =
            server.spawn(&["bench", "tail", "--rate", "100", "--records", "100000", "--via", via]);
        wait_until("it appends", || !server.json(&["keys", "bench/**"]).is_empty());
        server.run(&["append", "bench/intruder", "hello"]).ok();
        bench.wait().fails(1, "check failed: bench/intruder came, which was never sent");
    }
}

#[test]
fn replay_reads_every_byte_from_the_disk_about_once() {
    let speed: Speed = report("replay --records 8000 --keys 500");
    assert_eq!((speed.latency.samples, speed.size), (8000, 1024));
    let (values, read) = (8000 * 1024, speed.server.device_bytes_read);
    assert!((values..values * 3 / 2).contains(&read), "{speed:?}");
}

#[test]
fn a_cold_key_takes_about_a_device_read_for_each_record() {
    let speed: Speed = report("key-read --records 25600 --size 1KiB --keys 20000");
    assert_eq!((speed.records, speed.latency.samples), (32 * 20, 32));
    assert!(speed.server.device_reads >= speed.records, "the caches hid the disk: {speed:?}");
    assert_eq!(speed.server.records_examined, speed.records);
    assert!(speed.also[0].met, "{}", speed.also[0]);
}
