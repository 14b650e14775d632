//! What earlier releases have stored for Kafka clients. `tests/fixtures/make-kafka.sh` writes it.

use std::process::Command;

use strandlog_model::file::FORMAT;

use crate::harness::{Server, run};
use crate::member::Member;
use crate::scene::Scene;

#[test]
fn records_and_commits_of_every_format_open_whole() {
    for format in 1..=FORMAT {
        let server = Server::prepare(env!("CARGO_TARGET_TMPDIR").as_ref(), &[]);
        let fixture =
            format!("{}/tests/fixtures/kafka-{format}.tar.gz", env!("CARGO_MANIFEST_DIR"));
        let mut tar = Command::new("tar");
        tar.args(["-xzf", &fixture, "-C"]).arg(server.scratch());
        run(tar, b"").ok();
        server.run(&["verify", "--data", "data"]).ok();

        let scene = Scene::of(server);
        let text =
            |bytes: Option<Vec<u8>>| bytes.map_or("-".into(), |it| String::from_utf8(it).unwrap());
        let records = scene.peer().consume("t", 0, 0).into_iter();
        let records = records.map(|(at, it)| format!("{at} {}:{}", text(it.key), text(it.value)));
        assert_eq!(records.collect::<Vec<_>>(), ["0 a/b:1", "1 a*:2", "2 -:3", "3 a/b:4"]);
        assert_eq!(Member::new(scene.peer(), "g", &["t"]).committed("t"), Ok(3));
    }
}
