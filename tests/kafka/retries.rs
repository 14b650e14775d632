//! A retry is stored once, new records are never taken for one, and none overtakes a failed batch.

use kafka_protocol::ResponseError::{self, *};

use crate::peer::Peer;
use crate::records::*;
use crate::scene::Scene;

const PRODUCER: i64 = 77;

fn at(sequence: i32, notation: &str) -> Vec<u8> {
    numbered((PRODUCER, 0, sequence), &records(notation))
}

fn corrupt(mut batch: Vec<u8>) -> Vec<u8> {
    batch[20] ^= 1;
    batch
}

/// Has all of `batches` in flight at once, for partition 0 of `t`.
fn send<const N: usize>(peer: &mut Peer, batches: [Vec<u8>; N]) -> [Result<i64, ResponseError>; N] {
    batches
        .map(|batch| peer.send(PRODUCE, &produce("t", 0, batch)))
        .map(|()| base(&peer.produced()))
}

#[test]
fn five_retries_get_their_first_answers_after_a_kill_and_after_a_stop() {
    let mut scene = Scene::start(&[]);
    let five = || [at(0, "0a"), at(1, "0b 1c"), at(3, "0d"), at(4, "1e"), at(5, "0f 0g")];
    let answers = [0, -1, 2, -1, 3].map(Ok);
    assert_eq!(send(&mut scene.peer(), five()), answers);
    assert_eq!(send(&mut scene.peer(), five()), answers);
    scene.server.kill();
    scene.restart();
    assert_eq!(send(&mut scene.peer(), five()), answers);
    scene.restart();
    assert_eq!(send(&mut scene.peer(), five()), answers);
    assert_eq!(stored(&scene, &[]), "0a 0b 0d 0f 0g 1c 1e");
}

#[test]
fn a_stream_that_kills_cut_anywhere_is_stored_once_and_in_order() {
    let mut scene = Scene::start(&[]);
    let nth = |n: i32| produce("t", 0, at(2 * n, &format!("0v{n} 1v{n}")));
    let mut answered = 0;
    for life in 1..=4 {
        let mut peer = scene.peer();
        (answered..answered + 5).for_each(|n| peer.send(PRODUCE, &nth(n)));
        while answered < 20 * life {
            assert_eq!(base(&peer.produced()), Ok(-1));
            peer.send(PRODUCE, &nth(answered + 5));
            answered += 1;
        }
        if life == 4 {
            (0..5).for_each(|_| assert_eq!(base(&peer.produced()), Ok(-1)));
        }
        scene.server.kill();
        scene.restart();
    }
    let expected = (0..2).flat_map(|shard| (0..85).map(move |n| format!("{shard}v{n}")));
    assert_eq!(stored(&scene, &[]), Vec::from_iter(expected).join(" "));
}

#[test]
fn only_the_same_records_under_the_same_name_are_a_retry() {
    let mut scene = Scene::start(&[]);
    let restamped =
        Vec::from_iter(records("0a 1b").into_iter().map(|it| Record { millis: 5, ..it }));
    let mut peer = scene.peer();
    assert_eq!(
        send(&mut peer, [at(0, "0a 1b"), numbered((PRODUCER, 0, 0), &restamped)]),
        [Ok(-1); 2]
    );
    assert_eq!(stored(&scene, &[]), "0a 1b");

    // KafkaJS uses the sequence of a send that has failed again.
    scene.server.kill();
    scene.restart();
    let mut peer = scene.peer();
    assert_eq!(send(&mut peer, [at(0, "0a 1c"), at(0, "0a"), at(0, "0a 1c")]), [-1, 2, -1].map(Ok));
    let others = [(PRODUCER, 1, 0), (PRODUCER + 1, 0, 0)].map(|it| numbered(it, &records("0a")));
    assert_eq!(send(&mut peer, others), [Ok(3), Ok(4)]);
    assert_eq!(base(&peer.produce("t", 1, at(0, "0a"))), Ok(-1));
    assert_eq!(stored(&scene, &[]), "0a 0a 0a 0a 0a 0a 1b 1c");
}

#[test]
fn a_shard_that_gets_no_record_for_a_whole_turn_of_the_sequence_takes_the_next() {
    let scene = Scene::start(&[]);
    let mut peer = scene.peer();
    for _ in 0..2 {
        (1..9).for_each(|sequence| assert_eq!(send(&mut peer, [at(sequence, "1a")]), [Ok(-1)]));
        // Of the batches of one turn, these are the ones that every shard hears of.
        for step in 1..=32_i64 {
            let sequence = ((step << 26) - 1) as i32;
            send(&mut peer, [at(sequence, "0x 0y")])[0].unwrap();
        }
    }
    assert_eq!(send(&mut peer, [at(i32::MAX, "0x 0y")]), [Ok(126)]);
    assert_eq!([0, 1].map(|partition| peer.consume("t", partition, 0).len()), [128, 16]);
}

