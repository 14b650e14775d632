//! A rate slows its tenant, a limit refuses by name, and neither touches another tenant.

use std::time::{Duration, Instant};

use strandlog_model::batch::Outcome;
use strandlog_wire::message::{Append, Want};

use crate::Holder;
use crate::harness::{Server, run, wait_until};
use crate::peer::{Answer, Peer, batch};

fn start(quotas: &[&str]) -> (Server, Holder) {
    let server = Server::start_with(&["--auth"]);
    let acme = Holder::of_new(&server, "acme", quotas);
    (server, acme)
}

fn stored(server: &Server) -> u64 {
    server.json(&["tenant", "usage", "acme"])[0]["bytes_stored"].as_u64().unwrap()
}

#[test]
fn stored_bytes_stop_at_the_quota_over_all_shards_and_go_on_after_a_delete() {
    let (mut server, acme) = start(&["--max-bytes", "2MB"]);
    acme.import(&server, "t", 5000).fails(1, "max-bytes of 2000000");
    assert!((1_400_000..=2_000_000).contains(&stored(&server)), "{}", stored(&server));
    Holder::of_new(&server, "zeta", &[]).import(&server, "t", 5000).ok();

    server.restart();
    let large = |args: &[&str]| server.pipe(&acme.args(args), &[0; 700_000]);
    large(&["append", "u/a"]).fails(1, "max-bytes");
    large(&["snapshot", "t/1", "--through", "1"]).fails(1, "max-bytes");
    assert!(!acme.json(&server, &["read", "t/1"]).is_empty());
    acme.run(&server, &["topic", "delete", "t", "--yes"]).ok();
    large(&["append", "u/a"]).ok();
    large(&["append", "u/b"]).ok();
    large(&["append", "u/c"]).fails(1, "max-bytes");
    acme.run(&server, &["delete", "u/a"]).ok();
    large(&["append", "u/c"]).ok();
    server.run(&["tenant", "set", "acme", "--max-bytes", "none"]).ok();
    large(&["append", "u/d"]).ok();
}

#[test]
fn a_resend_at_the_quota_gets_its_first_answer() {
    let server = Server::start_with(&["--auth", "--shards", "1"]);
    let acme = Holder::of_new(&server, "acme", &["--max-bytes", "1500"]);
    let mut peer = Peer::with_token(&server, Some(&acme.token));
    let (topic, records) = (peer.topic("t"), batch(b"t/a", &[0; 1000]));
    for _ in 0..2 {
        assert_eq!(
            peer.append((1, 1, 0), topic, &records),
            Answer::Appended(vec![Outcome::Stored(1.into())])
        );
    }
    peer.append((1, 2, 0), topic, &records).fails_with("max-bytes");
    peer.append((1, 3, 0), topic, &batch(b"t/a", b"small")).fails_with("earlier append");
}

#[test]
fn a_dead_letter_beyond_a_quota_blocks_its_key_and_loses_nothing() {
    let (server, acme) = start(&["--max-bytes", "1500"]);
    let create = "group create g t/** --max-attempts 1 --on-exhausted dead-letter:dead";
    acme.run(&server, &Vec::from_iter(create.split(' '))).ok();
    acme.import(&server, "t", 1).ok();
    let _consumer = acme.spawn(&server, &["consume", "g", "--exec", "false"]);
    let why = || acme.json(&server, &["group", "why", "g", "t/0"]).remove(0);
    wait_until("it is blocked", || why()["state"] == "blocked");
    assert!(why()["reason"].as_str().unwrap().contains("max-bytes"));
}

#[test]
fn topics_groups_and_connections_are_limited_by_name() {
    let (server, acme) = start(&["--max-topics=1", "--max-groups=1", "--max-connections=1"]);
    // The server may hear of a client's end after the next has come.
    let run = |args: &[&str]| loop {
        let ended = acme.run(&server, args);
        if !ended.stderr.contains("max-connections") {
            return ended;
        }
    };
    run(&["append", "t/a", "v"]).ok();
    run(&["append", "u/a", "v"]).fails(1, "max-topics is 1");
    run(&["group", "create", "g", "t/**"]).ok();
    run(&["group", "create", "g", "t/**"]).ok();
    run(&["group", "create", "h", "t/**"]).fails(1, "max-groups is 1");
    let connections = || server.json(&["tenant", "usage", "acme"])[0]["connections"].clone();
    wait_until("its clients have gone", || connections() == 0);
    let peer = Peer::with_token(&server, Some(&acme.token));
    acme.run(&server, &["topic", "list"]).fails(1, "max-connections is 1");
    drop(peer);
    run(&["topic", "list"]).ok();
    server.run(&["tenant", "set", "default", "--max-connections", "0"]).ok();
    server.run(&["tenant", "set", "acme", "--append-rate", "0"]).fails(2, "rate of 0");
}

