//! Many records in one request.

use std::collections::BTreeSet;
use std::io::Write;
use std::thread;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::harness::wait_until;
use crate::peer::{Web, column};

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Lines for `count` records of `topic`, over seven keys, whose values count from 1.
pub fn numbered(topic: &str, count: u64) -> String {
    (1..=count)
        .map(|n| format!("{}\n", json!({"key": format!("{topic}/{}", n % 7), "value": n})))
        .collect()
}

/// The numbers that the values of `topic` are.
fn stored(web: &Web, topic: &str) -> BTreeSet<u64> {
    let values = web.get(&format!("/v1/keys/{topic}/**?raw")).send().text();
    values.lines().map(|value| value.parse().unwrap()).collect()
}

#[test]
fn what_a_read_gives_copies_a_topic() {
    let (from, to) = (Web::start(&[]), Web::start(&[]));
    let lines = [
        json!({"key": "t/a", "value": "old"}),
        json!({"key": "t/a", "value": "é\n", "event_time": "2026-05-02T02:36:23.201Z"}),
        json!({"key": "t/a", "value_base64": "/wA=", "headers": {"a": ["1", null], "b": "2"}}),
        json!({"key": "t/b", "value": null}),
        json!({"key": "t/c", "value": {"price": 1.5}}),
    ];
    let body = lines.map(|line| line.to_string()).join("\n");
    assert_eq!(
        from.post("/v1/records").body(body).send().text(),
        "{\"records\":5,\"rejected\":0}\n"
    );
    from.run(&["snapshot", "t/a", "--through", "1", "first"]).ok();

    let copy = from.get("/v1/keys/t/**?mark-caught-up&mark-cursor=1h").send().body;
    assert_eq!(to.post("/v1/records").body(copy).send().ok()["records"], 5);
    let contents = |web: &Web| {
        let mut records = web.json(&["read", "t/**"]);
        records.iter_mut().for_each(|record| record["time"] = Value::Null);
        records.sort_by_key(|record| (record["key"].to_string(), record["version"].as_u64()));
        records
    };
    assert_eq!(contents(&to), contents(&from));
    assert_eq!(contents(&to)[0]["snapshot"], true);
}

#[test]
fn a_body_reads_the_same_however_it_is_saved_zipped_or_cut() {
    let web = Web::start(&[]);
    for seed in 0..24 {
        let (mut random, topic) = (fastrand::Rng::with_seed(seed), format!("t{seed}"));
        let end = ["\n", "\r\n", "\r"][random.usize(..3)];
        let (mut text, mut lines) = (["", "\u{feff}"][random.usize(..2)].to_owned(), 1);
        for line in numbered(&topic, 20).lines() {
            let filler = random.choice(["", " ", "# note"]).filter(|_| random.bool());
            for line in filler.into_iter().chain([line]) {
                (text, lines) = (text + line + end, lines + 1);
            }
        }
        let text = text + "bad" + ["", end][random.usize(..2)];
        let (head, tail) = text.as_bytes().split_at(random.usize(..text.len()));
        let body = if seed % 2 == 0 { [gzip(head), gzip(tail)].concat() } else { text.into() };

        let (mut sent, mut rest) = (web.post("/v1/records?skip-bad").chunked(), &body[..]);
        while !rest.is_empty() {
            sent.chunk(rest.split_off(..random.usize(1..=rest.len().min(40))).unwrap());
        }
        sent.chunk("");
        let answer = sent.answer().rest().ok();
        assert_eq!((&answer["records"], &answer["not_stored"]), (&json!(20), &json!([lines])));
        assert_eq!(stored(&web, &topic), (1..=20).collect(), "seed {seed}");
    }
}

