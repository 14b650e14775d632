//! A node from its start to its stop, and what the commands on files make of its directory.

use super::*;
use crate::harness::{command, run};

#[test]
#[ignore = "needs etcd"]
fn each_node_that_stops_hands_over_and_the_last_puts_everything_in_the_store() {
    let mut fleet = plan(3).flags(&["--upload-after", "1h"]).start();
    fleet.nodes[0].run(&["topic", "create", "t", "--durability", "buffered", "--accept-loss"]).ok();
    for (index, value) in ["one", "two", "three"].into_iter().enumerate() {
        write(&fleet.nodes[index], value);
        fleet.nodes[index].stop();
        fleet.nodes[index].wipe();
    }
    fleet.nodes[0].restart();
    // Ready means joined, and with no lease to wait out.
    assert_eq!(fleet.shards_of(0).len(), 3);
    check(&fleet.nodes[0], &["one", "two", "three"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_file_of_settings_makes_a_node_that_publishes_its_real_ports() {
    let fleet = plan(0).start();
    let (file, data) = (fleet.scratch().join("node.toml"), fleet.scratch().join("data"));
    let (etcd, store) = (fleet.etcd.url(), fleet.store_url());
    let settings = format!(
        "etcd = ['{etcd}']\nstore = '{store}'\ndata = {data:?}\nlisten = '127.0.0.1:0'\n\
         http = '127.0.0.1:0'\nlease = '30s'\nmemory = '200MiB'\n"
    );
    fs::write(&file, settings).unwrap();
    let mut node =
        crate::harness::Running::start(command(&["serve", "--config", file.to_str().unwrap()]));
    let address = node.line().replace("strandlog ready on ", "");
    let status = crate::fleet::block_on(async {
        fleet.builder().lobby(address.clone()).await?.cluster_status().await
    });
    let status = status.unwrap();
    assert_eq!((status.shards, status.lease.unwrap().as_secs()), (12, 30));
    let [own] = &status.nodes[..] else { panic!("{status:?}") };
    assert_eq!((&own.address, own.shards.len(), &own.kafka), (&address, 12, &None));
    let url = format!("http://{}", own.http.as_ref().unwrap());
    crate::harness::wait_until("it names its gateway", || node.stderr().contains(&url));
}

#[test]
#[ignore = "needs etcd"]
fn with_tls_and_tokens_each_node_has_one_admin_token_that_works_on_all() {
    let mut fleet = plan(2).tls().flags(&["--auth"]).start();
    let tokens = |fleet: &Fleet| -> Vec<_> {
        fleet.nodes.iter().map(|it| fs::read(it.data().join("admin.token")).unwrap()).collect()
    };
    let first = tokens(&fleet);
    for index in 0..2 {
        fleet.nodes[index].restart();
        fleet.settle();
        // Through the lead, and to the shards of both.
        fleet.nodes[index].run(&["topic", "create", &format!("made-at-{index}")]).ok();
        write(&fleet.nodes[index], &index.to_string());
    }
    check(&fleet.nodes[0], &["0", "1"]);
    assert_eq!((tokens(&fleet), fleet.nodes[1].json(&["token", "list"]).len()), (first, 2));
    let mut stranger = fleet.nodes[1].command(&["read", "t/**"]);
    stranger.env_remove("STRANDLOG_TOKEN");
    run(stranger, b"").fails(1, "token");
}

#[test]
#[ignore = "needs etcd"]
fn nodes_that_share_a_self_signed_certificate_need_no_authority() {
    let mut fleet = plan(2).prepare();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (chain, key) = (fleet.scratch().join("ca.pem"), fleet.scratch().join("key.pem"));
    fs::write(&chain, made.cert.pem()).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    for node in &mut fleet.nodes {
        fs::copy(&chain, node.scratch().join("ca.pem")).unwrap();
        node.set_flag("--tls-cert", chain.to_str().unwrap());
        node.set_flag("--tls-key", key.to_str().unwrap());
        node.restart();
    }
    fleet.settle();
    write(&fleet.nodes[1], "trusted");
    check(&fleet.nodes[0], &["trusted"]);
}

#[test]
#[ignore = "needs etcd"]
fn verify_sets_a_nodes_damage_aside_and_never_writes_to_the_store() {
    let mut fleet = Fleet::plan().nodes(1).flags(&["--shards", "1", "--lease", "2s"]).start();
    let (url, store) = (fleet.store_url().to_owned(), fleet.scratch().join("store"));
    let node = &mut fleet.nodes[0];
    write(node, "kept");
    node.run(&["verify", "--data", "data"]).fails(1, "a server is running");
    let usage = node.json(&["encryption", "keys", "--data", "data"]);
    assert!(usage[0]["files"] != 0 && usage[0]["objects"] != 0, "{usage:?}");
    for (damaged, cause) in [("shard-0000/checkpoint", "checkpoint"), ("cluster", "data/cluster")] {
        node.kill();
        let before = files(&store);
        assert!(node.run(&["verify", "--data", "data", "--store", &url]).ok().contains("cluster"));
        fs::write(node.data().join(damaged), [7; 100]).unwrap();
        let found = node.run(&["verify", "--data", "data"]);
        found.fails(1, "--repair");
        assert!(String::from_utf8_lossy(&found.stdout).contains(cause));
        assert!(node.run(&["verify", "--data", "data", "--repair", "-y"]).ok().contains("aside"));
        assert!(files(&store) == before);
        node.restart();
        check(node, &["kept"]);
    }
}
