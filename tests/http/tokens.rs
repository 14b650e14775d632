//! Tokens, tenants and quotas.

use serde_json::json;

use crate::guard::each_route;
use crate::peer::{Web, column};

#[test]
fn every_route_that_is_not_open_needs_a_token() {
    let web = Web::start(&["--auth"]);
    for (method, path, _) in each_route(&web).into_iter().filter(|route| !route.2) {
        let operation = &web.document()["paths"].as_object().unwrap();
        let template = operation.keys().find(|it| it.replace(['{', '}'], "") == path).unwrap();
        let parameters = operation[template][method.to_lowercase()]["parameters"].as_array();
        let required =
            parameters.unwrap().iter().filter(|it| it["in"] == "query" && it["required"] == true);
        let query: String =
            required.map(|it| format!("{}=1&", it["name"].as_str().unwrap())).collect();
        let request = || web.request(&method, &format!("{path}?{query}"));
        let refused = request().send();
        refused.fails(401, "Authorization: Bearer");
        assert_eq!(refused.header("www-authenticate"), Some("Bearer"));
        request().token("wrong").send().fails(401, "token");
    }
}

#[test]
fn a_token_keeps_to_its_scope_and_ends_when_it_is_revoked() {
    let web = Web::start(&["--auth"]);
    let made = web.json(&["token", "create", "default", "--allow=read:t/a", "--allow=append:t/a"]);
    let token = made[0]["token"].as_str().unwrap();
    web.post("/v1/keys/t/a").token(token).send().ok();
    web.post("/v1/keys/t/b").token(token).send().fails(403, "may not append to t/b");
    web.get("/v1/keys/t/**").token(token).send().fails(403, "may not read");
    web.request("DELETE", "/v1/keys/t/a").token(token).send().fails(403, "may not delete");
    web.post("/v1/groups/g/pull").token(token).send().fails(403, "may not consume");

    let mut follower = web.get("/v1/keys/t/a?follow").token(token).open();
    assert_eq!(follower.json()["version"], 1);
    web.run(&["token", "revoke", made[0]["id"].as_str().unwrap()]).ok();
    web.post("/v1/keys/t/a").token(token).send().fails(401, "token");
    web.get("/v1/keys/t/a").token(token).send().fails(401, "token");
    assert_eq!(follower.json()["error"]["kind"], "denied");
}

#[test]
fn no_token_sees_another_tenants_records_or_settles_another_tokens() {
    let web = Web::start(&["--auth"]);
    web.run(&["tenant", "create", "acme"]).ok();
    let [own, sibling, stranger] = ["default", "default", "acme"].map(|it| web.token(it, &[]));
    for token in [&own, &stranger] {
        web.run(&["--token", token, "group", "create", "g", "t/**"]).ok();
    }
    web.post("/v1/keys/t/a").token(&own).body("secret").send().ok();
    assert_eq!(web.get("/v1/keys/t/**").token(&stranger).send().lines().len(), 0);

    let pulled = web.post("/v1/groups/g/pull?wait=1m").token(&own).send();
    assert_eq!(column(&pulled.lines(), "value"), json!(["secret"]));
    let ack = |token| web.post("/v1/groups/g/ack").token(token).body(&pulled.body).send();
    for token in [&sibling, &stranger] {
        assert_eq!(web.post("/v1/groups/g/pull").token(token).send().lines().len(), 0);
        ack(token).fails(409, "awaits no answer");
    }
    ack(&own).ok();
}

#[test]
fn a_quota_that_no_waiting_lifts_is_a_507() {
    let web = Web::start(&["--auth"]);
    web.run(&["tenant", "create", "acme", "--max-bytes", "10kB", "--max-topics", "1"]).ok();
    let token = web.token("acme", &[]);
    let append = |key: &str, bytes| {
        web.post(&format!("/v1/keys/{key}")).token(&token).body(vec![b'v'; bytes])
    };
    append("t/a", 100).send().ok();
    append("t/a", 20_000).send().fails(507, "max-bytes");
    append("u/a", 100).send().fails(507, "topic");
    let line = json!({"key": "t/a", "value": "v".repeat(20_000)}).to_string();
    let problem = web.post("/v1/records").token(&token).body(line).send().fails(507, "max-bytes");
    assert_eq!((&problem["records"], &problem["not_stored"]), (&json!(0), &json!([1])));
    assert_eq!(append("t/a", 100).send().ok()["version"], 2);
}

#[test]
fn a_quota_that_passes_is_a_429() {
    let web = Web::start(&["--auth"]);
    web.run(&["tenant", "create", "acme", "--max-connections", "1"]).ok();
    let [first, second] = ["acme"; 2].map(|tenant| web.token(tenant, &[]));
    let _follower = web.get("/v1/keys/t/a?follow").token(&first).open();
    let refused = web.post("/v1/keys/t/a").token(&second).send();
    refused.fails(429, "max-connections");
    assert_eq!(refused.header("retry-after"), Some("1"));
}

#[test]
fn a_snapshots_line_counts_as_stored_when_only_its_record_is() {
    let web = Web::start(&["--auth"]);
    let token = web.token("default", &["--allow=append:t/**"]);
    let line = json!({"key": "t/a", "value": "v", "snapshot": true}).to_string();
    let refused = web.post("/v1/records").token(&token).body(line).send();
    assert_eq!(column(&web.json(&["read", "t/a"]), "value"), json!(["v"]));
    let problem = refused.fails(403, "line 1: its record is stored");
    assert_eq!((&problem["records"], &problem["not_stored"]), (&json!(1), &json!([])));
}
