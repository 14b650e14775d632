//! Consuming by long poll.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use serde_json::{Value, json};

use crate::harness::wait_until;
use crate::peer::{Reply, Web, column};
use crate::records::numbered;

fn with_group(flags: &[&str], keys: &[&str]) -> Web {
    let web = Web::start(&[]);
    web.run(&[&["group", "create", "g", "t/**"], flags].concat()).ok();
    keys.iter().for_each(|key| _ = web.post(&format!("/v1/keys/{key}")).body("v").send().ok());
    web
}

#[track_caller]
fn pull(web: &Web, query: &str) -> Vec<Value> {
    web.post(&format!("/v1/groups/g/pull?{query}")).send().lines()
}

/// `route` may have a query.
#[track_caller]
fn answer(web: &Web, route: &str, lines: &[Value]) -> Reply {
    let body: String = lines.iter().map(|line| format!("{line}\n")).collect();
    web.post(&format!("/v1/groups/g/{route}")).body(body).send()
}

fn show(web: &Web) -> Value {
    web.json(&["group", "show", "g"]).remove(0)
}

#[test]
fn a_key_gives_one_record_at_a_time_and_an_ack_outlasts_a_kill() {
    let mut web = with_group(&[], &["t/a", "t/a", "t/a"]);
    let first = pull(&web, "limit=10&wait=1m");
    let mut expected = web.json(&["read", "t/a", "--limit", "1"]);
    expected[0]["attempt"] = 1.into();
    assert_eq!(first, expected);
    assert_eq!(pull(&web, "limit=10").len(), 0);
    assert_eq!(answer(&web, "ack", &first).ok(), json!({"acked": 1}));
    let second = pull(&web, "limit=10&wait=1m");
    assert_eq!(column(&second, "version"), json!([2]));
    answer(&web, "ack", &second).ok();
    web.kill();
    web.restart();
    assert_eq!(column(&pull(&web, "wait=1m"), "version"), json!([3]));
}

#[test]
fn a_nack_brings_its_record_again_and_holds_up_no_other_key() {
    let web = with_group(&[], &["t/a", "t/a"]);
    pull(&web, "wait=1m");
    let nack = json!({"op": "nack", "key": "t/a", "version": 1, "delay": "1h", "reason": "no"});
    answer(&web, "ack", std::slice::from_ref(&nack)).fails(400, "line 1: the op \"nack\"");
    assert_eq!(answer(&web, "nack", &[nack]).ok(), json!({"nacked": 1}));
    assert_eq!(web.json(&["group", "why", "g", "t/a"])[0]["reason"], "no");

    let waiting = web.post("/v1/groups/g/pull?wait=1m&limit=5").begin();
    web.post("/v1/keys/t/b").send().ok();
    assert_eq!(column(&waiting.answer().rest().lines(), "key"), json!(["t/b"]));
    web.run(&["group", "retry", "g", "t/a"]).ok();
    assert_eq!(column(&pull(&web, "wait=1m"), "attempt"), json!([2]));
}

#[test]
fn an_answer_that_does_not_count_is_named_and_the_others_count() {
    let web = with_group(&[], &["t/a", "t/a"]);
    let line = |version: u64| json!({"key": "t/a", "version": version});
    answer(&web, "ack", &[line(1)]).fails(409, "awaits no answer");
    pull(&web, "wait=1m");
    answer(&web, "ack", &[line(1), json!({"key": "t/a"})]).fails(400, "line 2: missing field");
    let problem = answer(&web, "ack", &[line(2), line(1), line(1)]).fails(409, "line 1: t/a");
    assert_eq!(problem["acked"], 1);
    assert_eq!(column(problem["stale"].as_array().unwrap(), "line"), json!([1, 3]));

    // Here only the server knows that the record is no longer this consumer's.
    let second = pull(&web, "wait=1m");
    web.run(&["group", "reset", "g", "--from", "earliest"]).ok();
    assert_eq!(answer(&web, "ack", &second).fails(409, "version 2")["acked"], 0);

    for route in ["pull", "ack", "nack", "extend"] {
        web.post(&format!("/v1/groups/none/{route}")).send().fails(404, "none");
    }
    web.post("/v1/groups/g/pull?limit=0").send().fails(400, "limit: ");
}

