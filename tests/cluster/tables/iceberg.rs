//! An Iceberg table whose writer is drained, frozen and killed.

#[path = "../../tables/iceberg/reader.rs"]
#[expect(dead_code, reason = "it is the single server's tests' too")]
mod reader;

use std::time::Duration;

use crate::fleet::{Fleet, block_on};

const KEYS: usize = 30;

#[test]
#[ignore = "needs etcd"]
fn each_record_lands_once_while_its_writer_is_drained_frozen_and_killed() {
    let mut fleet = Fleet::start();
    let lake = fleet.scratch().join("lake");
    let create = ["table", "create", "t", "t/**", "--commit-after", "10ms", "--warehouse"];
    fleet.nodes[0].run(&[&create[..], &[lake.to_str().unwrap()]].concat()).ok();
    let lines: String =
        (0..KEYS).map(|key| format!("{{\"key\":\"t/{key:02}\",\"value\":\"v\"}}\n")).collect();
    let (mut random, mut versions) = (fastrand::Rng::with_seed(4), 0_usize);
    for fate in ["drained", "frozen", "killed"] {
        let lead = fleet.owner(0);
        let other = (lead + 1) % 3;
        fleet.nodes[other].pipe(&["import", "-"], lines.as_bytes()).ok();
        // About when it commits those.
        std::thread::sleep(Duration::from_millis(random.u64(..20)));
        match fate {
            "drained" => block_on(fleet.client().drain(fleet.nodes[lead].address())).unwrap(),
            "frozen" => fleet.nodes[lead].freeze(),
            _ => fleet.nodes[lead].wipe(),
        }
        fleet.nodes[other].pipe(&["import", "-"], lines.as_bytes()).ok();
        versions += 2;
        let synced = fleet.nodes[other].json(&["table", "sync", "t"]).remove(0);
        assert!(synced["records"] == versions * KEYS && synced["gaps"] == 0, "{fate}: {synced}");
        match fate {
            "drained" => block_on(fleet.client().resume(fleet.nodes[lead].address())).unwrap(),
            "frozen" => fleet.nodes[lead].resume(),
            _ => {}
        }
        fleet.settle();
    }

    // The last writer has swept after the kill, so the bare files have each record once too.
    let synced = fleet.nodes[fleet.sound()[0]].json(&["table", "sync", "t"]).remove(0);
    let rows = reader::read(synced["metadata_location"].as_str().unwrap());
    let found: Vec<_> =
        rows.iter().map(|row| format!("{}@{}", row["key"], row["version"])).collect();
    let of_key = |key: usize| (1..=versions).map(move |version| format!("t/{key:02}@{version}"));
    assert_eq!(found, (0..KEYS).flat_map(of_key).collect::<Vec<_>>());
}
