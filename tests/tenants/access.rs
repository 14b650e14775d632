//! Every kind of request, with no token, with another tenant's, and with one that is too narrow.
//!
//! The kinds are taken from the protocol's own parsers, so a new one fails until it has a case here.

use std::collections::BTreeSet;
use std::io::Write;

use serde_json::{Value, json};
use strandlog_model::cluster::LOBBY;
use strandlog_model::{ErrorKind, ShardId, TenantId, Token};
use strandlog_wire::call::{self, Request};
use strandlog_wire::message::{
    Ack, AckWithReply, Acks, Append, AppendAndWait, Cancel, Credit, Relayed, Settle, Snapshot,
    Upload, Want,
};
use strandlog_wire::{Inbox, Kind, Message, Preamble, encode};

use crate::Holder;
use crate::harness::Server;
use crate::peer::{Answer, Peer, batch};

/// What the owner has. None of it may show in an answer to anybody else, unless they sent it.
const SECRETS: [&str; 5] = ["owner", "vault", "keeper", "hidden-key", "gold"];
const KEY: &str = "vault/hidden-key";

/// How a request ends for somebody who has no right to what it names.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Denied,
    /// It is dealt with in their own tenant or scope, where there is nothing of the owner's.
    Elsewhere,
}
use Fate::{Denied, Elsewhere};

struct Case {
    /// A call's `op`, or else a kind of frame.
    name: String,
    frame: Vec<u8>,
    /// For a whole token of another tenant, and for one of the owner's that is too narrow.
    fates: [Fate; 2],
}

struct Scene {
    server: Server,
    owner: Holder,
    topic: u32,
    group: u32,
}

impl Scene {
    fn new() -> Self {
        let server = Server::start_with(&["--auth", "--shards", "1"]);
        let owner = Holder::of_new(&server, "owner", &[]);
        owner.run(&server, &["append", KEY, "gold"]).ok();
        owner.run(&server, &["group", "create", "keeper", "vault/**"]).ok();
        let mut peer = Peer::with_token(&server, Some(&owner.token));
        let group: Value = peer.call(&Request::GetGroup { name: "keeper".into() });
        Self {
            topic: peer.topic("vault"),
            group: group["id"].as_u64().unwrap() as u32,
            server,
            owner,
        }
    }

    /// All that the owner can see, but for its usage.
    fn state(&self) -> Vec<Value> {
        let commands = ["read vault/**", "topic list", "group list", "tenant list", "token list"];
        let each = commands.map(|it| self.owner.json(&self.server, &Vec::from_iter(it.split(' '))));
        let why = self.owner.json(&self.server, &["group", "why", "keeper", KEY]).remove(0);
        let mut state =
            [each.concat(), vec![why["version"].clone(), why["attempts"].clone()]].concat();
        state
            .iter_mut()
            .filter_map(Value::as_object_mut)
            .for_each(|it| _ = it.remove("oldest_age_seconds"));
        state
    }

