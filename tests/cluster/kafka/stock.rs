//! Stock clients, across a killed node and a drained one.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::json;

use super::drain;
use super::driver::{Driver, Library, numbered};
use crate::fleet::Fleet;
use crate::harness::{Running, wait_until};

/// The records of one call of a producer.
const ROUND: u32 = 400;

/// Checks that `topic` has each number below `end` once, and those of each key in order.
#[track_caller]
fn check_stored(fleet: &Fleet, node: usize, topic: &str, end: u32) {
    let mut keys = BTreeMap::<_, Vec<u32>>::new();
    for record in fleet.nodes[node].json(&["read", &format!("{topic}/**")]) {
        let number = record["value"].as_str().unwrap().parse().unwrap();
        keys.entry(record["key"].to_string()).or_default().push(number);
    }
    assert!(keys.values().all(|numbers| numbers.is_sorted()), "{topic}: {keys:?}");
    let mut all: Vec<_> = keys.into_values().flatten().collect();
    all.sort_unstable();
    assert!(all.iter().copied().eq(0..end), "{topic} has {} of {end}", all.len());
}

fn has_all(consumer: &Driver, end: u32) -> bool {
    consumer.records.len() >= end as usize
        && BTreeSet::from_iter(consumer.numbers()).len() == end as usize
}

#[test]
#[ignore = "needs etcd and Kafka clients"]
fn libraries_produce_once_and_consume_all_across_a_kill_and_a_drain() {
    let mut fleet = Fleet::plan().kafka().start();
    let (killed, drained, last) =
        (fleet.owner(0), (fleet.owner(0) + 1) % 3, (fleet.owner(0) + 2) % 3);
    let place = [fleet.nodes[drained].kafka()];
    let mut all = Library::ALL.map(|it| (it.name(), it.start(&place), it.start(&place)));
    for (name, _, consumer) in &mut all {
        fleet.nodes[last].run(&["topic", "create", name]).ok();
        consumer.begin(json!(["consume", name, name, {"earliest": true, "brisk": true}]));
    }
    for round in 0..3 {
        let (start, end) = (round * ROUND, (round + 1) * ROUND);
        if round == 1 {
            // So all producers still hear of it as a leader, and have batches under way at its end.
            fleet.nodes[killed].freeze();
        }
        for (name, producer, _) in &mut all {
            let mut options = json!({"idempotent": true});
            if *name == Library::KafkaJs.name() {
                options["byKey"] = true.into();
            }
            producer.begin(json!(["produce", name, numbered(start..end), options]));
        }
        match round {
            1 => {
                wait_until("it has lost its lease", || fleet.status().nodes.len() == 2);
                fleet.nodes[killed].wipe();
            }
            2 => drain(&fleet, drained),
            _ => {}
        }
        for (name, producer, consumer) in &mut all {
            producer.end().unwrap_or_else(|error| panic!("{name} in round {round}: {error}"));
            consumer.until(|it| has_all(it, end));
        }
    }
    for (name, admin, consumer) in &mut all {
        check_stored(&fleet, last, name, 3 * ROUND);
        let lag = json!(["lag", name]);
        wait_until("all is committed", || admin.call(lag.clone()) == json!([0, 0, 0, 0, 0, 0]));
        consumer.close();
    }
    for (name, admin, _) in &mut all {
        let mut groups: Vec<String> =
            serde_json::from_value(admin.call(json!(["groups"]))).unwrap();
        groups.sort();
        assert_eq!(groups, ["Confluent", "KafkaJs", "KafkaPython"], "{name}");
    }
}

#[test]
#[ignore = "needs etcd and Kafka clients"]
fn one_kcat_goes_on_producing_and_another_consuming_across_a_kill_and_a_drain() {
    let mut fleet = Fleet::plan().kafka().tls().flags(&["--auth"]).start();
    let (killed, drained, last) =
        (fleet.owner(0), (fleet.owner(0) + 1) % 3, (fleet.owner(0) + 2) % 3);
    fleet.nodes[last].run(&["topic", "create", "t"]).ok();
    let kcat = |args: &str| {
        let mut command = Command::new("kcat");
        // Otherwise it would take settings from the user's own file, and end with a broker.
        command.env("KCAT_CONFIG", "/dev/null").args(["-E", "-b", fleet.nodes[killed].kafka()]);
        let secured = [
            "security.protocol=SASL_SSL".to_owned(),
            "sasl.mechanism=PLAIN".to_owned(),
            "sasl.username=token".to_owned(),
            format!("sasl.password={}", fleet.admin_token().unwrap()),
            format!("ssl.ca.location={}", fleet.scratch().join("ca.pem").display()),
        ];
        command.args(secured.iter().flat_map(|setting| ["-X", setting])).args(args.split(' '));
        Running::start(command)
    };
    let mut producer = kcat("-P -t t -K: -X enable.idempotence=true -X batch.num.messages=50");
    let mut consumer = kcat(
        "-u -X auto.offset.reset=earliest -X session.timeout.ms=6000 -X heartbeat.interval.ms=300 -G g t",
    );
    let (mut had, mut end) = (BTreeSet::new(), 0);
    let mut await_all = |end: u32| {
        while had.len() < end as usize {
            had.insert(consumer.line().parse::<u32>().unwrap());
        }
    };
    for round in 0..6 {
        (end..end + 1000).for_each(|number| producer.send(&format!("{}:{number}", number % 20)));
        end += 1000;
        match round {
            // It reads its input by the block.
            0 => await_all(500),
            1 => fleet.nodes[killed].wipe(),
            3 => _ = fleet.settle(),
            4 => drain(&fleet, drained),
            _ => {}
        }
    }
    producer.finish().ok();
    await_all(end);
    check_stored(&fleet, last, "t", end);
}
