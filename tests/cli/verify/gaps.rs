//! Records that damage has taken.

use serde_json::Value;
use strandlog_client::{Client, ErrorKind, Event, GapReason};

use super::*;

const DOOMED: usize = 400;

fn show(server: &Server) -> Value {
    server.json(&["group", "show", "g"]).remove(0)
}

/// Consumes `limit` records, and checks that each key came in order.
fn consume(server: &Server, limit: usize) -> (Finished, Vec<usize>) {
    let finished = server.run(&["--json", "consume", "g", "--limit", &limit.to_string()]);
    let numbers = numbers(&finished);
    (0..KEYS).for_each(|key| assert!(numbers.iter().filter(|&it| it % KEYS == key).is_sorted()));
    (finished, numbers)
}

#[test]
fn a_flipped_bit_is_reported_and_never_served_skipped_or_allowed_to_cut_off_the_rest() {
    let mut server = stopped();
    let (path, at) = rot(&server, DOOMED);
    let damaged = contents(&server.data());
    let checked = verify(&server, &["--json"]);
    checked.fails(1, "--repair");
    let finding = &lines(&checked)[0];
    let (bytes, loss) = (&finding["bytes"][0], &finding["losses"][0]);
    let bytes = bytes["from"].as_u64().unwrap() as usize..bytes["to"].as_u64().unwrap() as usize;
    assert_eq!(
        (&finding["file"], &finding["remedy"]),
        (&path.to_str().into(), &"leave_gap".into())
    );
    assert!(bytes.contains(&at) && loss["topic"] == "orders", "{finding}");
    assert!(
        loss["since"].is_string() && loss["since"].as_str() <= loss["until"].as_str(),
        "{loss}"
    );
    let text = String::from_utf8(verify(&server, &[]).stdout).unwrap();
    assert!(
        text.contains(&format!("from byte {}", bytes.start)) && text.contains("\"orders\""),
        "{text}"
    );
    verify(&server, &["--repair"]).fails(2, "--yes");
    assert!(contents(&server.data()) == damaged);

    server.restart();
    verify(&server, &[]).fails(1, "a server is running");
    let read = server.run(&["--json", "read", "orders/**"]);
    read.fails(1, "strandlog verify");
    let lost = absent(&numbers(&read));
    assert!(lost.contains(&DOOMED) && lost.len() <= 5 && loss["records"] == lost.len(), "{lost:?}");
    assert_eq!(gaps(&read), 1);
    // A key waits at its unreadable record, since a backup may yet bring that back.
    let waits =
        |number: &usize| lost.iter().any(|lost| number >= lost && number % KEYS == lost % KEYS);
    let held: Vec<_> = (0..RECORDS).filter(waits).collect();
    let (consumed, mut had) = consume(&server, RECORDS - held.len());
    consumed.fails(1, "strandlog verify");
    assert_eq!((absent(&had), gaps(&consumed)), (held.clone(), 1));
    server.stop();

    let summary = repair(&server);
    let aside = fs::read(summary["set_aside"][0].as_str().unwrap()).unwrap();
    assert!(aside.starts_with(&damaged[&path][bytes]));
    server.restart();
    let read = server.run(&["--json", "read", "orders/**"]);
    assert_eq!((read.code, absent(&numbers(&read)), gaps(&read)), (Some(0), lost.clone(), 1));
    let (consumed, rest) = consume(&server, held.len() - lost.len());
    had.extend(rest);
    assert_eq!((consumed.code, absent(&had), gaps(&consumed)), (Some(0), lost.clone(), 1));
    let status = show(&server);
    assert!(
        status["unacked"] == 0 && status["unread"] == 0 && status["lost"] == lost.len(),
        "{status}"
    );
}