    fn calls(&self) -> Vec<Case> {
        let wait = json!({"topic": self.topic, "epoch": 1, "end": 1, "groups": [self.group], "records": [strandlog_model::wait::Awaited::At(0.into())]});
        let table = json!({"pattern": "vault/**", "sink": "iceberg", "options": {}});
        let own = [Elsewhere, Denied];
        let cases = [
            (json!({"op": "ping"}), [Elsewhere; 2]),
            (json!({"op": "nodes"}), [Elsewhere; 2]),
            (json!({"op": "stats"}), own),
            (json!({"op": "cluster_status"}), own),
            (json!({"op": "drain_node", "node": "a:1", "drain": true}), [Denied; 2]),
            (json!({"op": "peer", "service": "server.wish", "question": {}}), [Denied; 2]),
            (json!({"op": "flush"}), own),
            (json!({"op": "get_topic", "name": "vault"}), own),
            (json!({"op": "list_topics", "after": ""}), [Elsewhere; 2]),
            (json!({"op": "topic_usage", "name": "vault"}), own),
            (json!({"op": "extent", "topic": "vault", "epoch": null}), own),
            (json!({"op": "epoch"}), [Elsewhere; 2]),
            (json!({"op": "key_start", "key": KEY}), own),
            (json!({"op": "delete_key", "key": KEY}), own),
            (json!({"op": "get_group", "name": "keeper"}), own),
            (json!({"op": "list_groups", "after": ""}), [Elsewhere; 2]),
            (json!({"op": "group_status", "name": "keeper"}), own),
            (json!({"op": "stuck_keys", "name": "keeper", "from": 0, "older_than": null}), own),
            (json!({"op": "why_key", "name": "keeper", "key": KEY}), own),
            (json!({"op": "retry_keys", "name": "keeper", "pattern": "vault/**"}), own),
            (json!({"op": "skip_record", "name": "keeper", "key": KEY, "version": null}), own),
            (json!({"op": "reset_group", "name": "keeper", "pattern": null, "from": "now"}), own),
            (json!({"op": "set_group", "name": "keeper", "settings": {"exclusive": true}}), own),
            (json!({"op": "delete_group", "name": "keeper"}), own),
            (
                json!({"op": "read", "selection": {"pattern": "vault/**"}, "resume": null, "credit": 9999}),
                own,
            ),
            (json!({"op": "keys", "pattern": "vault/**", "after": "", "credit": 9999}), own),
            (json!({"op": "count_keys", "pattern": "vault/**"}), own),
            (json!({"op": "list_gaps", "topic": "vault", "from": 0}), own),
            (json!({"op": "join", "group": self.group, "epoch": null}), own),
            (json!({"op": "wait", "wait": wait}), own),
            (json!({"op": "set_topic", "name": "vault", "settings": {"keep_last": 1}}), own),
            (json!({"op": "delete_topic", "name": "vault"}), own),
            (json!({"op": "create_tenant", "name": "owner", "quotas": {}}), [Denied; 2]),
            (json!({"op": "set_tenant", "name": "owner", "quotas": {"max_bytes": 1}}), [Denied; 2]),
            (json!({"op": "delete_tenant", "name": "owner"}), [Denied; 2]),
            (json!({"op": "get_tenant", "name": "owner"}), [Denied; 2]),
            (json!({"op": "list_tenants", "after": ""}), own),
            (json!({"op": "tenant_usage", "name": "owner"}), [Denied; 2]),
            (json!({"op": "list_usage", "after": ""}), own),
            (json!({"op": "create_token", "tenant": "owner", "role": "tenant"}), [Denied; 2]),
            (json!({"op": "create_token", "tenant": "default", "role": "admin"}), [Denied; 2]),
            (json!({"op": "list_tokens", "tenant": "owner", "after": null}), [Denied; 2]),
            (json!({"op": "list_tokens", "tenant": null, "after": null}), own),
            (json!({"op": "revoke_token", "id": self.owner.id}), own),
            (json!({"op": "add_schema", "name": "deeds", "format": "json", "message": null}), own),
            (json!({"op": "get_schema", "name": "deeds", "version": null}), [Elsewhere; 2]),
            (json!({"op": "get_schema_by_id", "id": self.group + 1}), [Elsewhere; 2]),
            (json!({"op": "list_schemas", "after": ""}), [Elsewhere; 2]),
            (json!({"op": "delete_schema", "name": "deeds"}), own),
            (json!({"op": "add_extension", "name": "guard"}), own),
            (json!({"op": "list_extensions", "after": ""}), [Elsewhere; 2]),
            (json!({"op": "remove_extension", "name": "guard"}), own),
            (
                json!({"op": "create_table", "name": "copy", "tenant": "owner", "settings": table}),
                [Denied; 2],
            ),
            (json!({"op": "get_table", "name": "copy"}), [Denied; 2]),
            (json!({"op": "list_tables", "after": ""}), [Denied; 2]),
            (json!({"op": "sync_table", "name": "copy"}), [Denied; 2]),
            (json!({"op": "delete_table", "name": "copy"}), [Denied; 2]),
            // Last, since another tenant then has these names too.
            (json!({"op": "use_topic", "name": "vault"}), own),
            (json!({"op": "create_topic", "name": "vault", "settings": {}}), own),
            (
                json!({"op": "create_group", "name": "keeper", "pattern": "vault/*", "settings": {}}),
                own,
            ),
        ];
        let case = |(request, fates): (Value, _)| {
            let mut frame = Vec::new();
            call::put_call(&mut frame, 1, &serde_json::from_value(request.clone()).unwrap());
            Case { name: request["op"].as_str().unwrap().to_owned(), frame, fates }
        };
        cases.map(case).into()
    }

