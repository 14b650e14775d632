//! One record at a time, and the routes that list keys and remove history.

use serde_json::json;

use crate::harness::wait_until;
use crate::peer::{Web, column};
use crate::records::gzip;

#[test]
fn the_body_is_the_value_and_the_query_has_the_rest() {
    let web = Web::start(&[]);
    let form = "application/x-www-form-urlencoded";
    let first = web.post("/v1/keys/t/a").header("Content-Type", form).body("a=%20&b").send();
    assert_eq!(first.text(), "{\"key\":\"t/a\",\"version\":1,\"duplicate\":false}\n");
    assert_eq!(first.header("etag"), Some("\"1\""));
    let query = "header=by=ada&header=by%3Da+b&event-time=2026-05-02T04:00:00+02:00";
    web.post(&format!("/v1/keys/t/a?{query}")).body(b"\xff\0").send().ok();
    web.post("/v1/keys/t/a").send().ok();
    web.post("/v1/keys/t/a?null").send().ok();
    web.post("/v1/keys/t/a").header("Content-Encoding", "gzip").body(gzip(b"zipped")).send().ok();

    let records = web.json(&["read", "t/a"]);
    assert_eq!(column(&records, "value"), json!(["a=%20&b", null, "", null, "zipped"]));
    assert_eq!(records[1]["value_base64"], "/wA=");
    assert_eq!(records[1]["headers"], json!({"by": ["ada", "a b"]}));
    assert_eq!(records[1]["event_time"], "2026-05-02T02:00:00.000000000Z");
}

#[test]
fn a_condition_is_kept_or_refused_and_never_passed_over() {
    let web = Web::start(&[]);
    let append = |name, value| web.post("/v1/keys/t/a").header(name, value).body("v").send();
    assert_eq!(append("If-None-Match", "*").ok()["version"], 1);
    assert_eq!(append("If-Match", "\"1\"").ok()["version"], 2);
    for refused in [append("If-None-Match", "*"), append("If-Match", "\"1\"")] {
        assert_eq!(refused.fails(412, "t/a is at version 2")["current_version"], 2);
        assert_eq!(refused.header("etag"), Some("\"2\""));
    }
    for tag in ["*", "W/\"2\"", "\"1\", \"2\"", "", "-1"] {
        append("If-Match", tag).fails(400, "If-Match takes one version");
    }
    append("If-None-Match", "\"2\"").fails(400, "only *");
    web.request("DELETE", "/v1/keys/t/a").header("If-Match", "1").send().fails(400, "If-Match");
    web.post("/v1/records").header("Idempotency-Key", "k").send().fails(400, "each line");

    assert_eq!(append("Idempotency-Key", "\"k\"").ok()["duplicate"], false);
    let repeat = json!({"key": "t/a", "version": 3, "duplicate": true});
    assert_eq!(append("Idempotency-Key", "k").ok(), repeat);
    assert_eq!(web.json(&["append", "t/a", "other", "--id", "k"]), [repeat]);
}

#[test]
fn any_key_can_be_written_in_a_path() {
    let web = Web::start(&[]);
    for (path, key) in [
        ("t/a%20b+c", "t/a b+c"),
        ("t/100%25%3F%23", "t/100%?#"),
        ("t/a%252Fb", "t/a%2Fb"),
        ("t/%C3%A9{x}", "t/é{x}"),
        ("t/../a", "t/../a"),
        ("t%2F.%2F..", "t/./.."),
        ("..%2F", ".."),
    ] {
        assert_eq!(web.post(&format!("/v1/keys/{path}")).body(path).send().ok()["key"], key);
        assert_eq!(
            column(&web.get(&format!("/v1/keys/{path}")).send().lines(), "key"),
            json!([key])
        );
    }
}

