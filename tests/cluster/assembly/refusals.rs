//! A start that cannot work says why, and harms neither its directory nor anybody's store.

use super::*;
use crate::harness::Port;

#[test]
fn flags_that_do_not_fit_are_named_before_anything_is_made() {
    let (port, parent) = (Port::reserve(), Path::new(env!("CARGO_TARGET_TMPDIR")));
    let (etcd, scratch) = (format!("http://{}", port.address()), tempfile::tempdir().unwrap());
    let store = format!("file://{}/store", scratch.path().display());
    let refused = |flags: &[&str], cause: &str| {
        let mut server = Server::prepare(parent, flags);
        server.launch().wait().fails(2, cause);
        assert!(!server.data().exists() && !scratch.path().join("store").exists(), "{flags:?}");
    };
    refused(&["--etcd", &etcd], "--etcd needs --store");
    for flag in ["--advertise", "--lease", "--max-shards", "--etcd-ca", "--etcd-cert", "--etcd-key"]
    {
        let value = if flag == "--lease" { "5s" } else { "5" };
        refused(&[flag, value], &format!("{flag} is for a cluster"));
    }
    let no_pem = concat!(env!("CARGO_MANIFEST_DIR"), "/LICENSE");
    for (flags, cause) in [
        (&["--restore"][..], "leave one of them out"),
        (&["--lease", "1s"], "whole seconds from 2s"),
        (&["--lease", "2500ms"], "whole seconds from 2s"),
        (&["--advertise", "0.0.0.0:7420"], "no address that others can connect to"),
        (&["--memory", "1MiB"], "--memory is too small"),
        (&["--etcd-key", no_pem], "both --etcd-cert and --etcd-key"),
        (&["--etcd-ca", no_pem], "--etcd-ca"),
    ] {
        refused(&[&["--etcd", &etcd, "--store", &store], flags].concat(), cause);
    }
}

#[test]
fn an_etcd_out_of_reach_is_named_and_its_password_is_not() {
    let (port, parent) = (Port::reserve(), Path::new(env!("CARGO_TARGET_TMPDIR")));
    let at = port.address();
    for (url, code, cause) in [
        (format!("http://root:hunter2@{at}"), 1, at),
        (format!("ftp://root:hunter2@{at}"), 2, "--etcd"),
    ] {
        let mut server = Server::prepare(parent, &["--etcd", &url, "--log-level", "trace"]);
        let store = server.scratch().join("store");
        server.set_variable("STRANDLOG_STORE", &format!("file://{}", store.display()));
        let said = refuses(&mut server, code, cause);
        assert!(said.contains("etcd") && !said.contains("hunter2"), "{said}");
        assert!(files(&store).is_empty());

        let mut help = server.command(&["serve", "--help"]);
        help.env("STRANDLOG_ETCD", &url);
        assert!(!crate::harness::run(help, b"").ok().contains("hunter2"));
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_does_not_fit_the_cluster_is_refused_and_the_cluster_goes_on() {
    let mut fleet = plan(1).start();
    write(&fleet.nodes[0], "before");
    let [own, other, empty] = ["store", "other", "empty"].map(|it| fleet.scratch().join(it));
    let url = |path: &Path| format!("file://{}", path.display());
    let (etcd, root) = (fleet.etcd.url(), files(&own.join("chain")));
    let [new, stranger, single] = [(); 3].map(|()| fleet.prepare_node());

    let node = &mut fleet.nodes[stranger];
    node.set_flag("--store", &url(&other));
    node.set_flag("--etcd", &format!("{etcd}/other"));
    node.restart();
    node.stop();
    let others = files(&other);
    node.set_flag("--store", &url(&own));
    for etcd in [format!("{etcd}/other"), format!("{etcd}/unused"), etcd.clone()] {
        node.set_flag("--etcd", &etcd);
        refuses(node, 2, "belongs to the cluster whose store was");
    }
    node.set_flag("--store", &url(&empty));
    node.set_flag("--etcd", &format!("{etcd}/unused"));
    refuses(node, 2, "is empty");
    part(node);
    refuses(node, 2, "belongs to a node of a cluster");

    let node = &mut fleet.nodes[single];
    part(node);
    node.remove_flag("--store");
    node.restart();
    node.stop();
    rejoin(node);
    node.set_flag("--store", &url(&own));
    refuses(node, 2, "two cannot be merged");
    node.set_flag("--etcd", &format!("{etcd}/unused"));
    refuses(node, 2, "two cannot be merged");

    let node = &mut fleet.nodes[new];
    for (store, cause) in [(&empty, "is empty"), (&other, "has other data")] {
        node.set_flag("--store", &url(store));
        refuses(node, 2, cause);
    }
    node.set_flag("--store", &url(&own));
    node.set_flag("--shards", "4");
    refuses(node, 2, "was made with 3 shards");
    node.set_flag("--shards", "3");
    node.set_flag("--max-shards", "3");
    node.set_flag("--memory", "40MiB");
    refuses(node, 2, "at least 48MiB for 3");
    node.remove_flag("--max-shards");
    node.set_flag("--memory", "64MiB");
    part(node);
    refuses(node, 2, "belongs to a cluster");

    assert!(files(&empty).is_empty() && files(&other) == others);
    // The lead may have saved its tenant's usage meanwhile, but nobody has claimed the chain.
    assert!(files(&own.join("chain")).len() <= root.len() + 1);
    fleet.nodes[0].run(&["topic", "create", "still"]).ok();
    write(&fleet.nodes[0], "after");
    check(&fleet.nodes[0], &["before", "after"]);
}