#[test]
fn every_kind_of_reader_is_told_once_and_a_gap_outlives_the_index() {
    let mut server = stopped();
    server.restart();
    server.run(&["read", "orders/**", "--limit", "10", "--cursor", "cursor"]).ok();
    server.stop();
    let last = RECORDS - 1;
    rot(&server, last);
    let lost = repair(&server)["lost_records"].as_u64().unwrap() as usize;
    fs::remove_file(server.data().join("shard-0000/checkpoint")).unwrap();
    assert_eq!(repair(&server)["earlier_gaps"][0]["records"], lost);
    server.restart();

    let key = format!("orders/{}", last % KEYS);
    for (args, printed, told) in [
        (&["read", "orders/**"][..], RECORDS - lost, 1),
        (&["read", "orders/49*"], RECORDS / KEYS - 1, 1),
        (&["read", &key], RECORDS / KEYS - 1, 1),
        (&["read", "orders/7"], RECORDS / KEYS, 0),
        (&["read", "orders/**", "--last"], KEYS, 1),
        (&["read", "orders/**", "--cursor", "cursor"], RECORDS - lost - 10, 1),
        (&["read", "orders/**", "--cursor", "cursor"], 0, 0),
        (&["read", "other/**"], 1, 0),
        (&["keys", "orders/**"], KEYS, 1),
        (&["keys", "orders/**", "--count"], 1, 1),
    ] {
        let finished = server.run(&[&["--json"], args].concat());
        assert_eq!((finished.json().len(), gaps(&finished)), (printed, told), "{args:?}");
    }
    let mut follower =
        server.spawn(&["--json", "read", &key, "--last", "--follow", "--limit", "2"]);
    assert_eq!(follower.json()["version"], RECORDS / KEYS - 1);
    let next = RECORDS / KEYS + 1;
    assert_eq!(server.json(&["append", &key, "after"])[0]["version"], next);
    assert_eq!(follower.json()["version"], next);
    assert_eq!(gaps(&follower.wait()), 1);
}

#[tokio::test]
async fn the_client_gives_a_gap_as_an_event_or_as_an_error_that_it_goes_on_after() {
    let mut server = stopped();
    rot(&server, DOOMED);
    let lost = repair(&server)["lost_records"].as_u64().unwrap();
    server.restart();
    let client = Client::connect(server.address()).await.unwrap();
    let gap = client.gaps("orders").await.unwrap().remove(0);
    assert_eq!((gap.reason, gap.records), (GapReason::Lost, Some(lost)));

    let mut events = client.read("orders/**").await.unwrap();
    let mut records = client.read("orders/**").await.unwrap();
    for _ in 0..gap.offsets.start.0 {
        assert!(matches!(events.next_event().await, Ok(Some(Event::Record(_)))));
        records.next().await.unwrap();
    }
    assert!(matches!(events.next_event().await, Ok(Some(Event::Gap(told))) if told == gap));
    assert_eq!(records.next().await.unwrap_err().gap(), Some(&gap));
    assert_eq!(records.collect().await.unwrap().len(), RECORDS - gap.offsets.end.0 as usize);

    let (mut consumer, mut had, mut told) = (client.consumer("g").await.unwrap(), 0, 0);
    while had < RECORDS - lost as usize {
        match consumer.next().await {
            Ok(delivery) => {
                had += delivery.records().len();
                delivery.ack();
            }
            Err(error) => {
                assert_eq!((error.kind(), error.gap()), (ErrorKind::Gap, Some(&gap)));
                told += 1;
            }
        }
    }
    assert_eq!(told, 1);
}

#[test]
fn records_lost_after_the_last_checkpoint_are_told_though_they_cannot_be_counted() {
    let mut server = Server::start_with(&["--shards", "1"]);
    server.run(&["topic", "create", "orders", "--order", "total"]).ok();
    for (key, value) in
        [("orders/1", "first"), ("orders/1", &*format!("<1>{}", "x".repeat(99))), ("other/k", "v")]
    {
        server.run(&["append", key, value]).ok();
    }
    server.kill();
    rot(&server, 1);
    let mut serve = command(&["serve", "--listen", "127.0.0.1:0", "--data"]);
    serve.arg(server.data());
    run(serve, b"").fails(1, "strandlog verify");
    verify(&server, &[]).fails(1, "an unknown number of records");
    repair(&server);
    server.restart();
    server.run(&["append", "orders/2", "after"]).ok();
    let read = server.run(&["--json", "read", "orders/**"]);
    let seqs: Vec<_> = read.json().iter().map(|record| record["seq"].as_u64().unwrap()).collect();
    assert!(seqs.len() == 2 && seqs[1] > seqs[0] + 1 && gaps(&read) == 1, "{seqs:?}");
    assert_eq!(server.run(&["read", "other/**"]).stderr, "");
}
