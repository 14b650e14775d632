//! Encryption in a cluster: every node can read what any other writes, also while the key changes.

use super::*;
use crate::harness::{command, run, wait_until};

const SECRET: &str = "a-value-that-nobody-may-see";

/// Adds a key to the file at `path`, and gives its id.
fn new_key(path: &Path) -> String {
    let added = run(command(&["--json", "encryption", "new-key", path.to_str().unwrap()]), b"");
    added.json()[0]["key"].as_str().unwrap().to_owned()
}

/// The keys that the store's objects need; `plain` stands for none.
fn needed(fleet: &Fleet) -> Vec<String> {
    let usage = run(command(&["--json", "encryption", "keys", "--store", fleet.store_url()]), b"");
    usage.json().iter().map(|it| it["key"].as_str().unwrap_or("plain").to_owned()).collect()
}

#[test]
#[ignore = "needs etcd"]
fn a_key_changes_by_two_rounds_of_restarts_and_no_node_joins_without_it() {
    let mut fleet = plan(3).prepare();
    let [old, new, wrong] = ["old", "new", "wrong"].map(|name| fleet.scratch().join(name));
    let first = new_key(&old);
    fs::copy(&old, &new).unwrap();
    let (second, _) = (new_key(&new), new_key(&wrong));
    let with = |node: &mut Node, file: &Path| node.set_flag("--key-file", file.to_str().unwrap());
    for node in &mut fleet.nodes[..2] {
        with(node, &old);
        node.restart();
    }
    write(&fleet.nodes[0], SECRET);
    refuses(&mut fleet.nodes[2], 1, "no key was given");
    with(&mut fleet.nodes[2], &wrong);
    refuses(&mut fleet.nodes[2], 1, "the wrong key file");

    with(&mut fleet.nodes[0], &new);
    fleet.nodes[0].restart();
    wait_until("it warns", || fleet.nodes[0].log().contains(&format!("lacks the key {second}")));
    fleet.settle();
    write(&fleet.nodes[0], "between");
    assert_eq!(needed(&fleet), [first.as_str()]);

    with(&mut fleet.nodes[1], &new);
    fleet.nodes[1].restart();
    with(&mut fleet.nodes[2], &old);
    refuses(&mut fleet.nodes[2], 1, &second);
    fleet.nodes[0].restart();
    fleet.settle();
    write(&fleet.nodes[1], "after");
    check(&fleet.nodes[0], &[SECRET, "between", "after"]);
    assert!(needed(&fleet).contains(&second) && !needed(&fleet).contains(&"plain".into()));
    for (path, bytes) in files(&fleet.nodes[0].data()) {
        assert!(!bytes.windows(SECRET.len()).any(|it| it == SECRET.as_bytes()), "{path:?}");
    }

    // A restore knows of the cluster's keys before it fences anybody.
    part(&mut fleet.nodes[2]);
    fleet.nodes[2].flags().push("--restore".into());
    refuses(&mut fleet.nodes[2], 1, &second);
    fleet.nodes[0].run(&["topic", "create", "unfenced"]).ok();
}

#[test]
#[ignore = "needs etcd"]
fn encryption_begins_with_a_stop_of_all_nodes_and_recoding_covers_the_catalog() {
    let mut fleet = plan(2).start();
    write(&fleet.nodes[0], "plain");
    let (file, chain) = (fleet.scratch().join("keys"), fleet.scratch().join("store/chain"));
    new_key(&file);
    for node in &mut fleet.nodes {
        node.set_flag("--key-file", file.to_str().unwrap());
        node.flags().push("--recode".into());
    }
    fleet.nodes[0].stop();
    refuses(&mut fleet.nodes[0], 2, "stop all its nodes");
    fleet.nodes[1].stop();
    fleet.nodes.iter_mut().for_each(|node| node.restart());
    write(&fleet.nodes[1], "encrypted");
    check(&fleet.nodes[0], &["plain", "encrypted"]);

    // Only claims stay plain, and so are not counted.
    let copy = fleet.scratch().join("copy");
    fs::create_dir_all(copy.join("chain")).unwrap();
    for (path, bytes) in files(&chain) {
        fs::write(copy.join("chain").join(path.file_name().unwrap()), bytes).unwrap();
    }
    let url = format!("file://{}", copy.display());
    let usage = fleet.nodes[0].json(&["encryption", "keys", "--store", &url]);
    assert!(usage.len() == 1 && usage[0]["state"] == "needed", "{usage:?}");
}
