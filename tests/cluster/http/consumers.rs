//! Pulls and their answers behind a load balancer, which brings each to another node.

use std::collections::BTreeSet;

use serde_json::json;

use super::exchange::{Reply, Request};
use super::{Port, drain, lines, token};
use crate::fleet::{Fleet, block_on};
use crate::harness::wait_until;

fn pull(port: &Port, group: &str, query: &str) -> Reply {
    port.post(&format!("/v1/groups/{group}/pull?wait=60s&{query}")).send()
}

#[test]
#[ignore = "needs etcd"]
fn any_node_takes_the_answer_to_any_pull_but_only_with_its_token() {
    let fleet = Fleet::plan().http().flags(&["--auth", "--lease", "30s"]).start();
    let (ports, node) = (Port::all(&fleet), &fleet.nodes[0]);
    let (_, other) = token(&fleet, &[]);
    node.run(&["group", "create", "g", "t/**", "--ack-wait", "10m"]).ok();
    (0..2).for_each(|_| _ = ports[0].post("/v1/records").body(lines(20)).send().ok());

    let (mut turns, mut had) = (ports.iter().cycle(), BTreeSet::new());
    let mut next = || turns.next().unwrap();
    while had.len() < 40 {
        let pulled = pull(next(), "g", "limit=7");
        let (count, body) = (pulled.lines().len(), &pulled.body);
        let stolen =
            Request::new(next(), "POST", "/v1/groups/g/ack").token(&other).body(body).send();
        assert_eq!(stolen.fails(409, "awaits no answer")["acked"], 0);
        assert_eq!(next().post("/v1/groups/g/extend").body(body).send().ok()["extended"], count);
        assert_eq!(next().post("/v1/groups/g/ack").body(body).send().ok()["acked"], count);
        let again =
            next().post("/v1/groups/g/ack").body(body).send().fails(409, "awaits no answer");
        assert_eq!(
            (again["stale"].as_array().unwrap().len(), &again["in_doubt"]),
            (count, &json!([]))
        );
        for record in pulled.lines() {
            assert!(
                had.insert((record["key"].to_string(), record["version"].as_u64())),
                "{record}"
            );
        }
    }
    assert_eq!(node.json(&["group", "show", "g"])[0]["unacked"], 0);

    // Larger than one call's file, and for two of the three it is kept elsewhere.
    let value = "v".repeat(3 << 20);
    ports[0].post("/v1/keys/t/large").body(&value).send().ok();
    for (attempt, port) in (1..).zip(&ports) {
        let record = pull(port, "g", "").lines().remove(0);
        assert!(record["value"] == *value && record["attempt"] == attempt);
        let nack =
            json!({"key": "t/large", "version": 1, "delay": "1ms", "reason": "é".repeat(9000)});
        assert_eq!(
            next().post("/v1/groups/g/nack").body(nack.to_string()).send().ok()["nacked"],
            1
        );
    }
    for port in &ports {
        pull(port, "none", "").fails(404, "none");
        port.post("/v1/groups/none/ack")
            .body(r#"{"key":"t/0","version":1}"#)
            .send()
            .fails(404, "none");
    }
}

#[test]
#[ignore = "needs etcd"]
fn an_exclusive_consumer_is_one_member_wherever_its_requests_arrive() {
    let fleet = Fleet::plan().http().flags(&["--lease", "30s"]).start();
    let ports = Port::all(&fleet);
    fleet.nodes[0].run(&["group", "create", "g", "t/**", "--exclusive", "--ack-wait", "10m"]).ok();
    let (mut epochs, mut version) = (BTreeSet::new(), 0);
    let mut consume = |at: usize| {
        version += 1;
        ports[at].post("/v1/keys/t/a").send().ok();
        let pulled = pull(&ports[at], "g", "consumer=one");
        assert_eq!(pulled.lines()[0]["version"], version);
        ports[(at + 1) % 3].post("/v1/groups/g/ack?consumer=one").body(&pulled.body).send().ok();
        pulled.lines()[0]["epoch"].as_u64().unwrap()
    };
    for (at, port) in ports.iter().enumerate() {
        epochs.insert(consume(at));
        assert!(port.post("/v1/groups/g/pull?consumer=one").send().lines().is_empty());
    }
    assert_eq!(epochs.len(), 1);

    // One of these is its home. It does not wait there for its own ack wait to end.
    for node in 0..3 {
        drain(&fleet, node);
        consume(node);
        block_on(fleet.client().resume(fleet.nodes[node].address())).unwrap();
    }
}

#[test]
#[ignore = "needs etcd"]
fn an_ack_finds_a_consumers_former_home_and_a_lost_home_loses_no_record() {
    let mut fleet = Fleet::plan().http().start();
    let (ports, groups) = (Port::all(&fleet), Vec::from_iter((0..12).map(|it| format!("g{it}"))));
    let node = &fleet.nodes[0];
    node.run(&["topic", "create", "t", "--order", "total"]).ok();
    groups
        .iter()
        .for_each(|it| _ = node.run(&["group", "create", it, "t/**", "--ack-wait", "10m"]).ok());
    let keeper = fleet.owner(block_on(fleet.client().topic("t")).unwrap().home.0);
    let (port, drained, killed) = (&ports[keeper], (keeper + 1) % 3, (keeper + 2) % 3);
    let ack = |group: &str, pulled: &Reply| {
        port.post(&format!("/v1/groups/{group}/ack")).body(&pulled.body).send()
    };

    port.post("/v1/keys/t/a").send().ok();
    let pulled: Vec<_> = groups.iter().map(|group| pull(port, group, "")).collect();
    drain(&fleet, drained);
    for (group, pulled) in groups.iter().zip(&pulled) {
        assert_eq!(ack(group, pulled).ok()["acked"], 1);
    }

    port.post("/v1/keys/t/a").send().ok();
    let pulled: Vec<_> = groups.iter().map(|group| pull(port, group, "")).collect();
    fleet.nodes[killed].kill();
    for (group, mut pulled) in groups.iter().zip(pulled) {
        wait_until("the record is acknowledged", || {
            assert_eq!(pulled.lines()[0]["version"], 2);
            let status = ack(group, &pulled).status;
            if status == 409 {
                pulled = pull(port, group, "");
            }
            status == 200
        });
        assert_eq!(fleet.nodes[keeper].json(&["group", "show", group])[0]["unacked"], 0);
    }
}
