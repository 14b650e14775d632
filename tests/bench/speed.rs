//! `append`, `latency` and `consume`.

use serde_json::json;
use strandlog_loadgen::report::Speed;

use crate::harness::{Server, run, wait_until};
use crate::{bench, report, scratch};

#[test]
fn append_writes_its_values_in_batches() {
    let speed: Speed = report("append --records 20000 --size 1KiB --keys 500");
    assert_eq!((speed.records, speed.size, speed.keys), (20_000, 1024, 500));
    assert!(speed.server.bytes_written >= 20_000 * 1024, "{speed:?}");
    assert!(speed.server.device_writes < 20_000 / 4, "{speed:?}");
    assert!(speed.server.cpu_nanos > 0 && speed.server.peak_resident_bytes > 0, "{speed:?}");
}

#[test]
fn latency_waits_for_a_write_for_each_append() {
    let speed: Speed = report("latency --records 200 --spin 50us");
    assert_eq!(speed.latency.samples, 200);
    assert!(speed.server.device_writes >= 200, "{speed:?}");
}

#[test]
fn latency_at_a_rate_times_every_record_and_never_runs_ahead() {
    let speed: Speed = report("latency --records 1001 --rate 5000");
    assert_eq!((speed.latency.samples, speed.rate), (1001, Some(5000)));
    assert!(speed.seconds >= 0.2, "{speed:?}");
}

#[test]
fn consume_examines_every_record() {
    let speed: Speed = report("consume --records 20000 --keys 1000");
    assert!(speed.server.records_examined >= 20_000, "{speed:?}");
}

#[test]
fn a_running_server_keeps_exactly_the_records_and_no_group() {
    let server = Server::start();
    // The later runs find their keys at versions of the earlier ones.
    for (workload, stored) in [("append", 3000), ("append", 6000), ("consume", 9000)] {
        let flags = ["bench", workload, "--records", "3000", "--keys", "50", "--topic", "load"];
        assert_eq!(server.json(&flags)[0]["records"], 3000);
        let keys = server.json(&["keys", "load/**"]);
        assert_eq!(keys.iter().map(|key| key["version"].as_u64().unwrap()).sum::<u64>(), stored);
    }
    assert!(server.json(&["group", "list"]).is_empty());
}

#[test]
fn a_record_that_it_did_not_send_fails_the_run() {
    let server = Server::start();
    let mut bench =
        server.spawn(&["bench", "latency", "--rate", "100", "--records", "100000", "--keys", "1"]);
    wait_until("it appends", || {
        server.json(&["keys", "bench/**", "--count"]) == [json!({"keys": 1})]
    });
    server.run(&["append", "bench/00000000", "an intruder"]).ok();
    bench.wait().fails(1, "check failed: bench/00000000 came at version");
}

#[test]
fn people_get_throughput_percentiles_and_the_servers_cost() {
    let printed = run(bench("append --records 1000", scratch().path()), b"").ok();
    for words in ["1000 records of 100 bytes", "records/s", "p99.9", "server CPU", "at its peak"] {
        assert!(printed.contains(words), "no {words:?} in {printed}");
    }
}

#[test]
fn flags_that_make_no_sense_are_refused() {
    for (line, cause) in [
        ("sprint", "use one of append, latency, consume, tail"),
        ("append --records 0", "--records is 0"),
        ("append --keys 0", "--keys is 0"),
        ("append --size 1GB", "--size is 1000000000"),
        ("append --rate 10", "latency, tail only"),
        ("replay --durability disk", "--durability applies to append,"),
        ("append --via consumer", "tail only"),
        ("tail --via pigeon", "use follower or consumer"),
        ("append --file rows.csv", "import, append-schema only"),
        ("import --keys 10", "drop --keys"),
        ("key-read --records 100", "needs --records 12800"),
        ("cores --spin 1ms", "drop --spin"),
        ("append --topic a/b", "topic"),
        ("drain --records 10", "must be from 8000"),
        ("poison --keys 10", "set --records"),
        ("append-id --store file:///nowhere", "--store applies to append-upload,"),
        ("cold-scan --store nowhere", "is no URL"),
        ("cold-key --records 100", "must be from 25600"),
        ("append-store --keys 10", "drop --keys"),
    ] {
        run(bench(line, scratch().path()), b"").fails(2, cause);
    }
    let server = Server::start();
    server.run(&["bench", "replay"]).fails(2, "drop --server");
    server.run(&["bench", "poison"]).fails(2, "drop --server");
    server.run(&["bench", "append", "--memory", "1GiB"]).fails(2, "drop --server");
}
