//! Segments and their maps: blocks, entries, records, batches and deltas.

#![no_main]

use std::sync::LazyLock;

use strandlog_fuzz::host::Host;
use strandlog_fuzz::sample::{REPAIR, SAMPLE, repair};
use strandlog_fuzz::{input, tour};

/// In the first byte: the rest names bytes to change under the checksums, and not contents to seal.
const ROT: u8 = 0x80;

static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| SAMPLE.names(&[".log", ".packed", ".map"]));
static RECORDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    tour::records(&SAMPLE.open(Host::new(SAMPLE.files.clone(), 1000)).unwrap(), "t/**").0
});

libfuzzer_sys::fuzz_target!(init: input::plant("segments", seeds()), |input: &[u8]| {
    let Some((&case, rest)) = input.split_first() else { return };
    let name = NAMES[usize::from(case % REPAIR) % NAMES.len()];
    if case & ROT != 0 { rot(case, name, rest) } else { SAMPLE.try_sealed(case, name, rest) }
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let seeds = |(number, name): (usize, &&str)| {
        let (seed, case) = (SAMPLE.seed(number, name), number as u8);
        let repaired = [&[case | REPAIR], &seed[1..]].concat();
        [seed, repaired, vec![case | ROT, 0, 100, 1], vec![case | ROT | REPAIR, 16, 40, 1]]
    };
    NAMES.iter().enumerate().flat_map(seeds)
}

/// Each three bytes give a place and the bits to flip there, or 0 to cut the file.
fn rot(case: u8, name: &str, changes: &[u8]) {
    let mut file = SAMPLE.files[name].to_vec();
    for &[high, low, bits] in changes.as_chunks().0 {
        match (usize::from(u16::from_be_bytes([high, low])), bits) {
            (at, 0) => file.truncate(at),
            (at, _) => file.get_mut(at).into_iter().for_each(|byte| *byte ^= bits),
        }
    }
    let (host, catalog) = (SAMPLE.with(name, file), &SAMPLE.catalog);
    if case & REPAIR != 0 {
        repair(&host, catalog).expect("one damaged file can be repaired");
        assert!(repair(&host, catalog).unwrap().findings.is_empty());
    }
    let running = match SAMPLE.open(host) {
        Ok(running) => running,
        Err(error) => return assert!(case & REPAIR == 0, "after a repair: {error}"),
    };
    let mut stored = RECORDS.iter();
    for record in tour::records(&running, "t/**").0 {
        assert!(stored.any(|known| *known == record), "a damaged record is served");
    }
    tour::all(&running);
}
