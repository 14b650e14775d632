//! Bytes that have changed: by rot, which a checksum shows, or on purpose, which only the key does.

use std::fs;
use std::ops::Range;

use strandlog_model::codec::log::{CODED, HEADER, LAST};
use strandlog_model::file::{HEADER_BYTES, checksum};

use crate::harness::Server;
use crate::*;

const KEYS: [&str; 2] = ["--key-file", "keys"];

fn field(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap())
}

/// The first block of a segment that is larger than a mark or an opening.
fn first_records(segment: &[u8]) -> Range<usize> {
    let block = |start| start..start + (field(segment, start + 4) & !(LAST | CODED)) as usize;
    (4096..).step_by(4096).map(block).find(|block| block.len() > 100).unwrap()
}

/// Changes the first block of records, or of another file, and gives it a checksum that holds.
fn forge(path: &Path, change: fn(&mut [u8])) {
    let mut file = fs::read(path).unwrap();
    let block = match kind(path) {
        "log" => first_records(&file),
        _ => HEADER_BYTES..HEADER_BYTES + 8 + field(&file, HEADER_BYTES + 4) as usize,
    };
    let block = &mut file[block];
    let of_place = field(block, 0) ^ checksum(&block[4..]);
    change(block);
    let sum = of_place ^ checksum(&block[4..]);
    block[..4].copy_from_slice(&sum.to_le_bytes());
    fs::write(path, file).unwrap();
}

fn flip(block: &mut [u8]) {
    block[block.len() - 20] ^= 1;
}

/// Makes it a plain block of entries that mean nothing.
fn make_plain(block: &mut [u8]) {
    block[7] &= !(CODED >> 24) as u8;
    let entries = &mut block[HEADER..];
    entries.iter_mut().enumerate().for_each(|(at, byte)| *byte = if at % 2 == 0 { 4 } else { 0 });
    if let [.., len, _] = entries
        && *len == 0
    {
        *len = 1;
    }
}

/// A stopped server with every kind of file.
fn stopped() -> Server {
    let (mut server, _) = encrypted();
    write(&server, "only", 3000);
    server.stop();
    server
}

fn one_of_each_kind(server: &Server) -> Vec<PathBuf> {
    let all = files(&server.data());
    let first = |wanted| all.keys().find(|path| kind(path) == wanted).unwrap().clone();
    ["catalog", "checkpoint", "log", "map", "table"].map(first).into()
}

#[test]
fn verify_finds_rot_without_the_key_and_says_what_it_cannot_check() {
    let server = stopped();
    let sound = verify(&server, &[]).ok();
    assert!(sound.contains("no block fails its checksum\nnot checked: "), "{sound}");
    let summary = &verify(&server, &["--json"]).json()[0];
    assert!(summary["checksums_only"] == true && summary["records"].is_null());
    assert!(verify(&server, &KEYS).ok().contains("no damage in 3001 records"));
    for path in one_of_each_kind(&server) {
        let original = fs::read(&path).unwrap();
        let in_block = if kind(&path) == "log" { first_records(&original).end - 1 } else { 90 };
        for at in [20, in_block] {
            let mut rotten = original.clone();
            rotten[at] ^= 1;
            fs::write(&path, rotten).unwrap();
            for flags in [&[][..], &KEYS] {
                let found = verify(&server, flags);
                found.fails(1, "1 file is damaged");
                let name = path.strip_prefix(server.scratch()).unwrap().to_str().unwrap();
                assert!(found.stdout.starts_with(name.as_bytes()), "{name}: {found:?}");
            }
        }
        fs::write(path, original).unwrap();
    }
}

#[test]
fn verify_finds_a_rotten_object_without_the_key() {
    let mut server = stopped();
    add_store(&mut server);
    server.restart();
    server.stop();
    verify(&server, &[]).ok();
    let (path, mut object) =
        files(&server.scratch().join("store/shard-0000/data")).pop_first().unwrap();
    object[100] ^= 1;
    fs::write(&path, object).unwrap();
    let found = verify(&server, &[]);
    found.fails(1, "1 file is damaged");
    assert!(String::from_utf8_lossy(&found.stdout).contains(path.to_str().unwrap()));
}

#[test]
fn an_altered_block_of_any_file_is_damage_that_a_repair_mends() {
    let mut server = stopped();
    for kind in 0..5 {
        let path = one_of_each_kind(&server).remove(kind);
        forge(&path, flip);
        verify(&server, &[]).ok();
        verify(&server, &KEYS).fails(1, "1 file is damaged");
        verify(&server, &["--key-file", "keys", "--repair", "--yes"]).ok();
        verify(&server, &KEYS).ok();
    }
    server.restart();
    assert!((2980..3001).contains(&read(&server).len()));
}

#[test]
fn an_altered_block_is_never_served_and_never_passes_for_a_torn_tail() {
    for (change, cause) in
        [(flip as fn(&mut [u8]), "altered"), (make_plain, "not stored as the rest")]
    {
        let mut server = stopped();
        let path = server.data().join("shard-0000/0000000001.log");
        forge(&path, change);
        server.restart();
        server.run(&["read", &format!("{TOPIC}/**")]).fails(1, cause);

        // The last write of all, with no mark behind it.
        server.run(&["append", &format!("{TOPIC}/last"), &MARKER.repeat(20)]).ok();
        server.kill();
        let (path, mut log) =
            files(&server.data()).into_iter().rfind(|(path, _)| kind(path) == "log").unwrap();
        log.truncate(first_records(&log).end.next_multiple_of(4096));
        fs::write(&path, log).unwrap();
        forge(&path, change);
        let before = files(&server.data());
        server.launch().wait().fails(1, cause);
        assert!(files(&server.data()) == before);
    }
}