#[test]
fn a_stray_copy_of_a_batch_that_is_forgotten_is_not_stored_again() {
    let scene = Scene::start(&[]);
    let mut peer = scene.peer();
    (0..9).for_each(|n| assert_eq!(send(&mut peer, [at(n, "0a")]), [Ok(n.into())]));
    assert_eq!(send(&mut peer, [at(1, "0a")]), [Ok(1)]);
    assert_eq!(send(&mut peer, [at(0, "0a")]), [Err(OutOfOrderSequenceNumber)]);
    assert_eq!(send(&mut peer, [at(9, "0a")]), [Ok(9)]);
}

#[test]
fn nothing_overtakes_a_batch_that_will_be_sent_again() {
    let scene = Scene::start(&[]);
    let mut peer = scene.peer();
    let answers = send(&mut peer, [at(0, "0a"), corrupt(at(1, "0b")), at(2, "0c 1d"), at(4, "1e")]);
    assert_eq!(answers, [Ok(0), Err(CorruptMessage), Err(CorruptMessage), Err(CorruptMessage)]);
    assert_eq!(send(&mut peer, [at(5, "0f")]), [Err(CorruptMessage)]);
    assert_eq!(stored(&scene, &[]), "0a");
    assert_eq!(send(&mut peer, [at(1, "0b"), at(2, "0c 1d"), at(4, "1e")]), [1, -1, -1].map(Ok));
    assert_eq!(stored(&scene, &[]), "0a 0b 0c 1d 1e");
}

#[test]
fn behind_a_final_failure_only_what_is_not_stored_is_to_be_sent_again() {
    let scene = Scene::start(&["--auth"]);
    scene.run(&["tenant", "create", "acme", "--max-bytes", "100KB"]).ok();
    let (_, token) = scene.token(&["acme"]);
    let mut peer = scene.peer_with(&token);
    let long = numbered((PRODUCER, 1, 0), &[record([b'k'; 2000], "")]);
    let answers = send(&mut peer, [long, numbered((PRODUCER, 1, 1), &records("0a 1b"))]);
    assert_eq!(answers, [Err(InvalidRecord), Err(OutOfOrderSequenceNumber)]);

    let large = at(0, &format!("0{}", "x".repeat(200_000)));
    let [first, second, third] = send(&mut peer, [large, at(1, "0c 1d"), at(3, "1e")]);
    assert_eq!(first, Err(PolicyViolation));
    let stored = stored(&scene, &["--token", &token]);
    assert!(!stored.contains('0'), "{stored}");
    for (answer, record) in [(second, "1d"), (third, "1e")] {
        let is_unsent = answer == Err(OutOfOrderSequenceNumber) && !stored.contains(record);
        assert!(answer == Err(PolicyViolation) || is_unsent, "{answer:?} with {stored}");
    }
}

#[test]
fn a_batch_waits_for_the_commit_group_and_none_passes_one_that_has_timed_out() {
    let scene = Scene::start(&[]);
    scene.run(&["group", "create", "view", "t/**"]).ok();
    scene.run(&["topic", "create", "t", "--commit-group", "view"]).ok();
    let mut peers = [scene.peer(), scene.peer()];
    for (peer, pair) in peers
        .iter_mut()
        .zip([[at(0, "0a"), at(1, "0b")], ["1c", "1d"].map(|it| batch(&records(it)))])
    {
        let hasty =
            pair.map(|batch| peer.send(PRODUCE, &produce("t", 0, batch).with_timeout_ms(50)));
        assert_eq!(hasty.map(|()| base(&peer.produced())), [Err(RequestTimedOut); 2]);
    }
    assert_eq!(stored(&scene, &[]), "0a 1c");

    let _consumer = scene.spawn(&["consume", "view"]);
    assert_eq!(send(&mut peers[0], [at(0, "0a"), at(1, "0b")]), [Ok(0), Ok(1)]);
    assert_eq!(send(&mut peers[1], ["1c", "1d"].map(|it| batch(&records(it)))), [Ok(-1); 2]);
    assert_eq!(stored(&scene, &[]), "0a 0b 1c 1c 1d");
}
