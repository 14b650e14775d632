//! Topics, groups and figures, which say what the command line says.

use serde_json::{Value, json};

use crate::harness::wait_until;
use crate::peer::{Web, column};

/// `line` without its ages, which differ from one asking to the next.
fn ageless(mut line: Value) -> Value {
    line.as_object_mut().unwrap().retain(|name, _| !name.ends_with("age_seconds"));
    line
}

#[test]
fn a_topic_is_created_changed_and_deleted() {
    let web = Web::start(&[]);
    let change = |method, body: &str| web.request(method, "/v1/topics/t").body(body).send();
    let settings = r#"{"order":"total","retain_bytes":"1MiB","keep_last":3,"drop_unacked":true}"#;
    assert_eq!(change("PUT", settings).ok()["retain_bytes"], 1 << 20);
    let changed = change("PATCH", r#"{"keep_last":null,"retain_for":"36h"}"#).ok();
    assert_eq!((&changed["keep_last"], &changed["order"]), (&Value::Null, &json!("total")));
    assert_eq!(web.json(&["topic", "list"]), [changed]);
    web.run(&["append", "t/a", "v"]).ok();
    let shown = web.json(&["topic", "show", "t"]);
    assert_eq!(shown, [web.get("/v1/topics/t").send().ok()]);
    assert_eq!(shown, web.get("/v1/topics?usage").send().lines());

    for (body, cause) in [
        (r#"{"keep_lats":1}"#, "there is no setting \"keep_lats\""),
        (r#"{"retain_for":7}"#, "retain_for: \"7\" is not a duration"),
        (r#"{"keep_last":-1}"#, "whole number"),
        (r#"{"order":["key"]}"#, "give one value"),
        ("[]", "the body"),
        ("", "name a setting"),
    ] {
        change("PATCH", body).fails(400, cause);
    }
    assert_eq!(change("DELETE", "").ok(), json!({"name": "t", "deleted": true}));
    change("GET", "").fails(404, "\"t\"");
    assert_eq!(change("PUT", "").ok()["order"], "key");
}

#[test]
fn lists_go_on_past_a_page_of_the_catalog() {
    let web = Web::start(&[]);
    let names: Vec<_> = (1000..1510).map(|number| format!("t{number}")).collect();
    let records = names.iter().map(|name| format!("{}\n", json!({"key": name, "value": "v"})));
    web.pipe(&["import", "-"], records.collect::<String>().as_bytes()).ok();
    let listed = |target: &str| column(&web.get(target).send().lines(), "name");
    assert_eq!(listed("/v1/topics"), json!(names));
    assert_eq!(listed("/v1/topics?after=t1002&limit=502&usage"), json!(names[3..505]));
    assert_eq!(listed("/v1/topics?after=u"), json!([]));
    for group in ["c", "a", "b"] {
        web.run(&["group", "create", group, "t1000"]).ok();
    }
    assert_eq!(listed("/v1/groups?after=a&limit=1"), json!(["b"]));
    web.get("/v1/groups?after=a/b").send().fails(400, "a single level");
}

#[test]
fn a_group_is_made_repaired_and_deleted() {
    let web = Web::start(&[]);
    let ask = |method, rest: &str| web.request(method, &format!("/v1/groups/g{rest}"));
    let settings = r#"{"pattern":"t/**","from":"1h","max_attempts":1}"#;
    let made = ask("PUT", "").body(settings).send().ok();
    assert_eq!(ask("PUT", "").body(settings).send().ok(), made);
    ask("PUT", "").send().fails(400, "needs a pattern");
    ["t/a", "t/a", "t/b"].iter().for_each(|key| _ = web.run(&["append", key, "v"]).ok());
    let mut consumer = web.spawn(&["consume", "g", "--manual"]);
    for _ in 0..2 {
        let key = &consumer.json()["key"];
        consumer.send(&json!({"op": "nack", "key": key, "version": 1, "reason": "no"}).to_string());
    }
    consumer.finish().ok();
    wait_until("it has left", || ask("GET", "").send().ok()["consumers"] == 0);

    for (target, command) in [
        ("/v1/groups", &["group", "list"][..]),
        ("/v1/groups/g", &["group", "show", "g"]),
        ("/v1/groups/g/stuck", &["group", "stuck", "g"]),
        ("/v1/groups/g/why?key=t/a", &["group", "why", "g", "t/a"]),
    ] {
        let both = [web.get(target).send().lines(), web.json(command)];
        let [ours, theirs] = both.map(|lines| lines.into_iter().map(ageless).collect::<Vec<_>>());
        assert!(ours == theirs && !ours.is_empty(), "{ours:?} {theirs:?}");
    }
    let stuck = |query: &str| column(&ask("GET", &format!("/stuck{query}")).send().lines(), "key");
    assert_eq!((stuck(""), stuck("?limit=1")), (json!(["t/a", "t/b"]), json!(["t/a"])));
    assert_eq!(ask("POST", "/retry?pattern=t/b").send().ok(), json!({"retried": 1}));
    assert_eq!(ask("POST", "/skip?key=t/a&version=2").send().fails(409, "")["current_version"], 1);
    ask("POST", "/skip?key=t/a").body(r#"{"version":2}"#).send().fails(400, "takes no body");
    assert_eq!(stuck(""), json!(["t/a"]));
    assert_eq!(ask("POST", "/skip?key=t/a&version=1").send().ok()["version"], 1);
    let owed = |key: &str| web.json(&["group", "why", "g", key])[0]["version"].as_u64();
    assert_eq!([owed("t/a"), owed("t/b")], [Some(2), Some(1)]);
    ask("POST", "/reset?from=now&pattern=t/b").send().ok();
    assert_eq!([owed("t/a"), owed("t/b")], [Some(2), None]);

    let set = |body: &str| ask("PATCH", "").body(body).send();
    let changed = set(r#"{"max_attempts":null,"ack_wait":"90s","on_exhausted":"skip"}"#).ok();
    assert_eq!(
        (&changed["max_attempts"], &changed["on_exhausted"]),
        (&json!(null), &json!("skip"))
    );
    assert_eq!(web.json(&["group", "set", "g", "--ack-wait", "90s"]), [changed]);
    set(r#"{"max_attempts":4294967296}"#).fails(400, "the most is");
    set(r#"{"pattern":"u/**"}"#).fails(400, "there is no setting");
    assert_eq!(ask("DELETE", "").send().ok()["deleted"], true);
    ask("GET", "/stuck").send().fails(404, "\"g\"");
}

#[test]
fn stats_have_the_commands_figures_and_a_count_for_each_append() {
    let web = Web::start(&[]);
    (0..3).for_each(|_| _ = web.run(&["append", "t/a", "v"]).ok());
    let stats = web.get("/v1/stats").send().ok();
    let printed = web.json(&["stats"]).remove(0);
    assert!(printed.as_object().unwrap().keys().all(|name| stats[name].is_u64()), "{stats}");
    let counts = stats["latencies"]["append"]["counts"].as_array().unwrap();
    assert_eq!(counts.len(), stats["bounds_micros"].as_array().unwrap().len() + 1);
    assert_eq!(counts.iter().filter_map(Value::as_u64).sum::<u64>(), 3);
    assert_eq!(stats["records_appended"], 3);
}

#[test]
fn each_route_obeys_the_callers_token() {
    let web = Web::start(&["--auth"]);
    for words in ["append t/a/1 v", "append u/a v", "group create g t/**", "tenant create other"] {
        web.run(&words.split(' ').collect::<Vec<_>>()).ok();
    }
    let scoped = web.token("default", &["--allow", "read:t/a/**"]);
    let tokens = [web.token("default", &["--monitor"]), scoped.clone(), web.token("other", &[])];
    for (request, expected) in [
        ("GET server", [200, 200, 200]),
        ("GET stats", [200, 403, 200]),
        ("GET topics?usage", [403, 200, 200]),
        ("GET topics/u", [403, 403, 404]),
        ("DELETE topics/t", [403, 403, 404]),
        ("GET groups", [403, 200, 200]),
        ("GET groups/g", [403, 403, 404]),
        ("GET groups/g/stuck", [403, 403, 404]),
        ("GET groups/g/why?key=t/a", [403, 403, 404]),
        ("POST groups/g/retry?pattern=t/a", [403, 403, 404]),
        ("POST groups/g/skip?key=t/a/1", [403, 403, 404]),
        ("POST groups/g/reset?from=now", [403, 403, 404]),
        ("DELETE groups/g", [403, 403, 404]),
        ("GET children?key=t", [403, 403, 200]),
        ("GET children?key=t/a", [403, 200, 200]),
        ("GET history?key=u/a", [403, 403, 200]),
        ("PUT topics/new", [403, 403, 200]),
    ] {
        let (method, target) = request.split_once(' ').unwrap();
        let make = || web.request(method, &format!("/v1/{target}"));
        make().send().fails(401, "token");
        assert_eq!(
            tokens.each_ref().map(|it| make().token(it).send().status),
            expected,
            "{request}"
        );
    }
    assert_eq!(web.get("/v1/server").token(&scoped).send().ok()["allows"], json!(["read:t/a/**"]));
    let topics = web.get("/v1/topics?usage").token(&scoped).send().lines();
    assert_eq!(
        (column(&topics, "name"), column(&topics, "records")),
        (json!(["t"]), json!([null]))
    );
    assert_eq!(web.get("/v1/history?key=u/a").token(&tokens[2]).send().ok()["records"], json!([]));
}
