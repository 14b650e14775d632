//! `topic`.

use crate::fill;
use crate::harness::Server;

#[test]
fn settings_are_kept_and_changed() {
    let server = Server::start();
    server.run(&["topic", "create", "t", "--order", "total", "--dedupe-window", "90m"]).ok();
    server.run(&["topic", "set", "t", "--durability", "buffered"]).ok();
    fill(&server, ["t/a", "t/b", "u/a"]);
    let topic = &server.json(&["topic", "show", "t"])[0];
    assert_eq!(
        [&topic["order"], &topic["durability"], &topic["dedupe_window"]],
        ["total", "buffered", "1h30m"]
    );
    assert_eq!(topic["records"], 2);
    assert_eq!(server.json(&["read", "t/b"])[0]["seq"], 1);

    let listed = server.json(&["topic", "list"]);
    assert_eq!(listed.iter().map(|topic| &topic["name"]).collect::<Vec<_>>(), ["t", "u"]);
    server.run(&["topic", "set", "t", "--order", "key"]).fails(2, "order");
    server.run(&["topic", "set", "t"]).fails(2, "name a setting");
    server.run(&["topic", "show", "none"]).fails(1, "none");
}

#[test]
fn deleting_needs_a_yes() {
    let server = Server::start();
    fill(&server, ["t/a"]);
    server.run(&["topic", "delete", "t"]).fails(2, "--yes");
    assert_eq!(server.json(&["read", "t/a"]).len(), 1);
    server.run(&["topic", "delete", "t", "--yes"]).ok();
    assert_eq!(server.run(&["read", "t/a"]).ok(), "");
}