#[test]
fn a_pull_ends_when_its_group_is_deleted() {
    let web = with_group(&[], &[]);
    let waiting = web.post("/v1/groups/g/pull?wait=1h").begin();
    wait_until("it has joined", || show(&web)["consumers"] == 1);
    web.run(&["group", "delete", "g"]).ok();
    waiting.answer().rest().fails(404, "group");
}

#[test]
fn an_extension_keeps_a_record_and_silence_costs_an_attempt() {
    let web = with_group(&["--ack-wait", "3s", "--backoff", "1ms"], &["t/a"]);
    let first = pull(&web, "wait=1m");
    for _ in 0..8 {
        assert_eq!(pull(&web, "wait=500ms&consumer=other").len(), 0);
        assert_eq!(answer(&web, "extend", &first).ok(), json!({"extended": 1}));
    }
    let second = pull(&web, "wait=1m&consumer=other");
    assert_eq!(column(&second, "attempt"), json!([2]));
    answer(&web, "ack", &first).fails(409, "ack wait has passed");
    answer(&web, "ack?consumer=other", &second).ok();
}

#[test]
fn what_was_not_handed_out_goes_to_others_at_no_cost_and_idle_consumers_leave() {
    let web = with_group(&["--ack-wait", "1h"], &[]);
    let abandoned = web.post("/v1/groups/g/pull?wait=1h&limit=100").begin();
    wait_until("it has joined", || show(&web)["consumers"] == 1);
    drop(abandoned);
    web.get("/readyz").send();
    web.post("/v1/records").body(numbered("t", 70)).send().ok();
    answer(&web, "ack", &pull(&web, "wait=1m")).ok();

    let others = web.json(&["consume", "g", "--limit", "69"]);
    assert_eq!(column(&others, "attempt"), json!(vec![1; 69]));
    wait_until("it has left", || show(&web)["consumers"] == 0);
}

#[test]
fn workers_that_share_a_token_get_each_record_once_and_each_key_in_order() {
    let web = with_group(&["--backoff", "1ms", "--ack-wait", "1h"], &[]);
    web.post("/v1/records").body(numbered("t", 280)).send().ok();
    let acked = Mutex::new(BTreeMap::<String, u64>::new());
    thread::scope(|scope| {
        for seed in 0..4 {
            let (web, acked, mut random) = (&web, &acked, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                while acked.lock().unwrap().values().sum::<u64>() < 280 {
                    let (records, fails) =
                        (pull(web, &format!("limit={}", seed + 1)), random.u8(..8) == 0);
                    for record in &records {
                        let mut acked = acked.lock().unwrap();
                        let last = acked.entry(record["key"].to_string()).or_default();
                        assert_eq!(record["version"], *last + 1);
                        *last += u64::from(!fails);
                    }
                    answer(web, if fails { "nack" } else { "ack" }, &records).ok();
                }
            });
        }
    });
    assert_eq!((&show(&web)["unacked"], &show(&web)["unread"]), (&json!(0), &json!(0)));
}

#[test]
fn a_standby_takes_over_from_a_silent_consumer_and_fences_it() {
    let web = with_group(&["--exclusive", "--ack-wait", "2s", "--backoff", "1ms"], &["t/a"]);
    let first = pull(&web, "wait=1m&consumer=first");
    let second = pull(&web, "wait=1m&consumer=second");
    assert!(second[0]["epoch"].as_u64() > first[0]["epoch"].as_u64());
    assert_eq!(column(&second, "attempt"), json!([2]));
    answer(&web, "ack?consumer=first", &first).fails(409, "awaits no answer");
    answer(&web, "ack?consumer=second", &first).fails(409, "awaits no answer");
    answer(&web, "ack?consumer=second", &second).ok();
}

#[test]
fn a_small_pull_does_not_keep_later_ones_small() {
    let web = with_group(&["--ack-wait", "1h"], &[]);
    let lines: String = (0..3000)
        .map(|key| format!("{}\n", json!({"key": format!("t/{key}"), "value": ""})))
        .collect();
    web.post("/v1/records").body(lines).send().ok();
    assert_eq!(pull(&web, "wait=1m").len(), 1);
    // A pull may come short at any time, so the member's credit shows in what the group gave it.
    let mut pulled = 1;
    wait_until("it fetches for a large pull", || {
        let count = pull(&web, "limit=500").len();
        pulled += count;
        count > 200 || show(&web)["in_flight"].as_u64().unwrap() > pulled as u64 + 200
    });
}
