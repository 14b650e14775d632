//! The frames of waits, replies and snapshots, as a careless client might send them.

use strandlog_model::batch::Outcome;
use strandlog_model::wait::{Awaited, Resumption};
use strandlog_model::{Epoch, ErrorKind, GroupId, Offset, TopicId, limits};
use strandlog_wire::Kind;
use strandlog_wire::call::Request;
use strandlog_wire::message::{Ack, AckWithReply, Acks, Append, AppendAndWait, Snapshot};

use crate::harness::{Server, wait_until};
use crate::peer::{Answer, Peer, batch};

/// A peer, and the id of the topic `t`, whose commit group is `g`.
fn start() -> (Server, Peer, u32) {
    let server = Server::start_with(&["--shards", "1"]);
    server.run(&["group", "create", "g", "t/**"]).ok();
    server.run(&["topic", "create", "t", "--commit-group", "g"]).ok();
    let mut peer = Peer::greeted(&server);
    let topic = peer.topic("t");
    (server, peer, topic)
}

fn append_and_wait(peer: &mut Peer, (topic, number): (u32, u64), groups: &[u8]) -> Answer {
    let records = &batch(b"t/k", b"v");
    let append = Append { number, seen: number - 1, topic, records, ..Append::default() };
    peer.send(number, &AppendAndWait { append, wait: 100 + number, groups, commit_group: false });
    peer.answer()
}

#[test]
fn an_append_that_cannot_wait_is_not_stored() {
    let (server, mut peer, topic) = start();
    peer.append((1, 1, 0), topic, &batch(b"t/k", b"v")).fails_with("commit group");
    append_and_wait(&mut peer, (topic, 1), &b"g/".repeat(9)).fails_with("8 groups");
    let Answer::Appended(outcomes) = append_and_wait(&mut peer, (topic, 2), b"g//") else {
        panic!("a bad name refuses only its records")
    };
    assert!(matches!(&outcomes[..], [Outcome::Refused(it)] if it.kind() == ErrorKind::BadInput));
    append_and_wait(&mut peer, (topic, 3), b"\xff/").fails_with("UTF-8");
    assert_eq!(peer.answer(), Answer::Closed);
    assert_eq!(server.run(&["read", "t/**"]).ok(), "");
}

#[test]
fn a_wait_ends_with_its_last_verdict_or_its_connection() {
    let (server, mut peer, topic) = start();
    assert_eq!(append_and_wait(&mut peer, (topic, 1), b"g/g/"), Answer::Other(Kind::Pending));
    assert_eq!(server.figure("waiting_records"), 2);
    server.run(&["consume", "g", "--limit", "1"]).ok();
    assert_eq!(
        (peer.answer(), server.figure("waiting_records")),
        (Answer::Other(Kind::Verdicts), 0)
    );

    assert_eq!(append_and_wait(&mut peer, (topic, 2), b"g/"), Answer::Other(Kind::Pending));
    drop(peer);
    wait_until("its wait has ended", || server.figure("waiting_records") == 0);
}

#[test]
fn a_wait_for_what_was_never_stored_is_answered() {
    let (_server, mut peer, topic) = start();
    let mut ask = |topic: u32, epoch: u32, end: u64, groups: usize| {
        let (topic, epoch, end) = (TopicId(topic), Epoch(epoch), Offset(end));
        let (groups, records) = (vec![GroupId(1); groups], vec![Awaited::At(Offset(u64::MAX))]);
        peer.ask(&Request::Wait { wait: Resumption { topic, epoch, end, groups, records } })
    };
    ask(topic, 1, 0, 9).fails_with("8 groups");
    ask(topic, 1, u64::MAX, 1).fails_with("crash");
    ask(topic, u32::MAX, 1, 1).fails_with("crash");
    assert_eq!(ask(99, 1, 0, 1), Answer::Other(Kind::Verdicts));
    assert_eq!(ask(topic, 1, 0, 1), Answer::Other(Kind::Verdicts));
}

#[test]
fn a_long_reply_and_a_malformed_snapshot_are_refused() {
    let (_server, mut peer, _) = start();
    let (ack, reply) = (Ack { delivery: 1, records: 0 }, Some(vec![0; limits::REPLY_BYTES + 1]));
    peer.send(1, &Acks { consumer: 1, acks: vec![AckWithReply { ack, reply }] });
    peer.answer().fails_with("the limit is 4096");

    let whole = batch(b"t/k", b"v");
    for record in [&[][..], &whole[1..], &whole.repeat(2), &batch(b"t//", b""), &whole] {
        peer.send(1, &Snapshot { through: u64::MAX, record });
        let Answer::Appended(outcomes) = peer.answer() else { panic!("{record:?}") };
        assert!(
            matches!(&outcomes[..], [Outcome::Refused(it)] if it.kind() == ErrorKind::BadInput)
        );
    }
    peer.send(1, &Snapshot { through: 1, record: &batch(b"t/k", &[0; 20 << 10]) });
    peer.answer().fails_with("credit");
}
