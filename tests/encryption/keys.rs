//! A wrong or missing key is named as such, and costs nothing.

use std::fs;

use crate::*;

const NO_KEY: &str = "no key was given";
const WRONG_KEY: &str = "that is the wrong key file";

#[test]
fn a_start_without_the_key_names_it_and_changes_nothing() {
    let (mut server, key) = encrypted();
    write(&server, "only", 100);
    let records = read(&server);
    server.kill();
    server.run(&["encryption", "new-key", "wrong"]).ok();
    let before = files(&server.data());
    let serve = ["serve", "--data", "data", "--listen", "127.0.0.1:0"];
    let repair = ["verify", "--data", "data", "--repair", "--yes"];
    for (flags, cause) in [(&[][..], NO_KEY), (&["--key-file", "wrong"], WRONG_KEY)] {
        for command in [serve, repair] {
            let refused = server.run(&[&command, flags].concat());
            refused.fails(1, cause);
            assert!(refused.stderr.contains(&key) && !refused.stderr.contains("damage"));
        }
    }
    verify(&server, &["--key-file", "wrong"]).fails(1, WRONG_KEY);
    assert!(files(&server.data()) == before);
    server.restart();
    assert_eq!(read(&server), records);
}

#[test]
fn a_restore_without_every_key_fences_nobody() {
    let mut server = prepare(&[]);
    let (first, url) = (new_key(&mut server), add_store(&mut server));
    server.restart();
    write(&server, "first", 100);
    let second = new_key(&mut server);
    server.restart();
    write(&server, "second", 100);
    server.run(&["flush"]).ok();

    let keys = fs::read_to_string(server.scratch().join("keys")).unwrap();
    for key in [&first, &second] {
        fs::write(server.scratch().join(key), keys.lines().find(|it| it.contains(key)).unwrap())
            .unwrap();
    }
    let restore =
        ["serve", "--data", "new", "--listen", "127.0.0.1:0", "--store", &url, "--restore"];
    server.run(&restore).fails(1, NO_KEY);
    for (given, lacking) in [(&first, &second), (&second, &first)] {
        let refused = server.run(&[&restore[..], &["--key-file", given]].concat());
        refused.fails(1, &format!("it is encrypted with the key {lacking}"));
        assert_eq!(files(&server.scratch().join("new")).len(), 0);
    }
    write(&server, "third", 1);
    server.run(&["flush"]).ok();
    // A restart, too, finds that it still has the store.
    server.restart();
    assert_eq!(read(&server).len(), 204);
}

#[test]
fn a_restore_under_a_new_key_fences_an_owner_that_lacks_it() {
    let mut former = prepare(&[]);
    new_key(&mut former);
    let url = add_store(&mut former);
    former.restart();
    write(&former, "first", 10);
    former.run(&["flush"]).ok();

    let mut next = prepare(&["--store", &url, "--restore"]);
    fs::copy(former.scratch().join("keys"), next.scratch().join("keys")).unwrap();
    new_key(&mut next);
    next.restart();
    write(&former, "late", 1);
    former.run(&["flush"]).fails(1, "another server has taken over");
    assert_eq!(read(&next).len(), 11);
}

#[test]
fn the_key_file_can_be_a_setting_and_no_output_shows_a_key() {
    let server = prepare(&[]);
    let made = server.run(&["encryption", "new-key", "keys"]).ok();
    let text = fs::read_to_string(server.scratch().join("keys")).unwrap();
    let secret = &text.lines().last().unwrap()[..64];
    fs::write(server.scratch().join("serve.toml"), "key-file = 'keys'\nlog-level = 'trace'")
        .unwrap();
    let serve = ["serve", "--data", "data", "--listen", "127.0.0.1:0"];
    let mut running = server.spawn(&[&serve[..], &["--config", "serve.toml"]].concat());
    running.line();
    running.signal(rustix::process::Signal::TERM);
    let log = running.finish().stderr;
    assert!(log.contains("encrypting all that is written"), "{log}");
    assert_eq!(states(&server).into_values().collect::<Vec<_>>(), ["present"]);

    let misplaced = server.run(&[&serve[..], &["--key-file", secret]].concat());
    misplaced.fails(2, "in place of the name of a key file");
    assert!([made, log, misplaced.stderr].iter().all(|output| !output.contains(secret)));
    server.run(&[&serve[..], &["--key-file", "absent"]].concat()).fails(2, "key file absent");
    server.run(&[&serve[..], &["--recode"]].concat()).fails(2, "--recode needs --key-file");
}
