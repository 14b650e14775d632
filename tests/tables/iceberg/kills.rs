//! Kills at random moments of appends and commits.

use std::time::Duration;

use super::reader::hex;
use super::{create, rows, show};
use crate::harness::Server;

#[test]
fn each_record_lands_once_across_kills() {
    let mut random = fastrand::Rng::with_seed(9);
    let mut server = Server::start_with(&["--shards", "3"]);
    create(&server, "t/**", &["--commit-after", "10ms"]);
    for round in 0..20 {
        let mut import = server.spawn(&["import", "-"]);
        let mut send = |random: &mut fastrand::Rng, batch| {
            let line =
                |at| format!(r#"{{"key":"t/{}","value":"{round}.{batch}.{at}"}}"#, random.u8(..20));
            import.send(&(0..20).map(line).collect::<Vec<_>>().join("\n"));
        };
        // Until commits are under way, and then for a little longer.
        let (before, mut batch) = (show(&server)["records"].as_u64(), 0);
        while batch < 50 && show(&server)["records"].as_u64() <= before.or(Some(0)) {
            send(&mut random, batch);
            batch += 1;
        }
        for more in 0..random.u32(1..12) {
            send(&mut random, batch + more);
            std::thread::sleep(Duration::from_micros(random.u64(..8000)));
        }
        server.kill();
        drop(import);
        server.restart();
    }
    let stored = server.json(&["read", "t/**"]);
    let text = |it: &serde_json::Value| it.as_str().unwrap().to_owned();
    let stored = stored
        .iter()
        .map(|it| [text(&it["key"]), it["version"].to_string(), hex(text(&it["value"]))]);
    let found =
        rows(&server).into_iter().map(|row| ["key", "version", "value"].map(|it| row[it].clone()));
    let (mut stored, mut found): (Vec<_>, Vec<_>) = (stored.collect(), found.collect());
    stored.sort();
    found.sort();
    assert!(
        stored.len() > 400 && found == stored,
        "{} rows of {} records",
        found.len(),
        stored.len()
    );
    assert_eq!(show(&server)["gaps"], 0);
}