    fn frames(&self) -> Vec<Case> {
        fn case<M: Message>(message: M, fates: [Fate; 2]) -> Case {
            let mut frame = Vec::new();
            encode(&mut frame, 1, &message);
            Case { name: format!("{:?}", M::KIND), frame, fates }
        }
        let (records, topic) = (&batch(KEY.as_bytes(), b"lead"), self.topic);
        let append = |producer| Append {
            producer: [producer; 16],
            number: 1,
            topic,
            records,
            ..Append::default()
        };
        let ack = Ack { delivery: 1, records: 1 };
        vec![
            case(append(1), [Elsewhere, Denied]),
            case(
                AppendAndWait {
                    append: append(2),
                    wait: 2,
                    groups: b"keeper/",
                    commit_group: false,
                },
                [Elsewhere, Denied],
            ),
            case(
                Relayed {
                    batch: AppendAndWait { append: append(3), ..AppendAndWait::default() },
                    ..Relayed::default()
                },
                [Elsewhere, Denied],
            ),
            case(Snapshot { through: 1, record: records }, [Elsewhere, Denied]),
            case(
                Upload { json: br#"{"op":"add_extension","name":"guard"}"#, file: b"?" },
                [Elsewhere, Denied],
            ),
            // These name streams, which only their own connection can have opened.
            case(Settle { consumer: 1, acks: vec![ack], ..Settle::default() }, [Elsewhere; 2]),
            case(
                Acks { consumer: 1, acks: vec![AckWithReply { ack, reply: None }] },
                [Elsewhere; 2],
            ),
            case(Credit { bytes: 9999 }, [Elsewhere; 2]),
            case(Cancel {}, [Elsewhere; 2]),
            case(Want { need: 1, spare: 0 }, [Elsewhere; 2]),
        ]
    }

    fn cases(&self) -> Vec<Case> {
        self.frames().into_iter().chain(self.calls()).collect()
    }

    /// Sends `case` as the holder of `token`, and gives its fate and all that came back.
    fn attempt(&self, token: &str, case: &Case) -> (Fate, String) {
        let mut peer = Peer::with_token(&self.server, Some(token));
        peer.socket.write_all(&case.frame).unwrap();
        let answer = match &*case.name {
            "Credit" | "Cancel" => peer.ask(&Request::Ping {}),
            _ => peer.answer(),
        };
        let is_denied = match &answer {
            Answer::Failed(error) => error.kind() == ErrorKind::Denied,
            other => format!("{other:?}").contains("kind: Denied"),
        };
        let mut heard = String::from_utf8_lossy(&peer.heard).into_owned();
        // A read's records follow its first frame.
        if case.name == "read" && !is_denied {
            peer.ask(&Request::Ping {});
            heard = String::from_utf8_lossy(&peer.heard).into_owned();
        }
        (if is_denied { Denied } else { Elsewhere }, heard)
    }

    #[track_caller]
    fn walk(&self, token: &str, fate: impl Fn(&Case) -> Fate) {
        let before = self.state();
        for case in self.cases() {
            let (found, heard) = self.attempt(token, &case);
            assert_eq!(found, fate(&case), "{}: {heard}", case.name);
            let sent = String::from_utf8_lossy(&case.frame);
            let leak = SECRETS.iter().find(|it| heard.contains(**it) && !sent.contains(**it));
            assert_eq!(leak, None, "{}: {heard}", case.name);
        }
        assert_eq!(self.state(), before);
    }
}

#[test]
fn every_kind_of_request_has_a_case() {
    let refusal = call::parse_request(br#"{"op":"?"}"#).unwrap_err();
    let ops = refusal.message().split('`').skip(3).step_by(2).map(str::to_owned);
    let kinds = (1..Kind::Reply as u128).filter_map(|number| {
        let mut inbox = Inbox::new();
        inbox.space(16)[..16].copy_from_slice(&(number << 32).to_le_bytes());
        inbox.filled(16);
        Some(format!("{:?}", inbox.announced().ok()??.0))
    });
    let mut covered: BTreeSet<_> = Scene::new().cases().into_iter().map(|case| case.name).collect();
    covered.extend(["Call", "hello", "peer_hello"].map(str::to_owned));
    assert_eq!(ops.chain(kinds).collect::<BTreeSet<_>>(), covered);
}

#[test]
fn without_a_token_nothing_is_answered() {
    let scene = Scene::new();
    let before = scene.state();
    let mut hello = Vec::new();
    call::put_call(&mut hello, 9, &Request::Hello { client: "test".into(), token: None });
    let (mut peer_hello, secret) = (Vec::new(), Token::new(&scene.owner.token));
    call::put_call(&mut peer_hello, 9, &Request::PeerHello { secret, tenant: Some(TenantId(1)) });
    let firsts = [
        (&hello[..], "needs a token"),
        (&peer_hello[..], "no cluster that has this secret"),
        (&[][..], "must be the call hello"),
    ];
    for case in scene.cases() {
        for (shard, (first, cause)) in
            [ShardId(0), LOBBY].into_iter().flat_map(|it| [it; 3].into_iter().zip(firsts))
        {
            let mut peer = Peer::with_preamble(&scene.server, Preamble::new(shard));
            peer.socket.write_all(&[first, &case.frame].concat()).unwrap();
            peer.answer().fails_with(cause);
            assert_eq!(peer.answer(), Answer::Closed, "{}", case.name);
        }
    }
    assert_eq!(scene.state(), before);
}

#[test]
fn another_tenant_changes_nothing_and_learns_nothing() {
    let scene = Scene::new();
    scene.walk(&Holder::of_new(&scene.server, "other", &[]).token, |case| case.fates[0]);
}

#[test]
fn an_error_does_not_say_whether_another_tenant_has_the_name() {
    let scene = Scene::new();
    let other = Holder::of_new(&scene.server, "other", &[]);
    let harmless = |case: &&Case| !case.name.starts_with("create") && case.name != "use_topic";
    let cases = scene.cases();
    let errors = || -> Vec<_> {
        let heard = cases.iter().filter(harmless).map(|case| scene.attempt(&other.token, case).1);
        heard
            .filter_map(|heard| {
                Some(heard[heard.find("{\"kind\"")?..].split('}').next()?.to_owned())
            })
            .collect()
    };
    let while_it_exists = errors();
    scene.server.run(&["tenant", "delete", "owner", "--yes"]).ok();
    assert!(while_it_exists.len() > 20);
    assert_eq!(errors(), while_it_exists);
}

#[test]
fn a_token_for_another_topic_changes_nothing_and_learns_nothing() {
    let scene = Scene::new();
    let flags = ["append", "read", "consume", "delete"].map(|it| format!("--allow={it}:lobby/**"));
    let narrow = Holder::with(&scene.server, "owner", &flags.each_ref().map(|it| &**it));
    scene.walk(&narrow.token, |case| case.fates[1]);
}

#[test]
fn a_token_for_other_keys_of_the_topic_may_only_know_of_the_topic() {
    let scene = Scene::new();
    let flags =
        ["append", "read", "consume", "delete"].map(|it| format!("--allow={it}:vault/open/**"));
    let narrow = Holder::with(&scene.server, "owner", &flags.each_ref().map(|it| &**it));
    let before = scene.state();
    for case in scene.cases() {
        let (fate, heard) = scene.attempt(&narrow.token, &case);
        let is_of_topic = ["get_topic", "use_topic", "list_gaps"].contains(&&*case.name);
        assert_eq!(
            fate,
            if is_of_topic { Elsewhere } else { case.fates[1] },
            "{}: {heard}",
            case.name
        );
        assert!(!heard.contains("gold"), "{}: {heard}", case.name);
    }
    assert_eq!(scene.state(), before);
}

#[test]
fn the_lobby_tells_of_the_nodes_and_does_nothing_else_for_a_tenant() {
    let scene = Scene::new();
    let narrow = Holder::with(&scene.server, "owner", &["--allow=read:vault/**"]);
    let before = scene.state();
    for (token, answered) in [(&scene.owner, "ping nodes cluster_status"), (&narrow, "ping nodes")]
    {
        let is_answered = |case: &Case| {
            let mut peer = Peer::at(&scene.server, LOBBY, Some(&token.token));
            peer.socket.write_all(&case.frame).unwrap();
            !matches!(peer.answer(), Answer::Failed(_))
        };
        let cases = scene.cases().into_iter().filter(is_answered);
        assert_eq!(cases.map(|case| case.name).collect::<Vec<_>>().join(" "), answered);
    }
    assert_eq!(scene.state(), before);
}

#[test]
fn a_monitor_sees_figures_and_nothing_else() {
    let scene = Scene::new();
    let monitor = Holder::with(&scene.server, "default", &["--monitor"]);
    let cases =
        scene.cases().into_iter().filter(|it| scene.attempt(&monitor.token, it).0 != Denied);
    let allowed = cases.map(|case| case.name).collect::<Vec<_>>().join(" ");
    assert_eq!(
        allowed,
        "Settle Acks Credit Cancel Want ping nodes stats cluster_status \
         get_tenant list_tenants tenant_usage list_usage"
    );
}