#[test]
fn a_small_body_with_a_bad_line_stores_nothing() {
    let web = Web::start(&[]);
    let good = numbered("t", 2000);
    for (bad, cause) in [
        (&br#"{"key":"t/a","value":"#[..], "not valid JSON"),
        (br#"{"key":"t//a","value":1}"#, "empty"),
        (br#"{"value":1}"#, "no \"key\" string; a record is like"),
        (br#"{"key":"t/a","value":1,"price":2}"#, "no field \"price\""),
        (br#"{"key":"t/a","value":1}{"key":"t/a","value":2}"#, "--data-binary"),
        (br#"[{"key":"t/a","value":1}]"#, "on one line"),
        (b"{\"key\":\"t/a\",\"value\":\"\xe9\"}", "not UTF-8"),
    ] {
        let problem = web.post("/v1/records").body([good.as_bytes(), bad].concat()).send();
        problem.fails(400, "line 2001: ");
        problem.fails(400, "Nothing was stored");
        assert_eq!(problem.fails(400, cause)["line"], 2001);
    }
    let zipped = gzip(good.as_bytes());
    web.post("/v1/records").body(&zipped[..zipped.len() - 1]).send().fails(400, "gzip is damaged");
    web.post("/v1/records").body(b"\xff\xfe{\0").send().fails(400, "UTF-16");
    assert_eq!(stored(&web, "t").len(), 0);
    assert_eq!(web.post("/v1/records").send().ok(), json!({"records": 0, "rejected": 0}));
}

#[test]
fn a_stream_is_stored_as_it_comes_and_up_to_its_bad_line() {
    let web = Web::start(&[]);
    let mut sent = web.post("/v1/records").chunked();
    sent.chunk(numbered("t", 3));
    wait_until("they are stored", || stored(&web, "t").len() == 3);
    sent.chunk("{\"key\":\"t/a\",\"value\":4}\nbad\n{\"key\":\"t/a\",\"value\":6}\n");
    let problem = sent.answer().rest().fails(400, "line 5: ");
    assert_eq!((&problem["records"], &problem["through_line"]), (&json!(4), &json!(4)));
    assert_eq!(stored(&web, "t"), (1..=4).collect());

    let mut resting = web.post("/v1/records").chunked();
    resting.chunk("{\"key\":\"t/a\",\"value\":7,\"expect_version\":0}\n");
    assert_eq!(resting.answer().rest().fails(409, "line 1: ")["current_version"], 1);
}

#[test]
fn after_a_refusal_the_answer_says_exactly_what_is_stored() {
    let web = Web::start(&["--auth"]);
    let (token, admin) =
        (web.token("default", &["--allow=append:t/*"]), web.admin_token().unwrap());
    let conflict = r#"{"key":"t/a","value":0,"expect_version":9}"#;
    for (bad, status) in [(conflict, 409), (r#"{"key":"t/a/b","value":0}"#, 403)] {
        let mut lines: Vec<_> = numbered("t", 9000).lines().map(str::to_owned).collect();
        lines[4999] = bad.to_owned();
        let reply = web.post("/v1/records").token(&token).body(lines.join("\n")).send();
        let problem = reply.fails(status, "t/a");
        let missing: BTreeSet<u64> = serde_json::from_value(problem["not_stored"].clone()).unwrap();
        let claimed =
            (1..=problem["through_line"].as_u64().unwrap()).filter(|it| !missing.contains(it));

        let values = web.get("/v1/keys/t/**?raw").token(&admin).send().text();
        let found: BTreeSet<u64> = values.lines().map(|value| value.parse().unwrap()).collect();
        assert_eq!(found, claimed.collect());
        assert_eq!(problem["records"], found.len());
        web.run(&["topic", "delete", "t", "--yes"]).ok();
    }
}

#[test]
fn ids_make_a_second_run_harmless_and_large_lines_pass() {
    let web = Web::start(&[]);
    let line = |id| format!("{}\n", json!({"key": "t/a", "id": id, "value": "v".repeat(3 << 20)}));
    let body = line(1) + &line(2);
    for (records, duplicates) in [(2, 0), (0, 2)] {
        let expected = json!({"records": records, "rejected": 0, "duplicates": duplicates});
        assert_eq!(web.post("/v1/records").body(&body).send().ok(), expected);
    }
    assert_eq!(column(&web.json(&["keys", "t/**"]), "version"), json!([2]));
}

#[test]
fn one_callers_failed_batches_fail_no_other_caller_of_that_token() {
    let web = Web::start(&["--auth", "--shards", "1"]);
    let token = web.token("default", &["--allow=append:t/*"]);
    let post = |target: &str, body: &str| web.post(target).token(&token).body(body).begin();
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                for _ in 0..10 {
                    let sent = [
                        (post("/v1/keys/t/not/mine", ""), 403),
                        (post("/v1/records", &numbered("t", 50)), 200),
                        (post("/v1/keys/t/a?wait-for=none", ""), 404),
                        (post("/v1/keys/t/a", ""), 200),
                        (post("/v1/records", &numbered("t/not", 50)), 403),
                        (post("/v1/keys/t/b", ""), 200),
                    ];
                    for (sent, status) in sent {
                        let reply = sent.answer().rest();
                        assert_eq!(reply.status, status, "{}", reply.text());
                    }
                }
            });
        }
    });
    assert_eq!(web.json(&["read", "t/**"]).len(), 2 * 10 * 52);
}
