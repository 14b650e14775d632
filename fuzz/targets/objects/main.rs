//! What comes from an object store: objects, links, manifests, listings, replicas and names.

#![no_main]

mod chain;

use strandlog_fuzz::input;
use strandlog_model::file::{BLOCK_PREFIX, HEADER_BYTES};
use strandlog_tier::fuzzing::{
    decode_link, decode_object, encode_link, encode_object, seal_object,
};
use strandlog_tier::{Listing, Manifest, Replica, ReplicaId};

/// The input is a whole object, header and all.
const OBJECT: u8 = 0;
/// It is an object's compressed frame.
const FRAME: u8 = 1;
const LINK: u8 = 2;
const MANIFEST: u8 = 3;
const LISTING: u8 = 4;
const CHUNK_NAME: u8 = 5;
/// Its pieces are the names and the links of a chain, in turn.
const CHAIN: u8 = 6;

const NAME: &str = "shard-0/data/1-2-3";
/// A longer frame can rightly hold more than a target may allocate.
const FRAME_BYTES: usize = 2048;

libfuzzer_sys::fuzz_target!(init: input::plant("objects", seeds()), |input: &[u8]| {
    let Some((&case, rest)) = input.split_first() else { return };
    match case {
        OBJECT => object(rest),
        FRAME => frame(&rest[..rest.len().min(FRAME_BYTES)]),
        LINK => [0, 7, u64::MAX / 2, u64::MAX].into_iter().for_each(|number| link(number, rest)),
        MANIFEST => manifest(rest),
        LISTING => listing(rest),
        CHUNK_NAME => chunk_name(&String::from_utf8_lossy(rest)),
        CHAIN => chain::take_over(&input::split(rest)),
        _ => {}
    }
});

fn seeds() -> Vec<Vec<u8>> {
    let replica = |serial, len| {
        Some(Replica { id: ReplicaId { claim: 1, serial }, len, salt: 7, chunk_bytes: 1 << 20 })
    };
    let files = vec![("0000000001.log".into(), replica(0, 5 << 20)), ("2.table".into(), None)];
    let manifest = Manifest {
        checkpoint: b"a checkpoint".to_vec(),
        open_segment: replica(1, 4096),
        first_tail: 3,
        base: replica(2, 100),
        changes: Listing(files),
    };
    let chain = chain::sample(manifest.encode());
    let text: String = (0..200).map(|number| format!("orders/{} ", number * number)).collect();
    let objects = [&b""[..], &[0; 300_000], text.as_bytes(), &manifest.encode()]
        .map(|contents| encode_object(NAME, contents).unwrap());

    let mut seeds = vec![
        input::join(OBJECT, &objects[3..]),
        input::join(MANIFEST, &[manifest.encode()]),
        input::join(LISTING, &[manifest.changes.encode()]),
        input::join(CHUNK_NAME, &["1-20-300"]),
        input::join(CHAIN, &chain),
    ];
    seeds.extend(objects.map(|it| input::join(FRAME, &[&it[HEADER_BYTES + BLOCK_PREFIX..]])));
    seeds.extend(chain.chunks(2).map(|pair| input::join(LINK, &pair[1..])));
    seeds
}

/// Takes `bytes` as an object, and as the contents of one.
fn object(bytes: &[u8]) {
    if decode_object(NAME, bytes).is_ok() {
        assert!(decode_object("another", bytes).is_err());
    }
    assert_eq!(decode_object(NAME, &encode_object(NAME, bytes).unwrap()).unwrap(), bytes);
}

fn frame(frame: &[u8]) {
    let Ok(contents) = decode_object(NAME, &seal_object(NAME, frame)) else { return };
    assert!(decode_object(NAME, &encode_object(NAME, &contents).unwrap()) == Ok(contents));
}

fn link(number: u64, bytes: &[u8]) {
    let Ok((head, body)) = decode_link(number, bytes) else { return };
    assert!(head.number == number && head.claim <= number && head.manifest <= number);
    assert_eq!(decode_link(number, &encode_link(head, &body)), Ok((head, body)));
}

fn manifest(bytes: &[u8]) {
    let Ok(manifest) = Manifest::decode(bytes) else { return };
    manifest.open_segment.into_iter().chain(manifest.base).for_each(replica);
    listing(&manifest.changes.encode());
    assert_eq!(Manifest::decode(&manifest.encode()), Ok(manifest));
}

fn listing(bytes: &[u8]) {
    let Ok(listing) = Listing::decode(bytes) else { return };
    listing.0.iter().filter_map(|file| file.1).for_each(replica);
    assert_eq!(Listing::decode(&listing.encode()), Ok(listing));
}

/// Its chunks follow each other, end with the file, and have names that lead back to it.
fn replica(replica: Replica) {
    let Some(last) = replica.len.checked_sub(1) else {
        return assert_eq!(replica.chunks_from(0).next(), None);
    };
    for position in [0, last / 2, last] {
        let mut chunks = replica.chunks_from(position);
        let chunk = chunks.next().unwrap();
        let end = chunk.start + chunk.bytes() as u64;
        assert!((chunk.start..end).contains(&position));
        assert_eq!(chunks.next().map_or(replica.len, |next| next.start), end);
        assert_eq!(ReplicaId::of(&chunk.name()), Some(replica.id));
    }
}

/// What passes for a chunk may be deleted as an orphan, so it must be named as its replica's are.
fn chunk_name(name: &str) {
    if let Some(id) = ReplicaId::of(name) {
        let number = name.strip_prefix(&id.stem()).expect("it starts as its replica's names do");
        assert_eq!(number.parse::<u64>().unwrap().to_string(), number);
    }
}
