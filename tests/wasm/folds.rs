//! `--fold`.

use serde_json::Value;

use crate::harness::wait_until;
use crate::{FAULTS, MOODY, add, fill, folded, run, values, with_moody};

fn joined(records: &[Value]) -> String {
    records.iter().map(|record| record["value"].as_str().unwrap()).collect()
}

#[test]
fn snapshots_of_snapshots_equal_the_whole_history_across_a_stop_and_kills() {
    let (mut server, mut random) = (with_moody(), fastrand::Rng::with_seed(1));
    run(&server, "topic create t --fold moody --fold-after 10").ok();
    let mut histories = vec![Vec::new(); 6];
    for round in 0..4 {
        let records = (0..200).map(|_| (random.usize(..6), format!("{} ", random.u16(..))));
        let records: Vec<_> = records.collect();
        records.iter().for_each(|(key, value)| histories[*key].push(value.clone()));
        fill(&server, records.iter().map(|(key, value)| (format!("t/{key}"), value)));
        // The keys are due, and are folded only in a while.
        match round {
            0 => {}
            1 => server.restart(),
            _ => {
                server.kill();
                server.restart();
            }
        }
        for (key, history) in histories.iter().enumerate() {
            let records = folded(&server, &format!("t/{key}"), history.len() as u64 - 9);
            assert_eq!(joined(&records), history.concat());
            assert_eq!(records.last().unwrap()["version"], history.len());
        }
    }
}

#[test]
fn a_fold_goes_on_from_a_users_snapshot() {
    let server = with_moody();
    fill(&server, ["a", "b", "c", "d"].map(|value| ("t/a", value)));
    run(&server, "snapshot t/a --through 2 mine:").ok();
    run(&server, "topic set t --fold moody --fold-after 2").ok();
    assert_eq!(joined(&folded(&server, "t/a", 4)), "mine:cd");
}

#[test]
fn a_fault_leaves_its_keys_history_and_is_shown_until_the_module_is_mended() {
    let server = with_moody();
    for (value, _) in FAULTS {
        run(&server, &format!("topic create {value} --fold moody --fold-after 3")).ok();
        fill(&server, ["a", value, "c"].map(|it| (format!("{value}/bad"), it)));
        fill(&server, ["a", "b", "c"].map(|it| (format!("{value}/good"), it)));
    }
    let error = |topic| server.json(&["topic", "show", topic])[0]["fold_error"].to_string();
    for (value, cause) in FAULTS {
        assert_eq!(joined(&folded(&server, &format!("{value}/good"), 3)), "abc");
        wait_until("the fault is shown", || error(value).contains(cause));
        assert!(error(value).contains(&format!("version 2 of {value}/bad")));
        assert_eq!(values(&server, &format!("read {value}/bad")), ["a", value, "c"]);
    }
    add(&server, "moody", MOODY.replace("(call $fails (local.get $frame))", "(i32.const 0)")).ok();
    for (value, _) in FAULTS {
        assert_eq!(joined(&folded(&server, &format!("{value}/bad"), 3)), format!("a{value}c"));
        assert_eq!(error(value), "null");
    }
}

#[test]
fn a_group_gets_every_record_of_a_key_that_is_folded() {
    let server = with_moody();
    run(&server, "topic create t --fold moody --fold-after 3").ok();
    run(&server, "group create g t/*").ok();
    fill(&server, ["a", "b", "c"].map(|value| ("t/a", value)));
    folded(&server, "t/a", 3);
    assert_eq!(values(&server, "consume g --limit 3"), ["a", "b", "c"]);
}

#[test]
#[cfg(feature = "standard")]
fn the_common_folds_need_no_module() {
    let mut server = crate::harness::Server::start();
    run(&server, "topic create last --fold last-value --fold-after 2").ok();
    run(&server, "topic create merged --fold merge-patch --fold-after 2").ok();
    let patches = [
        [r#"{"id":12345678901234567890123,"at":{"x":1}}"#, r#"{"price":0.10,"note":"new"}"#],
        [r#"{"at":{"y":2.50}}"#, r#"{"note":null}"#],
    ];
    for (version, patches) in [2, 4].into_iter().zip(patches) {
        for key in ["last/a", "merged/a"] {
            fill(&server, patches.map(|patch| (key, patch)));
            folded(&server, key, version);
        }
        server.kill();
        server.restart();
    }
    assert_eq!(values(&server, "read last/a"), [patches[1][1]]);
    let merged = r#"{"at":{"x":1,"y":2.50},"id":12345678901234567890123,"price":0.10}"#;
    assert_eq!(values(&server, "read merged/a"), [merged]);
}
