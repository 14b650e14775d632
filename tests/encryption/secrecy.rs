//! Nothing of a user's is in any file or object, whatever the server has been through.

use std::collections::BTreeSet;
use std::fs;

use strandlog_model::file::Header;

use crate::harness::{Server, wait_until};
use crate::*;

/// Makes a group with acks, and with a retry that has a reason.
fn consume(server: &Server) {
    server.run(&["consume", GROUP, "--limit", "20"]).ok();
    let mut consumer = server.spawn(&["--json", "consume", GROUP, "--manual", "--limit", "1"]);
    let mut answer = consumer.json();
    (answer["op"], answer["reason"]) = ("nack".into(), format!("{MARKER}reason").into());
    consumer.send(&answer.to_string());
    consumer.finish().ok();
}

/// Calls `look` at each stage of a server's life. Gives the kinds of file that it has had.
fn live(server: &mut Server, has_key: bool, look: impl Fn(&Server)) -> BTreeSet<String> {
    let mut kinds = BTreeSet::new();
    let mut look = |server: &Server| {
        kinds.extend(files(&server.data()).keys().map(|path| kind(path).to_owned()));
        look(server);
    };
    let keys = if has_key { &["--key-file", "keys"][..] } else { &[] };
    server.restart();
    server.run(&["tenant", "create", &format!("{MARKER}tenant")]).ok();
    server.run(&["group", "create", GROUP, &format!("{TOPIC}/**")]).ok();
    write(server, "first", 3000);
    consume(server);
    server.kill();
    look(server);

    server.restart();
    // Lone appends, so that their segment is packed.
    (0..45).for_each(|_| _ = server.run(&["append", &format!("{TOPIC}/lone"), MARKER]).ok());
    server.restart();
    write(server, "second", 10);
    server.stop();
    look(server);

    let (path, mut bytes) = files(&server.data().join("shard-0000")).pop_first().unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 9000].iter_mut().step_by(50).for_each(|byte| *byte ^= 1);
    fs::write(path, bytes).unwrap();
    verify(server, &[keys, &["--repair", "--yes"]].concat()).ok();
    look(server);

    if has_key {
        new_key(server);
    }
    add_store(server);
    server.restart();
    write(server, "third", 3000);
    consume(server);
    server.run(&["flush"]).ok();
    let records = read(server);
    server.kill();
    look(server);

    fs::remove_dir_all(server.data()).unwrap();
    server.set_variable("STRANDLOG_RESTORE", "true");
    server.restart();
    assert!(read(server) == records && records.len() > 5900);
    server.stop();
    look(server);
    verify(server, keys).ok();
    kinds
}

#[test]
fn no_file_and_no_object_shows_anything_of_a_user() {
    let mut server = prepare(&[]);
    new_key(&mut server);
    let kinds = live(&mut server, true, |server| {
        assert_eq!(telling(server), Vec::<PathBuf>::new());
        // Compression could hide a marker, too.
        for (path, bytes) in files(&server.scratch().join("store")) {
            let is_claim = path.parent().unwrap().ends_with("chain") && bytes.len() < 128;
            let is_coded = Header::decode_any(&bytes).is_ok_and(|it| !it.scheme.is_plain());
            assert!(is_claim || is_coded || path.to_str().unwrap().contains('#'), "{path:?}");
        }
    });
    for wanted in ["catalog", "copy", "checkpoint", "log", "map", "table", "packed", "damaged"] {
        assert!(kinds.contains(wanted), "it has never had a {wanted}");
    }
    assert!(kinds.iter().any(|kind| kind.starts_with("cold-")), "it has cached no chunk");
}

/// Or the test above could pass because it looks for the wrong thing.
#[test]
fn without_a_key_every_kind_of_file_does() {
    let shown = std::cell::RefCell::new(BTreeSet::new());
    live(&mut prepare(&[]), false, |server| {
        shown.borrow_mut().extend(telling(server).iter().map(|path| kind(path).to_owned()));
    });
    for wanted in ["catalog", "copy", "checkpoint", "log", "table", "packed", "damaged"] {
        assert!(shown.borrow().contains(wanted), "no {wanted} shows the marker");
    }
}

#[test]
fn the_store_still_compresses_the_log() {
    let mut server = prepare(&[]);
    new_key(&mut server);
    add_store(&mut server);
    server.restart();
    write(&server, "only", 8000);
    server.run(&["flush"]).ok();
    let logged = || ["segment", "tail"].map(|it| server.figure(&format!("{it}_bytes_uploaded")));
    wait_until("all is uploaded", || logged().iter().sum::<u64>() > 3_500_000);
    let (put, logged) = (server.figure("store_bytes_put"), logged().iter().sum::<u64>());
    assert!(put < logged / 4, "{put} bytes are put for {logged}");
}
