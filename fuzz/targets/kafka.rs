//! Kafka's requests and records, in bounded memory.
//!
//! libFuzzer sees allocations only through a sanitizer, so they are counted here.

#![no_main]

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use strandlog_fuzz::input;
use strandlog_kafka::fuzzing;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const REQUEST_MEMORY: usize = 128 << 20;
const RECORDS_MEMORY: usize = 256 << 20;
/// An array may claim as many elements as there are bytes behind it, so some requests get many.
const PADDED_BYTES: usize = 4 << 20;

const REQUEST: u8 = 0;
const SEALED: u8 = 1;
const AS_IT_IS: u8 = 2;
/// It is slow, so few mutations lead to it.
const PADDED: u8 = u8::MAX;

libfuzzer_sys::fuzz_target!(init: input::plant("kafka", seeds()), |bytes: &[u8]| {
    let Some((&case, bytes)) = bytes.split_first() else { return };
    let (mut bytes, region) = (bytes.to_vec(), Region::new(ALLOCATOR));
    let limit = match case {
        SEALED | AS_IT_IS => {
            if case == SEALED {
                fuzzing::seal(&mut bytes);
            }
            fuzzing::records(bytes);
            RECORDS_MEMORY
        }
        _ => {
            if case == PADDED {
                bytes.resize(PADDED_BYTES, bytes.last().copied().unwrap_or_default());
            }
            fuzzing::request(bytes);
            REQUEST_MEMORY
        }
    };
    let allocated = region.change().bytes_allocated;
    assert!(allocated <= limit, "{allocated} bytes were allocated");
});

fn seeds() -> Vec<Vec<u8>> {
    let (requests, batches) = (fuzzing::requests(0), fuzzing::batches());
    let mut seeds = vec![input::join(AS_IT_IS, &[batches.concat()])];
    seeds.extend(requests.iter().map(|request| input::join(REQUEST, &[request])));
    seeds.extend(requests.iter().step_by(8).map(|request| input::join(PADDED, &[request])));
    seeds.extend(batches.iter().map(|batch| input::join(SEALED, &[batch])));
    seeds
}
