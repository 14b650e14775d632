//! `cores` and `import`, which call into the program besides using its client.

use std::fs;

use strandlog_loadgen::report::Speed;

use crate::harness::run;
use crate::{bench, report, scratch};

#[test]
fn two_shards_store_all_the_records_between_them() {
    let line = "cores --records 20001 --keys 1000";
    if std::thread::available_parallelism().unwrap().get() == 1 {
        return run(bench(line, scratch().path()), b"").fails(2, "needs two cores");
    }
    let speed: Speed = report(line);
    assert_eq!(speed.records, 20_001);
    assert!((20_001 * 100..20_001 * 200).contains(&speed.server.bytes_logged), "{speed:?}");
    assert!(speed.also[0].measured.is_normal(), "{speed:?}");
}

#[test]
fn import_generates_orders_that_open_a_key_with_about_every_second_row() {
    let speed: Speed = report("import --records 20000");
    assert_eq!(speed.records, 20_000);
    assert!((500..1000).contains(&speed.keys), "{speed:?}");
    assert!(speed.server.bytes_logged >= 20_000 * speed.size as u64, "{speed:?}");
}

#[test]
fn import_takes_a_file_twenty_times_and_names_what_is_wrong_with_one() {
    let files = scratch();
    let file = |name: &str, text: &str| {
        fs::write(files.path().join(name), text).unwrap();
        files.path().join(name).display().to_string()
    };
    let good = file("good.csv", "city,degrees\nOslo,3\nLima,19\nOslo,4\n");
    let speed: Speed = report(&format!("import --file {good} --key {{city}}"));
    assert_eq!((speed.records, speed.keys), (60, 2));

    let (hole, empty) = (file("hole.csv", "city,n\nOslo,3\n,4\n"), file("empty.csv", "city,n\n"));
    for (flags, cause) in [
        (format!("--file {good}"), "direction"),
        (format!("--file {hole} --key {{city}}"), "line 3"),
        (format!("--file {empty} --key {{city}}"), "has no rows"),
        (format!("--file {good}.gone"), "is not a file"),
        (format!("--file {good} --records 100"), "drop it or --file"),
    ] {
        run(bench(&format!("import {flags}"), scratch().path()), b"").fails(2, cause);
    }
}
