//! The form of an input: a byte that picks a case, and pieces between separators.
//!
//! Unlike lengths, separators stay true when a mutation adds or removes bytes.

use std::fs;
use std::path::Path;

const SEPARATOR: &[u8] = b"\xfe\xfd\xfc";

/// The pieces of `bytes`, of which there is at least one.
pub fn split(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut pieces = Vec::new();
    while let Some(at) = memchr::memmem::find(bytes, SEPARATOR) {
        pieces.push(&bytes[..at]);
        bytes = &bytes[at + SEPARATOR.len()..];
    }
    pieces.push(bytes);
    pieces
}

/// The input for `case` with `pieces`.
pub fn join(case: u8, pieces: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let pieces: Vec<_> = pieces.iter().map(AsRef::as_ref).collect();
    [&[case][..], &pieces.join(SEPARATOR)].concat()
}

/// Puts `seeds` in the corpus of `target`, before the fuzzer reads it.
pub fn plant(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}
