//! The protocol, both ways: preambles, frames, and the calls, batches and cursors in them.

#![no_main]

mod bodies;
mod contents;

use strandlog_fuzz::input;
use strandlog_model::{Result, ShardId};
use strandlog_wire::{FRAME_HEADER, Inbox, Kind, Preamble};

/// A connection's bytes, and a frame's kind and body under a true header.
const STREAM: u8 = 0;
const BODY: u8 = 1;
const BATCH: u8 = 2;
const JSON: u8 = 3;
const CURSOR: u8 = 4;

libfuzzer_sys::fuzz_target!(init: input::plant("frames", seeds()), |input: &[u8]| {
    match input {
        [STREAM, step, bytes @ ..] => stream(bytes, usize::from(*step) + 1),
        [BODY, kind, body @ ..] => {
            let header = body.len() as u128 | u128::from(*kind) << 32;
            _ = frames(&[&header.to_le_bytes()[..], body, &[0; 7]].concat(), usize::MAX);
        }
        [BATCH, records @ ..] => contents::append(records),
        [JSON, json @ ..] => contents::json(json),
        [CURSOR, fields @ ..] => contents::cursor(fields),
        _ => {}
    }
});

fn seeds() -> Vec<Vec<u8>> {
    let (frames, preamble) = (bodies::samples(), Preamble::new(ShardId(1)).encode());
    let mut seeds = vec![[&[STREAM, 6], &preamble[..], &frames.concat()].concat()];
    seeds.extend(frames.iter().map(|frame| {
        let len = u32::from_le_bytes(*frame.first_chunk().unwrap()) as usize;
        [&[BODY, frame[4]], &frame[FRAME_HEADER..][..len]].concat()
    }));
    seeds.push(input::join(BATCH, &[strandlog_fuzz::sample::batch("t", 1)]));
    seeds.extend(contents::json_samples().iter().map(|json| input::join(JSON, &[json])));
    seeds.push(input::join(CURSOR, &[contents::cursor_sample()]));
    seeds
}

/// What a connection's bytes mean does not depend on how they are cut.
fn stream(bytes: &[u8], step: usize) {
    let whole = Preamble::decode(bytes);
    for len in 0..bytes.len().min(Preamble::BYTES) {
        assert!(Preamble::decode(&bytes[..len]).map_or(whole.is_err(), |early| early.is_none()));
    }
    let Ok(Some(preamble)) = whole else { return };
    assert_eq!(Preamble::decode(&preamble.encode()), whole);
    _ = preamble.check_version();
    let bytes = &bytes[Preamble::BYTES..];
    assert_eq!(frames(bytes, step), frames(bytes, usize::MAX));
}

/// Each frame's kind and id and whether its body is valid, and the error that ended them.
fn frames(bytes: &[u8], step: usize) -> (Vec<(Kind, u64, bool)>, Result<()>) {
    let (mut inbox, mut seen) = (Inbox::new(), Vec::new());
    let mut rest = bytes;
    let mut receive = || {
        let space = inbox.space(step.min(rest.len()));
        assert!(space.len() <= 2 * bytes.len(), "memory follows the bytes, not what they claim");
        let (piece, later) = rest.split_at(step.min(rest.len()).min(space.len()));
        space[..piece.len()].copy_from_slice(piece);
        inbox.filled(piece.len());
        rest = later;
        while let (announced, Some(frame)) = (inbox.announced()?, inbox.next_frame()?) {
            assert_eq!(announced, Some((frame.kind, frame.size)));
            seen.push((frame.kind, frame.id, bodies::check(&frame).is_ok()));
        }
        inbox.shrink(64);
        Ok(rest.is_empty())
    };
    let ended = loop {
        match receive() {
            Ok(false) => {}
            done => break done.map(drop),
        }
    };
    (seen, ended)
}
