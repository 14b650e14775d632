//! Appends, reads and events, while shards move.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::exchange::{Request, Stream};
use super::{Port, drain, lines, token};
use crate::fleet::{Cut, Fleet};
use crate::harness::wait_until;

/// Enough that each shard has some.
const KEYS: usize = 40;

/// Takes events as a browser does, and checks that each key's versions follow each other.
#[derive(Default)]
struct Follower {
    versions: BTreeMap<String, u64>,
    last_id: String,
}

impl Follower {
    fn open(&self, port: &Port) -> Stream {
        let request = port.get("/v1/keys/t/**").header("Accept", "text/event-stream");
        request.header("Last-Event-ID", &self.last_id).open()
    }

    #[track_caller]
    fn take(&mut self, stream: &mut Stream, mut records: usize) {
        loop {
            let line = stream.line();
            match line.split_once(": ") {
                Some(("id", id)) => self.last_id = id.to_owned(),
                Some(("data", data)) => {
                    let record: Value = data.parse().unwrap();
                    let version = self.versions.entry(record["key"].to_string()).or_default();
                    (*version, records) = (*version + 1, records - 1);
                    assert_eq!(record["version"], *version, "{record}");
                }
                None if records == 0 => return,
                _ => {}
            }
        }
    }
}

#[test]
#[ignore = "needs etcd"]
fn requests_and_events_carry_on_across_a_drain_and_the_loss_of_the_catalogs_node() {
    let mut fleet = Fleet::plan().http().flags(&["--auth"]).start();
    let (ports, drained) = (Port::all(&fleet), fleet.owner(0));
    let ((_, unused), (id, revoked)) =
        (token(&fleet, &[]), token(&fleet, &["--allow", "read:t/1"]));
    let (port, mut follower) = (&ports[drained], Follower::default());
    let mut events = follower.open(port);
    let append =
        || assert_eq!(port.post("/v1/records").body(lines(KEYS)).send().ok()["records"], KEYS);
    append();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..10).for_each(|_| append()));
        drain(&fleet, drained);
    });
    follower.take(&mut events, 11 * KEYS);

    // Other nodes see the caller's own token.
    let read = |target| Request::new(port, "GET", target).token(&revoked).send();
    assert_eq!(read("/v1/keys/t/1").lines().len(), 11);
    assert_eq!(read("/v1/keys/t/2").status, 403);
    fleet.nodes[drained].run(&["token", "revoke", &id]).ok();
    wait_until("the token is refused", || read("/v1/server").status == 401);

    let killed = fleet.owner(0);
    fleet.nodes[killed].wipe();
    let first = Request::new(port, "POST", "/v1/records").token(&unused).body(lines(KEYS)).begin();
    append();
    assert_eq!(first.answer().rest().ok()["records"], KEYS);
    follower.take(&mut events, 2 * KEYS);
    assert_eq!(port.get("/v1/keys/t/**").send().lines().len(), 13 * KEYS);

    // A node without a lease sends its followers elsewhere, where they go on.
    let last = &ports[3 - drained - killed];
    fleet.nodes[drained].etcd().cut(Cut::Refuse);
    for ended in [events.rest(), follower.open(port).rest()] {
        assert!(
            ended.status == 200 && ended.text().ends_with("retry: 1000\n\n"),
            "{}",
            ended.text()
        );
    }
    let refused = port.post("/v1/keys/t/0").send();
    refused.fails(503, "etcd");
    assert_eq!(refused.header("retry-after"), Some("1"));
    assert_eq!(last.post("/v1/keys/t/0").send().ok()["version"], 14);
    follower.take(&mut follower.open(last), 1);
}

#[test]
#[ignore = "needs etcd"]
fn a_topic_below_store_has_to_accept_loss_and_says_what_the_store_lacks() {
    // A renewal that is late would have the tails uploaded.
    let flags = ["--lease", "30s", "--upload-after", "1h"];
    let fleet = Fleet::plan().nodes(2).http().flags(&flags).start();
    let ports = Port::all(&fleet);
    let create =
        |settings: Value| ports[0].request("PUT", "/v1/topics/t").body(settings.to_string()).send();
    create(json!({"durability": "disk"})).fails(400, "accept-loss");
    create(json!({"durability": "disk", "accept_loss": true})).ok();
    ports[1].post("/v1/records").body(lines(KEYS)).send().ok();
    let show = || ports[1].get("/v1/topics/t").send().ok();
    assert_eq!(
        (&show()["accept_loss"], &show()["records_not_in_store"]),
        (&json!(true), &json!(KEYS))
    );
    fleet.nodes[0].run(&["flush"]).ok();
    assert_eq!(show()["records_not_in_store"], 0);
}
