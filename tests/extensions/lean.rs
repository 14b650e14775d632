//! A build without extensions refuses whatever would need one.

use crate::harness::Server;

#[test]
fn each_missing_part_is_named_and_nothing_changes() {
    let server = Server::start();
    let file = server.scratch().join("module.wat");
    std::fs::write(&file, "(module)").unwrap();
    server.run(&["append", "t/a", r#"{"n":1}"#]).ok();
    for (command, cause) in [
        (&["extension", "add", "m", file.to_str().unwrap()][..], "the feature wasm"),
        (&["read", "t/**", "--where", "n = 1"], "the feature standard"),
        (&["group", "create", "g", "t/**", "--where", "n = 1"], "the feature standard"),
        (&["tenant", "set", "default", "--append-rate", "1MB"], "the feature standard"),
        (&["topic", "set", "t", "--fold", "last-value"], "no extension \"last-value\""),
    ] {
        server.run(command).fails(1, cause);
    }
    assert!(server.json(&["extension", "list"]).is_empty());
    assert!(server.json(&["group", "list"]).is_empty());
    assert!(server.json(&["topic", "show", "t"])[0]["fold"].is_null());
}

#[test]
#[cfg(not(feature = "kafka"))]
fn a_missing_gateway_is_named_before_anything_is_made() {
    let flags = ["--kafka", "127.0.0.1:0"];
    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &flags);
    server.launch().wait().fails(1, "the feature kafka");
    assert!(!server.data().exists());
}

#[test]
#[cfg(not(feature = "cluster"))]
fn a_missing_cluster_is_named_before_anything_is_made() {
    let port = crate::harness::Port::reserve();
    let mut server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &[]);
    server.set_variable("STRANDLOG_ETCD", &format!("http://{}", port.address()));
    server.set_variable("STRANDLOG_STORE", &format!("file://{}/store", server.scratch().display()));
    server.launch().wait().fails(1, "the feature cluster");
    assert_eq!(server.scratch().read_dir().unwrap().count(), 0);
}
