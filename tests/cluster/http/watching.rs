//! Probes, metrics and the console.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::json;

use super::exchange::Request;
use super::{Port, drain, lines, token};
use crate::fleet::{Cut, Fleet};
use crate::harness::{Running, wait_until};

/// The sum of the series of `name`, which may go on into their labels, on the pages of `ports`.
fn sum(ports: &[Port], name: &str) -> f64 {
    let pages: String = ports.iter().map(|port| port.get("/metrics").send().text()).collect();
    let rests =
        pages.lines().filter_map(|line| line.strip_prefix("strandlog_")?.strip_prefix(name));
    let own = rests.filter(|rest| rest.starts_with([' ', '{']));
    own.map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
#[ignore = "needs etcd"]
fn metrics_add_up_over_nodes_and_probes_turn_balancers_away_from_those_that_cannot_serve() {
    let mut fleet = Fleet::plan().http().flags(&["--auth"]).start();
    let ports = Port::all(&fleet);
    fleet.nodes[0].run(&["group", "create", "g", "t/**"]).ok();
    ports[1].post("/v1/records").body(lines(60)).send().ok();
    let check_sums = || {
        // This has the usage saved in the catalog, which every node has.
        let usage = fleet.nodes[1].json(&["tenant", "usage", "default"]).remove(0);
        for (name, figure) in [
            ("records", 60.0),
            ("lag_records", 60.0),
            ("tenant_in_records_total", 60.0),
            ("tenant_stored_bytes", usage["bytes_stored"].as_f64().unwrap()),
            ("tenants", 1.0),
            ("topics", 1.0),
            ("groups", 1.0),
            ("cluster_lead", 1.0),
            ("cluster_shards_owned", 6.0),
            ("cluster_lease_held", 3.0),
            ("cluster_shards_unowned", 0.0),
        ] {
            assert_eq!(sum(&ports, name), figure, "{name}");
        }
    };
    check_sums();
    for (node, port) in ports.iter().enumerate() {
        assert_eq!(port.get("/readyz").send().text(), "ready\n");
        let page = port.get("/metrics").send().text();
        let labels = page.lines().filter_map(|it| it.strip_prefix("strandlog_records{shard=\""));
        let shards = labels.map(|rest| rest.split('"').next().unwrap().parse::<u16>().unwrap());
        assert_eq!(
            BTreeSet::from_iter(shards),
            fleet.shards_of(node).iter().map(|it| it.0).collect()
        );
    }

    drain(&fleet, 0);
    check_sums();
    ports[0].get("/readyz").send().fails(503, "drained");
    assert!(sum(&ports[..1], "resident_bytes") > 0.0);
    assert_eq!(sum(&ports[..1], r#"cluster_nodes{state="draining"}"#), 1.0);
    let (page, alerts) =
        (ports[1].get("/metrics").send().text(), include_str!("../../../packaging/alerts.yml"));
    let used = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in used.filter(|word| word.starts_with("strandlog_cluster_")) {
        assert!(page.contains(&format!("# TYPE {name} ")), "{name}");
    }
    let cluster = ports[0].get("/v1/cluster").send().ok();
    let mut nodes = cluster["nodes"].as_array().unwrap().iter();
    let own = nodes.find(|node| node["address"] == cluster["node"]).unwrap();
    assert_eq!(
        [&own["state"], &own["shards"], &own["http"]],
        [&json!("draining"), &json!([]), &json!(ports[0].host)]
    );
    assert_eq!((&cluster["lease"], &cluster["unowned"]), (&json!("6s"), &json!([])));
    let (_, scoped) = token(&fleet, &["--allow", "read:t/**"]);
    let anonymous = || Request::new(&ports[0], "GET", "/v1/cluster");
    assert_eq!([anonymous().send().status, anonymous().token(&scoped).send().status], [401, 403]);

    // Neither another node nor etcd is asked.
    fleet.nodes[2].freeze();
    fleet.etcd.kill();
    assert_eq!(sum(&ports[1..2], "cluster_shards"), 6.0);
    wait_until("it has lost its lease", || ports[1].get("/readyz").send().status == 503);
    ports[1].get("/readyz").send().fails(503, "etcd");
    assert_eq!(ports[1].get("/healthz").send().status, 200);
    for name in ["cluster_lease_held", "cluster_etcd_reachable", "cluster_shards_owned"] {
        assert_eq!(sum(&ports[1..2], name), 0.0, "{name}");
    }
    assert!(ports[1].get("/v1/cluster").send().ok()["trouble"].as_str().unwrap().contains("etcd"));
    fleet.etcd.restart();
    wait_until("it is ready again", || ports[1].get("/readyz").send().status == 200);
}

#[test]
#[ignore = "needs etcd and Chromium"]
fn the_console_shows_the_nodes_and_what_a_topic_may_lose() {
    // A renewal that is late would have the tails uploaded.
    let flags = ["--lease", "30s", "--upload-after", "1h"];
    let fleet = Fleet::plan().nodes(2).http().flags(&flags).start();
    assert!(std::env::var_os("CONSOLE_TOOLS").is_some(), "source .ci/console.sh first");
    let mut script = Command::new("node");
    script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/http/console/cluster.mjs"));
    script.env("STRANDLOG", env!("CARGO_BIN_EXE_strandlog")).env_remove("STRANDLOG_TOKEN");
    script.env("STRANDLOG_SERVER", fleet.nodes[0].address());
    script.env("CONSOLE_URL", format!("http://{}", fleet.nodes[0].http()));
    let mut script = Running::start(script);
    assert_eq!(script.line(), "stop");
    fleet.nodes[0].etcd().cut(Cut::Refuse);
    script.send("");
    assert_eq!(script.line(), "done");
}
