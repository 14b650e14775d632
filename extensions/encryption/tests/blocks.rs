//! The codec by itself, and under the formats of files and of the log.

use std::collections::HashSet;

use ring::{aead, hmac};
use strandlog_encryption::{Encryption, Key};
use strandlog_model::ErrorKind;
use strandlog_model::codec::log::{CODED, HEADER, LAST};
use strandlog_model::codec::{Codec, Coding, Place};
use strandlog_model::file::{Header, Kind, checksum};

fn codec(present: u8, former: &[u8]) -> Encryption {
    Encryption::new(Key::new(&[present; 32]), former.iter().map(|&it| Key::new(&[it; 32])))
}

fn place(codec: &Encryption) -> Place<'static> {
    Place { key: codec.key(), kind: Kind::Table, salt: 7, position: 64, context: b"name" }
}

fn encoded(codec: &Encryption, contents: &[u8]) -> Vec<u8> {
    let mut stored = Vec::new();
    codec.encode(&place(codec), contents, &mut stored);
    stored
}

#[test]
fn the_same_place_never_gets_the_same_keystream() {
    // Two servers with one key, as after a restore or a copy, write the same zeros again and again.
    let servers = [codec(1, &[]), codec(1, &[])];
    let blocks = (0..2000).map(|turn| encoded(&servers[turn % 2], &[0; 16])[16..32].to_vec());
    assert_eq!(blocks.collect::<HashSet<_>>().len(), 2000);
}

#[test]
fn a_block_opens_only_whole_and_in_its_own_place() {
    let codec = codec(1, &[2]);
    let (own, stored) = (place(&codec), encoded(&codec, b"contents"));
    assert_eq!((codec.decode(&own, &stored).unwrap(), stored.len()), (b"contents".to_vec(), 40));
    let refuses = |place: Place<'_>, stored: &[u8]| {
        assert_eq!(codec.decode(&place, stored).unwrap_err().kind(), ErrorKind::Damaged);
    };
    for bit in 0..stored.len() * 8 {
        let mut flipped = stored.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        refuses(own, &flipped);
        refuses(own, &stored[..bit / 8]);
    }
    refuses(Place { key: Key::new(&[2; 32]).id(), ..own }, &stored);
    refuses(Place { kind: Kind::Map, ..own }, &stored);
    refuses(Place { salt: 8, ..own }, &stored);
    refuses(Place { position: 65, ..own }, &stored);
    refuses(Place { context: b"other", ..own }, &stored);
}

/// With HMAC in place of HKDF, and with nothing of the codec's.
#[test]
fn a_block_is_what_the_formats_page_says() {
    let mac = |key: &[u8], parts: &[&[u8]]| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &parts.concat()).as_ref().to_vec()
    };
    let (codec, secret) = (codec(1, &[]), mac(b"strandlog encryption 1", &[&[1; 32]]));
    assert_eq!(codec.key().0.to_be_bytes(), mac(&secret, &[b"id", &[1]])[..8]);
    let mut stored = encoded(&codec, b"contents");
    let (seed, sealed) = stored.split_at_mut(16);
    let key =
        mac(&secret, &[b"block", &[5], &7_u64.to_le_bytes(), &64_u64.to_le_bytes(), seed, &[1]]);
    let key = aead::LessSafeKey::new(aead::UnboundKey::new(&aead::AES_256_GCM, &key).unwrap());
    let nonce = aead::Nonce::assume_unique_for_key([0; 12]);
    assert_eq!(key.open_in_place(nonce, aead::Aad::from(b"name"), sealed).unwrap(), b"contents");
}

#[test]
fn a_former_key_reads_and_a_missing_one_is_named() {
    let first = Coding::new(codec(1, &[]));
    let file = first.header(Kind::Checkpoint, 7).wrap(&first, b"contents");
    let open = |coding: Coding| Header::unwrap(&coding, &file, Kind::Checkpoint).map(Vec::from);
    assert_eq!(open(Coding::new(codec(2, &[1]))).unwrap(), b"contents");
    for coding in [Coding::new(codec(2, &[3])), Coding::PLAIN] {
        let error = open(coding).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.message().contains(&first.scheme().key.to_string()), "{error}");
    }
}

fn log_block(coding: &Coding, position: usize, entries: &[u8]) -> Vec<u8> {
    let (mut header, flags) = ([3; HEADER], CODED | (LAST * (position % 2) as u32));
    header[4..8].copy_from_slice(&flags.to_le_bytes());
    header[24..28].copy_from_slice(&(position as u32).to_le_bytes());
    let mut block = header.to_vec();
    coding.encode_entries(&header, entries, &mut block);
    let len = block.len() as u32 | flags;
    block[4..8].copy_from_slice(&len.to_le_bytes());
    let sum = checksum(&block[4..]);
    block[..4].copy_from_slice(&sum.to_le_bytes());
    block
}

#[test]
fn no_field_of_a_log_block_can_change() {
    let coding = Coding::new(codec(1, &[]));
    let block = log_block(&coding, 64, b"entries");
    assert_eq!(coding.decode_entries(&block).unwrap(), b"entries");
    // The checksum and the length only say where the block is.
    for at in 7..block.len() {
        let mut changed = block.clone();
        changed[at] ^= 0x80;
        assert!(coding.decode_entries(&changed).is_err(), "byte {at}");
    }
}

#[test]
fn any_part_of_a_log_comes_back_from_its_loose_form_byte_for_byte() {
    let (former, present) = (Coding::new(codec(1, &[])), Coding::new(codec(2, &[1])));
    for seed in 0..200 {
        let (mut rng, mut log, mut blocks) =
            (fastrand::Rng::with_seed(seed), Vec::new(), Vec::new());
        for _ in 0..rng.usize(..12) {
            log.resize(log.len() + rng.usize(..2) * rng.usize(..99), 0);
            let (start, entries) =
                (log.len(), [&b"value"[..], &vec![1; rng.usize(..300)]].concat());
            log.extend(log_block(&former, start, &entries));
            match rng.u8(..8) {
                0 => log[start + rng.usize(HEADER + 10..HEADER + 40)] ^= 1,
                _ => blocks.push(start..log.len()),
            }
        }
        let start = rng.usize(..=log.len() / 2);
        let part = start..rng.usize(start..=log.len());
        let (loose, _) = former.loosen(&log[part.clone()]);
        assert_eq!(
            present.tighten(&loose, former.scheme()).unwrap(),
            log[part.clone()],
            "seed {seed}"
        );
        let whole = blocks.iter().filter(|it| it.start >= part.start && it.end <= part.end);
        assert_eq!(loose.windows(5).filter(|it| it == b"value").count(), whole.count());
        // No input may cause a panic.
        _ = present.tighten(&loose[..rng.usize(..loose.len())], former.scheme());
    }
}

#[test]
fn a_block_is_loose_only_under_its_own_key() {
    let (former, present) = (Coding::new(codec(1, &[])), Coding::new(codec(2, &[1])));
    let (loose, scheme) = present.loosen(&log_block(&former, 64, b"value"));
    assert!(scheme == former.scheme() && !loose.windows(5).any(|it| it == b"value"));
    let (loose, _) = present.loosen(&log_block(&present, 64, b"value"));
    assert_eq!(present.tighten(&loose, former.scheme()).unwrap_err().kind(), ErrorKind::Damaged);
}