#[test]
fn bad_requests_name_their_cause_and_store_nothing() {
    let web = Web::start(&[]);
    for (target, cause) in [
        ("t/100%", "write % as %25"),
        ("t/%ff", "not UTF-8"),
        ("t//a", "empty"),
        ("t/*", "*"),
        ("t/a%0Ab", "control"),
        ("t/a?evnt-time=1", "no parameter \"evnt-time\"; this route takes"),
        ("t/a?event-time=soon", "event-time: "),
        ("t/a?id=1&id=2", "given twice"),
        ("t/a?header=plain", "NAME=VALUE"),
        ("t/a?null", "not empty"),
        ("t/a?timeout=1", "timeout: "),
        ("t/a?wait-for=g&no-wait", "either"),
    ] {
        web.post(&format!("/v1/keys/{target}")).body("v").send().fails(400, cause);
    }
    let (append, most) = (|| web.post("/v1/keys/t/a"), vec![b'v'; 8 << 20]);
    let too_large = [&most[..], b"v"].concat();
    append().body(&too_large).send().fails(413, "8388608");
    append().header("Content-Encoding", "gzip").body(gzip(&too_large)).send().fails(413, "8388608");
    append().header("Content-Encoding", "br").send().fails(415, "gzip");
    web.post("/v1/keys/t/a?wait-for=none").send().fails(404, "none");
    web.get("/v1/other").send().fails(404, "/openapi.json");
    let refused = web.request("PUT", "/v1/keys/t/a").send();
    refused.fails(405, "PUT");
    assert!(refused.header("allow").unwrap().contains("POST"));
    assert_eq!(append().body(most).send().ok()["version"], 1);
}

#[test]
fn an_append_waits_for_its_group_and_a_timeout_says_that_it_is_stored() {
    let web = Web::start(&[]);
    web.run(&["group", "create", "g", "t/**"]).ok();
    let waiting = web.post("/v1/keys/t/a?wait-for=g").body("v").begin();
    assert_eq!(web.post("/v1/groups/g/pull?wait=1m").send().lines().len(), 1);
    let ack = json!({"op": "ack", "key": "t/a", "version": 1, "reply": "done"});
    web.post("/v1/groups/g/ack").body(ack.to_string()).send().ok();
    assert_eq!(waiting.answer().rest().ok()["reply"], "done");

    let late = web.post("/v1/keys/t/a?wait-for=g&timeout=2s").send().fails(504, "version 2");
    assert_eq!((&late["stored"], &late["version"]), (&json!(true), &json!(2)));

    let abandoned = web.post("/v1/keys/t/b?wait-for=g").begin();
    wait_until("it is stored", || web.figure("records") == 3 && web.figure("waiting_records") == 1);
    drop(abandoned);
    wait_until("its wait has ended", || web.figure("waiting_records") == 0);
}

#[test]
fn keys_are_listed_snapshotted_and_deleted_as_the_commands_do_it() {
    let web = Web::start(&[]);
    for key in ["t/b", "t/a", "t/a", "t/c"] {
        web.post(&format!("/v1/keys/{key}")).body("v").send().ok();
    }
    assert_eq!(web.get("/v1/list/t/**").send().text(), web.run(&["--json", "keys", "t/**"]).ok());
    assert_eq!(
        column(&web.get("/v1/list/t/*?limit=2").send().lines(), "key"),
        json!(["t/a", "t/b"])
    );

    let snapshot =
        |query| web.request("PUT", &format!("/v1/snapshots/t/a{query}")).body("s").send();
    snapshot("").fails(400, "through is missing");
    snapshot("?through=3").fails(400, "version");
    assert_eq!(snapshot("?through=2").ok(), json!({"key": "t/a", "version": 2, "snapshot": true}));
    assert_eq!(column(&web.json(&["read", "t/a"]), "value"), json!(["s"]));

    let deleted = web.request("DELETE", "/v1/keys/t/b").send().ok();
    assert_eq!(deleted, json!({"key": "t/b", "version": 1, "records": 1}));
    assert_eq!(web.get("/v1/list/t/**?count").send().lines(), [json!({"keys": 2})]);
}
