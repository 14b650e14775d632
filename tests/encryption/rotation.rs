//! Turning encryption on, changing the key, and retiring the former one.

use std::fs;

use crate::harness::{Server, wait_until};
use crate::*;

/// Writes with no key, under a first and under a second. Gives those keys.
fn three_ages(server: &mut Server) -> [String; 2] {
    server.restart();
    server.run(&["group", "create", GROUP, &format!("{TOPIC}/**")]).ok();
    write(server, "plain", 2500);
    server.run(&["consume", GROUP, "--limit", "100"]).ok();
    ["first", "second"].map(|round| {
        let key = new_key(server);
        server.restart();
        write(server, round, 2500);
        key
    })
}

fn recode(server: &mut Server) {
    server.set_variable("STRANDLOG_RECODE", "true");
    server.restart();
    server.kill();
    server.restart();
    wait_until("it is recoded", || server.log().contains("shard 0 is recoded\n"));
}

fn remove_key(server: &Server, key: &str) {
    let path = server.scratch().join("keys");
    let text = fs::read_to_string(&path).unwrap();
    fs::write(path, text.lines().filter(|it| !it.contains(key)).collect::<Vec<_>>().join("\n"))
        .unwrap();
}

#[test]
fn once_a_key_is_given_nothing_new_is_plain() {
    let mut server = prepare(&[]);
    server.restart();
    // The catalog, the open segment and a spare file are all there to be used again.
    (0..130).for_each(|_| _ = server.run(&["append", "earlier/k", "plain"]).ok());
    server.restart();
    server.run(&["append", "earlier/k", "plain"]).ok();
    new_key(&mut server);
    server.restart();
    write(&server, "only", 2500);
    server.restart();
    assert_eq!(telling(&server), Vec::<PathBuf>::new());
    assert_eq!((server.json(&["read", "earlier/k"]).len(), read(&server).len()), (131, 2501));
}

#[test]
fn a_key_can_go_once_the_server_has_recoded() {
    let mut server = prepare(&[]);
    let [first, second] = three_ages(&mut server);
    let (records, group) = (read(&server), server.json(&["group", "show", GROUP]));
    let before = [("plain", "plain"), (&first, "needed"), (&second, "present")];
    assert_eq!(states(&server), before.map(|(key, state)| (key.into(), state.into())).into());
    assert!(!telling(&server).is_empty());

    recode(&mut server);
    assert_eq!(
        states(&server),
        [(first.clone(), "unused".into()), (second, "present".into())].into()
    );
    assert_eq!(telling(&server), Vec::<PathBuf>::new());
    remove_key(&server, &first);
    server.restart();
    assert!(read(&server) == records);
    assert_eq!(server.json(&["group", "show", GROUP])[0]["lag"], group[0]["lag"]);
    let (key, id) = (format!("{TOPIC}/{MARKER}plain"), format!("{MARKER}id-plain"));
    assert_eq!(server.json(&["append", &key, "v", "--id", &id])[0]["duplicate"], true);
    server.stop();
    verify(&server, &["--key-file", "keys"]).ok();
}

#[test]
fn no_key_is_called_unused_while_a_header_is_damaged() {
    let mut server = prepare(&[]);
    let [first, _] = [(); 2].map(|()| new_key(&mut server));
    server.restart();
    server.stop();
    assert_eq!(states(&server)[&first], "unused");
    fs::write(server.data().join("shard-0000/checkpoint"), [0; 4096]).unwrap();
    assert_eq!(states(&server)[&first], "unknown");
}

#[test]
#[ignore = "takes over a minute"]
fn a_key_can_go_from_the_store_too() {
    let mut server = prepare(&[]);
    add_store(&mut server);
    let [first, second] = three_ages(&mut server);
    let records = read(&server);
    server.stop();
    // So that all but the newest files are only in the store.
    fs::remove_dir_all(server.data()).unwrap();
    server.set_variable("STRANDLOG_RESTORE", "true");
    recode(&mut server);
    let after = [(first.clone(), "unused".into()), (second, "present".into())].into();
    wait_until("the former objects are deleted", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        states(&server) == after
    });
    server.stop();
    remove_key(&server, &first);
    fs::remove_dir_all(server.data()).unwrap();
    server.restart();
    assert!(read(&server) == records);
    server.stop();
    verify(&server, &["--key-file", "keys"]).ok();
}
