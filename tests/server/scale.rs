//! The index is on disk: neither a restart nor a key's read costs by the size of the log.

use crate::harness::Server;

fn figure(server: &Server, name: &str) -> u64 {
    server.json(&["stats"])[0][name].as_u64().unwrap()
}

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
    let replayed = figure(&server, "bytes_replayed");
    assert!(replayed < lines.len() as u64 / 3, "{replayed} bytes were replayed");
    assert_eq!(server.json(&["keys", "t/*", "--count"])[0]["keys"], 150_000);

    let before = figure(&server, "records_examined");
    assert_eq!(server.json(&["read", "t/4242"])[0]["value"], value);
    assert_eq!(figure(&server, "records_examined") - before, 1);
}
