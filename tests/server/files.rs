//! A data directory that is damaged or incomplete is named, and left as it is.

use std::fs;
use std::path::Path;

use crate::harness::{Finished, Server, command, run};

fn stopped_with_a_record() -> Server {
    let mut server = Server::start_with(&["--shards", "1"]);
    server.run(&["append", "t/k", "a needle in the log"]).ok();
    server.stop();
    server
}

fn serve(data: &Path, flags: &[&str]) -> Finished {
    let mut serve = command(&["serve", "--listen", "127.0.0.1:0", "--data"]);
    serve.arg(data).args(flags);
    run(serve, b"")
}

#[test]
fn a_flipped_bit_in_the_log_is_reported_with_its_place() {
    let server = stopped_with_a_record();
    let path = server.data().join("shard-0000/0000000001.log");
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(6).position(|window| window == b"needle").unwrap();
    bytes[at] ^= 1;
    fs::write(&path, &bytes).unwrap();
    let (from, to) = (at / 4096 * 4096, (at / 4096 + 1) * 4096);
    let place = format!("0000000001.log is damaged from byte {from} to byte {to}");
    serve(&server.data(), &[]).fails(1, &place);
    assert!(fs::read(&path).unwrap() == bytes);
}

#[test]
fn a_missing_part_is_not_taken_for_an_empty_one() {
    for name in ["identity", "catalog", "shard-0000"] {
        let server = stopped_with_a_record();
        fs::rename(server.data().join(name), server.scratch().join("aside")).unwrap();
        serve(&server.data(), &[]).fails(1, name);
    }
}

#[test]
fn a_catalog_from_an_older_backup_is_refused() {
    let mut server = stopped_with_a_record();
    let (path, old) =
        (server.data().join("catalog"), fs::read(server.data().join("catalog")).unwrap());
    server.restart();
    server.run(&["append", "newer/k", "v"]).ok();
    server.stop();
    fs::write(path, old).unwrap();
    serve(&server.data(), &[]).fails(1, "the catalog is older");
}

#[test]
fn the_shard_count_is_fixed() {
    serve(&stopped_with_a_record().data(), &["--shards", "3"]).fails(2, "cannot change to 3");
}

#[test]
fn a_shard_with_only_its_reserve_is_not_taken_for_a_new_one() {
    let mut server = Server::start_with(&["--shards", "1"]);
    server.run(&["append", "t/k", "v"]).ok();
    server.kill();
    fs::remove_file(server.data().join("shard-0000/0000000001.log")).unwrap();
    serve(&server.data(), &[]).fails(1, "shard-0000 are missing");
    assert_eq!(server.run(&["verify", "--data", "data"]).code, Some(1));
}

#[test]
fn a_bad_key_under_a_valid_checksum_is_damage() {
    let mut server = Server::start_with(&["--shards", "1"]);
    server.run(&["append", "t/needle", "v"]).ok();
    server.kill();
    let path = server.data().join("shard-0000/0000000001.log");
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(6).position(|window| window == b"needle").unwrap();
    bytes[at] = 0;
    let block = &mut bytes[at / 4096 * 4096..];
    let len = u16::from_le_bytes([block[4], block[5]]).into();
    let sum = strandlog_model::file::checksum(&block[4..len]);
    block[..4].copy_from_slice(&sum.to_le_bytes());
    fs::write(&path, &bytes).unwrap();
    serve(&server.data(), &[]).fails(1, "holds the control character");
}

#[test]
fn a_missing_checkpoint_is_refused() {
    let server = stopped_with_a_record();
    fs::remove_file(server.data().join("shard-0000/checkpoint")).unwrap();
    serve(&server.data(), &[]).fails(1, "checkpoint is missing");
}

#[test]
fn shards_that_have_changed_places_are_refused() {
    for end in [|server: &mut Server| _ = server.stop(), Server::kill] {
        let mut server = Server::start();
        server.run(&["append", "t/k", "v"]).ok();
        end(&mut server);
        for (from, to) in
            [("shard-0000", "aside"), ("shard-0001", "shard-0000"), ("aside", "shard-0001")]
        {
            fs::rename(server.data().join(from), server.data().join(to)).unwrap();
        }
        serve(&server.data(), &[]).fails(1, "holds the keys of shard");
    }
}
