//! The index is on disk: neither a restart nor a key's read costs by the size of the log.

use crate::harness::{Server, wait_until};
use crate::peer::{Answer, Peer, batch};

#[test]
fn a_restart_replays_only_the_tail_and_a_key_reads_one_record() {
    let mut server =
        Server::start_with(&["--shards", "1", "--memory", "16MiB", "--segment-size", "1MiB"]);
    let value = "v".repeat(200);
    let lines: String = (0..150_000)
        .map(|key| format!("{{\"key\":\"t/{key}\",\"value\":\"{value}\"}}\n"))
        .collect();
    server.pipe(&["import", "-"], lines.as_bytes()).ok();
    server.kill();
    server.restart();
    let replayed = server.figure("bytes_replayed");
    assert!(replayed < lines.len() as u64 / 3, "{replayed} bytes were replayed");
    assert_eq!(server.json(&["keys", "t/*", "--count"])[0]["keys"], 150_000);

    let before = server.figure("records_examined");
    assert_eq!(server.json(&["read", "t/4242"])[0]["value"], value);
    assert_eq!(server.figure("records_examined") - before, 1);
}

#[test]
fn a_key_reads_whole_across_cached_and_packed_segments() {
    let server = Server::start_with(&["--shards", "1", "--segment-size", "1MiB"]);
    let mut peer = Peer::greeted(&server);
    let topic = peer.topic("t");
    peer.ask_for(4 << 20);
    assert!(matches!(peer.answer(), Answer::Grant(_)));
    // Dense segments stay in memory as they are. The one of lone appends between them is packed.
    let sizes = [(3, 300_000), (400, 1), (60, 300_000)];
    let sizes = sizes.into_iter().flat_map(|(count, size)| std::iter::repeat_n(size, count));
    for (number, size) in (1..).zip(sizes) {
        let records = [batch(b"t/k", b"v"), batch(b"t/filler", &vec![0; size])].concat();
        assert!(matches!(peer.append((1, number, 0), topic, &records), Answer::Appended(_)));
    }
    wait_until("a segment is packed", || server.figure("segments_packed") > 0);
    assert_eq!(server.json(&["read", "t/k"]).len(), 463);
}
