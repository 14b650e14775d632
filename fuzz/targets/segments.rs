//! Segments and their maps: blocks, entries, records, batches and deltas.

#![no_main]

use std::sync::LazyLock;

use strandlog_fuzz::sample::SAMPLE;
use strandlog_fuzz::{input, tour};

/// In the first byte: the rest names bytes to change under the checksums, and not contents to seal.
const ROT: u8 = 0x80;

static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| SAMPLE.names(&[".log", ".packed", ".map"]));
static RECORDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let whole = SAMPLE.open_with(NAMES[0], SAMPLE.files[NAMES[0]].to_vec()).unwrap();
    tour::records(&whole, "t/**").0
});

libfuzzer_sys::fuzz_target!(init: input::plant("segments", seeds()), |input: &[u8]| {
    let Some((&case, rest)) = input.split_first() else { return };
    let name = NAMES[usize::from(case & !ROT) % NAMES.len()];
    if case & ROT != 0 {
        rot(name, rest);
    } else if let Ok(running) = SAMPLE.open_sealed(name, rest) {
        tour::all(&running);
    }
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let seeds = |(case, name): (usize, &&str)| {
        [
            SAMPLE.seed(case, name),
            vec![case as u8 | ROT, 0, 100, 1],
            vec![case as u8 | ROT, 16, 40, 1],
        ]
    };
    NAMES.iter().enumerate().flat_map(seeds)
}

/// Each three bytes give a place and the bits to flip there, or 0 to cut the file.
fn rot(name: &str, changes: &[u8]) {
    let mut file = SAMPLE.files[name].to_vec();
    for &[high, low, bits] in changes.as_chunks().0 {
        match (usize::from(u16::from_be_bytes([high, low])), bits) {
            (at, 0) => file.truncate(at),
            (at, _) => file.get_mut(at).into_iter().for_each(|byte| *byte ^= bits),
        }
    }
    let Ok(running) = SAMPLE.open_with(name, file) else { return };
    let mut stored = RECORDS.iter();
    for record in tour::records(&running, "t/**").0 {
        assert!(stored.any(|known| *known == record), "a damaged record is served");
    }
    tour::all(&running);
}
