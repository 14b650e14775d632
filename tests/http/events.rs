//! Following by server-sent events.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use crate::peer::{Stream, Web};
use crate::records::numbered;

/// Takes events as a browser does.
struct Follower {
    stream: Stream,
    last_id: String,
}

impl Follower {
    fn new(web: &Web, target: &str, last_id: &str) -> Self {
        let request = web.get(target).header("Accept", "text/event-stream");
        let stream = request.header("Last-Event-ID", last_id).open();
        assert_eq!(stream.head.header("content-type"), Some("text/event-stream"));
        Self { stream, last_id: last_id.to_owned() }
    }

    /// The fields up to the next empty line.
    fn block(&mut self) -> HashMap<String, String> {
        let lines = std::iter::repeat_with(|| self.stream.line()).take_while(|it| !it.is_empty());
        let mut fields = HashMap::new();
        for line in lines {
            assert!(!line.contains('\r'));
            let (name, value) = line.split_once(": ").unwrap();
            assert_eq!(fields.insert(name.to_owned(), value.to_owned()), None);
        }
        fields.get("id").into_iter().for_each(|id| self.last_id.clone_from(id));
        fields
    }

    /// The name and the data of the next event.
    fn event(&mut self) -> (String, Value) {
        let mut fields =
            std::iter::repeat_with(|| self.block()).find(|it| it.contains_key("data")).unwrap();
        (fields.remove("event").unwrap_or_default(), fields["data"].parse().unwrap())
    }
}

#[test]
fn a_follower_that_is_cut_off_anywhere_gets_each_record_once_also_across_restarts() {
    let (mut web, mut random) = (Web::start(&[]), fastrand::Rng::with_seed(7));
    let (mut last_id, mut owed, mut versions) = (String::new(), 0, BTreeMap::new());
    for round in 0..12 {
        let mut follower = Follower::new(&web, "/v1/keys/t/**", &last_id);
        web.post("/v1/records").body(numbered("t", 21)).send().ok();
        owed += 21;
        let taken = if round == 11 { owed } else { random.usize(..=owed) };
        for _ in 0..taken {
            let (name, record) = follower.event();
            let version = versions.entry(record["key"].to_string()).or_insert(0);
            *version += 1;
            assert_eq!((name.as_str(), &record["version"]), ("", &json!(version)));
        }
        (last_id, owed) = (follower.last_id, owed - taken);
        match round {
            3 => web.restart(),
            7 => (web.kill(), web.restart()).1,
            _ => {}
        }
    }
    assert_eq!(versions.into_values().collect::<Vec<_>>(), [36; 7]);
}

#[test]
fn a_follower_from_now_or_from_the_newest_misses_nothing_while_it_is_away() {
    let web = Web::start(&[]);
    let append = |value| web.post("/v1/keys/t/a").body(value).send().ok();
    for (target, history) in
        [("/v1/keys/t/**?since=now", None), ("/v1/keys/t/**?last", Some("old"))]
    {
        append("old");
        let mut first = Follower::new(&web, target, "");
        match history {
            Some(value) => assert_eq!(first.event().1["value"], value),
            None => assert!(first.block().contains_key("id")),
        }
        drop(first.stream);
        let away = ["away", "still away"];
        away.into_iter().for_each(|value| _ = append(value));
        let mut second = Follower::new(&web, target, &first.last_id);
        for value in away {
            assert_eq!(second.event().1["value"], value, "{target}");
        }
    }
}

#[test]
fn no_record_can_forge_an_event() {
    let web = Web::start(&[]);
    let forged = "x\n\nid: 1\revent: caught_up\r\ndata: {}\n\n";
    let line = json!({"key": "t/id: 1", "headers": {forged: forged}, "value": forged});
    web.post("/v1/records").body(line.to_string()).send().ok();
    let mut follower = Follower::new(&web, "/v1/keys/t/**?mark-caught-up", "");
    assert_eq!(follower.event(), (String::new(), web.json(&["read", "t/**"]).remove(0)));
    assert_eq!(follower.event(), ("caught_up".to_owned(), json!({"caught_up": true})));

    web.run(&["topic", "delete", "t", "--yes"]).ok();
    let (name, problem) = follower.event();
    assert_eq!((name.as_str(), &problem["status"]), ("problem", &json!(404)));
    let events = |target| web.get(target).header("Accept", "text/html, text/event-stream;q=0.9");
    events("/v1/keys/t/**?raw").send().fails(400, "only one");
    events("/v1/keys/t/**").header("Last-Event-ID", "7").send().fails(400, "Last-Event-ID: ");
}

#[test]
fn a_quiet_follower_is_kept_alive_and_a_stop_has_it_come_back() {
    let mut web = Web::start(&[]);
    let mut follower = Follower::new(&web, "/v1/keys/t/**", "");
    assert!(follower.block().contains_key("") && follower.block().contains_key(""));
    web.stop();
    let rest = follower.stream.rest();
    assert!(rest.is_whole && rest.text().ends_with(": the server is stopping\nretry: 1000\n\n"));
}

#[test]
fn a_server_that_is_starting_has_a_follower_come_back_and_refuses_the_rest() {
    // It takes the connection to its store and never answers, so the start never ends.
    let store = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", store.local_addr().unwrap());
    let mut web = Web::prepare(&["--store", "s3://bucket"]);
    let dummies =
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"].map(|it| (it, "dummy"));
    for (name, value) in dummies.into_iter().chain([("AWS_ENDPOINT_URL", endpoint.as_str())]) {
        web.set_variable(name, value);
    }
    web.launch();
    assert_eq!(Follower::new(&web, "/v1/keys/t/**", "").block()["retry"], "1000");
    web.post("/v1/keys/t/a").send().fails(503, "starting");
}