/// A busy machine only makes these take longer.
#[test]
#[cfg_attr(not(feature = "standard"), ignore = "this build has no rates")]
fn rates_slow_appends_reads_and_consumers_and_lose_nothing() {
    let (server, acme) = start(&["--append-rate", "1MB/s", "--read-rate", "1MB"]);
    acme.run(&server, &["group", "create", "g", "t/**", "--ack-wait", "20s"]).ok();
    let slowly = |work: &dyn Fn()| {
        let start = Instant::now();
        work();
        assert!(start.elapsed() > Duration::from_secs(2), "{:?}", start.elapsed());
    };
    slowly(&|| _ = acme.import(&server, "t", 3000).ok());
    assert!(server.figure("batches_slowed") > 0);
    slowly(&|| assert_eq!(acme.json(&server, &["read", "t/**"]).len(), 3000));
    slowly(&|| {
        let records = acme.json(&server, &["consume", "g", "--limit", "3000"]);
        assert!(records.len() == 3000 && records.iter().all(|record| record["attempt"] == 1));
    });
}

#[test]
#[cfg_attr(not(feature = "standard"), ignore = "this build has no rates")]
fn a_tenant_that_waits_for_its_rate_holds_up_no_other_and_goes_on_once_it_is_raised() {
    let server = Server::start_with(&["--auth", "--shards", "1", "--memory", "16MiB"]);
    let (acme, zeta) = (
        Holder::of_new(&server, "acme", &["--append-rate", "1"]),
        Holder::of_new(&server, "zeta", &[]),
    );
    let large = |holder: &Holder| server.pipe(&holder.args(&["append", "t/a"]), &vec![0; 8 << 20]);
    // The first takes months to pay for, and a new connection owes that too.
    large(&acme).ok();
    std::thread::scope(|scope| {
        let commands = [(); 3].map(|()| server.command(&acme.args(&["append", "t/a"])));
        let waiting = commands.map(|command| scope.spawn(|| run(command, &vec![0; 8 << 20])));
        let mut small = acme.spawn(&server, &["append", "t/b", "v"]);
        wait_until("a batch waits", || server.figure("batches_slowed") > 0);
        (0..3).for_each(|_| _ = large(&zeta).ok());
        assert_eq!(acme.json(&server, &["keys", "t/**"]).len(), 1);
        assert!(!waiting.iter().any(|it| it.is_finished()));
        server.run(&["tenant", "set", "acme", "--append-rate", "none"]).ok();
        small.wait().ok();
        waiting.into_iter().for_each(|it| _ = it.join().unwrap().ok());
    });
}

#[test]
#[cfg_attr(not(feature = "standard"), ignore = "this build has no rates")]
fn a_rate_that_is_set_during_a_flood_leaves_the_credit_to_others() {
    let server = Server::start_with(&["--auth", "--shards", "1", "--memory", "16MiB"]);
    let (acme, zeta) = (Holder::of_new(&server, "acme", &[]), Holder::of_new(&server, "zeta", &[]));
    let mut peer = Peer::with_token(&server, Some(&acme.token));
    let (topic, records) = (peer.topic("t"), batch(b"t/a", &vec![0; 3 << 20]));
    peer.ask_for(7 << 20);
    assert!(matches!(peer.answer(), Answer::Grant(_)));
    server.run(&["tenant", "set", "acme", "--append-rate", "1"]).ok();
    peer.append((1, 1, 0), topic, &batch(b"t/a", &[0; 1000]));
    peer.send(
        2,
        &Append { producer: [1; 16], number: 2, topic, records: &records, ..Append::default() },
    );
    peer.send(
        3,
        &Append { producer: [1; 16], number: 3, topic, records: &records, ..Append::default() },
    );
    peer.send(4, &Want { need: 0, spare: 1 << 20 });
    server.pipe(&zeta.args(&["append", "t/a"]), &vec![0; 8 << 20]).ok();
    peer.answer().fails_with("others needed");
}

#[test]
#[cfg_attr(not(feature = "standard"), ignore = "this build has no rates")]
fn a_consumer_gets_small_parcels_at_a_low_rate() {
    let server = Server::start_with(&["--auth", "--shards", "1"]);
    let acme = Holder::of_new(&server, "acme", &["--read-rate", "1"]);
    acme.run(&server, &["group", "create", "g", "t/**"]).ok();
    acme.import(&server, "t", 1000).ok();
    let got = acme.json(&server, &["consume", "g", "--idle-exit", "2s"]).len();
    assert!((1..20).contains(&got), "{got}");
}

#[test]
fn stored_bytes_follow_the_records_that_are_left_whatever_their_sizes() {
    for (deleted, kept) in [("t/small", 20 * 30_000), ("t/large", 2000)] {
        let (mut server, acme) = start(&[]);
        acme.run(&server, &["topic", "create", "t", "--order", "total"]).ok();
        let line =
            |key: &str, len| format!("{{\"key\":\"{key}\",\"value\":\"{}\"}}\n", "v".repeat(len));
        let lines = (line("t/large", 30_000) + &line("t/small", 1).repeat(100)).repeat(20);
        server.pipe(&acme.args(&["import", "-"]), lines.as_bytes()).ok();
        acme.run(&server, &["delete", deleted]).ok();
        for _ in 0..2 {
            // Each record also has its key, and a few bytes of lengths.
            wait_until("they are measured", || (kept..kept + 25_000).contains(&stored(&server)));
            server.restart();
        }
    }
}
