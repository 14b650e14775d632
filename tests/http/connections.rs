//! Crowds, slow peers and a clean stop.

use std::io::Read;

use serde_json::json;

use crate::harness::wait_until;
use crate::peer::{Web, column};
use crate::records::numbered;

#[test]
fn followers_outlast_a_crowd_and_leave_room_for_probes_and_those_that_go_are_dropped() {
    let mut web = Web::prepare(&[]);
    // That leaves the port 64 connections, and 56 requests.
    web.limit_open_files(256);
    web.restart();
    web.document();
    let follow = || web.get("/v1/keys/t/a?follow").open();
    let mut followers: Vec<_> = (0..56).map(|_| follow()).collect();
    let refused = follow().rest();
    refused.fails(429, "requests under way");
    assert_eq!(refused.header("retry-after"), Some("1"));

    let mut silent: Vec<_> = (0..200).map(|_| web.connect()).collect();
    assert_eq!(web.get("/readyz").send().status, 200);
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    web.run(&["append", "t/a", "v"]).ok();
    followers.iter_mut().for_each(|follower| assert_eq!(follower.json()["value"], "v"));

    followers.clear();
    wait_until("their places are free", || {
        followers.push(follow());
        followers.retain(|follower| follower.head.status == 200);
        followers.len() == 56
    });
}

#[test]
fn a_peer_that_takes_nothing_holds_its_read_back() {
    let web = Web::start(&[]);
    let value = vec![b'v'; 200_000];
    (0..200).for_each(|_| _ = web.post("/v1/keys/t/a").body(&value).send().ok());
    let mut stalled = web.get("/v1/keys/t/a?raw").open();
    assert_eq!(stalled.line().len(), value.len());
    web.wait_for_rest();
    let sent = web.json(&["tenant", "usage"])[0]["records_out"].as_u64().unwrap();
    assert!((1..100).contains(&sent), "{sent}");
    assert_eq!(stalled.rest().body.len(), 199 * (value.len() + 1));
}

#[test]
fn a_body_that_never_comes_whole_is_given_up() {
    let web = Web::start(&[]);
    let short = || web.post("/v1/keys/t/a").header("Content-Length", "10").body("short").begin();
    drop(short());
    short().answer().rest().fails(408, "slower");
    assert_eq!(web.get("/v1/keys/t/a").send().lines().len(), 0);
}

#[test]
fn a_clean_stop_tells_everybody_where_they_stand_and_costs_no_attempt() {
    let mut web = Web::start(&[]);
    web.run(&["group", "create", "g", "w/**"]).ok();
    let waiting = web.post("/v1/keys/w/a?wait-for=g").begin();
    assert_eq!(web.post("/v1/groups/g/pull?wait=1m").send().lines().len(), 1);
    let pull = web.post("/v1/groups/g/pull?wait=1h").begin();
    let mut follower = web.get("/v1/keys/t/1?follow&mark-cursor=1h").open();
    let mut upload = web.post("/v1/records").chunked();
    upload.chunk(numbered("t", 7) + "{\"key\":");
    assert_eq!(follower.json()["version"], 1);
    web.stop();

    assert_eq!(waiting.answer().rest().fails(504, "stopping")["stored"], true);
    pull.answer().rest().fails(503, "stopping");
    assert_eq!(upload.answer().rest().fails(503, "stopping")["records"], 7);
    assert!(follower.json()["cursor"].is_string());
    assert_eq!(follower.json()["error"]["status"], 503);
    assert!(!follower.rest().is_whole);

    web.restart();
    assert_eq!(web.get("/v1/keys/t/**").send().lines().len(), 7);
    let again = web.post("/v1/groups/g/pull?wait=1m").send().lines();
    assert_eq!(column(&again, "attempt"), json!([1]));
}
