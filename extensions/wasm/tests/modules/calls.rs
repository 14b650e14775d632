//! The ABI, byte for byte: modules that users have stored rely on it.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use strandlog_model::extension::Accepted;
use strandlog_model::record::{Body, Stamp, Stored, put_header};
use strandlog_model::{ErrorKind, Timestamp, Version, limits};

use crate::{assert_fails, body, check, module, stored};

/// Gives back the value.
const ECHO: &str = "(call $output (i32.load offset=8 (local.get $frame))
    (i32.load offset=12 (local.get $frame))) (i32.const 1)";

/// A buffer in new pages, at an address that is not their start.
const OWN_BUFFER: &str = r#"(func (export "strandlog_buffer") (param i32) (result i32)
    (memory.grow (i32.add (i32.shr_u (local.get 0) (i32.const 16)) (i32.const 2)))
    (i32.add (i32.shl (i32.const 16)) (i32.const 24)))"#;

fn word(memory: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*memory[at..].first_chunk().unwrap())
}

fn span(memory: &[u8], at: usize) -> Option<&[u8]> {
    let (address, len) = (word(memory, at) as u32, (word(memory, at) >> 32) as i32);
    (len != -1).then(|| &memory[address as usize..][..len as usize])
}

#[test]
fn a_module_finds_every_part_of_a_record() {
    // Its state is all of its memory, which starts with the frame's address.
    let dump = "(i32.store (i32.const 0) (local.get $frame))
        (call $output (i32.const 0) (i32.shl (memory.size) (i32.const 16))) (i32.const 1)";
    let modules = [module("", dump), module(OWN_BUFFER, dump)];
    // They keep the instances, so each case finds what the one before has left.
    let _users = modules.each_ref().map(|module| module.hook().unwrap());
    let bytes = |most| option::of(vec(any::<u8>(), 0..most));
    let parts = (bytes(5000), bytes(5000), bytes(9), vec(("[aé]{0,2}", bytes(3)), 0..4));
    let cases = (parts, any::<(u64, i64, Option<i64>, bool)>(), 0..2_usize);
    let (rng_seed, source_file) = (RngSeed::Fixed(1), Some(file!()));
    let config = ProptestConfig { rng_seed, source_file, ..ProptestConfig::default() };
    let outcome = TestRunner::new(config).run(&cases, |(parts, numbers, which)| {
        let ((value, state, id, headers), mut list) = (parts, Vec::new());
        let (version, time, event_time, is_snapshot) = numbers;
        headers.iter().for_each(|(name, value)| put_header(&mut list, name, value.as_deref()));
        let body = Body {
            event_time: event_time.map(Timestamp),
            id: id.as_deref(),
            headers: &list,
            is_snapshot,
            ..body(value.as_deref())
        };
        let stamp = Stamp { version: Version(version), time: Timestamp(time), ..Stamp::default() };
        let mut fold = modules[which].fold().unwrap();
        fold.resume(state.as_deref()).unwrap();
        fold.add(&Stored { stamp, body, bytes: &[] }).unwrap();
        let memory = &fold.finish().unwrap().unwrap();

        let frame = word(memory, 0) as u32 as usize;
        let spans = [0, 8, 16, 40].map(|field| span(memory, frame + field));
        prop_assert_eq!(spans, [Some(body.key), body.value, state.as_deref(), body.id]);
        let flags = u64::from(event_time.is_some()) | u64::from(is_snapshot) << 1;
        let words = [48, 56, 64, 72].map(|field| word(memory, frame + field));
        prop_assert_eq!(words, [version, time as u64, event_time.unwrap_or(0) as u64, flags]);
        let (first, count) = (word(memory, frame + 32) as u32, word(memory, frame + 32) >> 32);
        let found = (0..count as usize).map(|index| first as usize + 16 * index);
        let found = found.map(|at| (span(memory, at), span(memory, at + 8)));
        prop_assert!(found.eq(body.headers().map(|(name, it)| (Some(name.as_bytes()), it))));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn values_of_any_size_come_back_as_they_went_in() {
    let largest: Vec<u8> = (0..=250).collect::<Vec<_>>().repeat(limits::VALUE_BYTES / 250);
    for buffer in ["", OWN_BUFFER] {
        let mut hook = module(buffer, ECHO).hook().unwrap();
        for len in [0, 1, 4013, 4014, 65_536, 3, 1 << 20, 7 << 20, limits::VALUE_BYTES, 2] {
            let value = &largest[..len];
            assert!(check(&mut hook, value) == Ok(Accepted::with_value(Some(value.into()))));
        }
        assert_eq!(hook.check(&body(None)), Ok(Accepted::with_value(None)));
    }
}

#[test]
fn each_point_reads_the_returned_number_in_its_own_way() {
    let returning = |code: i32| {
        let code = format!("(call $output (i32.const 0) (i32.const 7)) (i32.const {code})");
        module(r#"(data (i32.const 0) "no\nway\ff")"#, &code)
    };
    let [failing, zero, one, two, three] = [-1, 0, 1, 2, 3].map(returning);
    let (record, output, reason) = (stored(Some(b"v")), b"no\nway\xff".to_vec(), "no way\u{fffd}");

    let hook = |module: &std::sync::Arc<dyn crate::Extension>| check(&mut module.hook()?, b"v");
    assert_eq!(hook(&zero), Ok(Accepted::default()));
    assert_eq!(hook(&one), Ok(Accepted::with_value(Some(output.clone()))));
    assert_fails(hook(&two), ErrorKind::BadInput, reason);
    assert_fails(hook(&three), ErrorKind::Failed, "returned 3, which has no meaning");
    assert_fails(hook(&failing), ErrorKind::Failed, reason);

    let [fails, drops, keeps, breaks] =
        [&failing, &zero, &one, &two].map(|module| module.filter()?.keeps(&record));
    assert_eq!((drops, keeps), (Ok(false), Ok(true)));
    assert_fails(fails, ErrorKind::Failed, reason);
    assert_fails(breaks, ErrorKind::Failed, "returned 2");

    let [fails, stays, changes, breaks] = [&failing, &zero, &one, &two].map(|module| {
        let mut fold = module.fold()?;
        fold.resume(Some(b"before")).and_then(|()| fold.add(&record))?;
        fold.finish()
    });
    assert_eq!((stays, changes), (Ok(Some(b"before".into())), Ok(Some(output))));
    assert_fails(fails, ErrorKind::Failed, reason);
    assert_fails(breaks, ErrorKind::Failed, "returned 2");
}

#[test]
fn a_reason_is_cut_short_and_never_empty() {
    let mut hook = module("", &ECHO.replace("(i32.const 1)", "(i32.const 2)")).hook().unwrap();
    let long = format!("a{}", "é".repeat(5000));
    assert_eq!(check(&mut hook, long.as_bytes()).unwrap_err().message(), &long[..1023]);
    assert_fails(hook.check(&body(None)), ErrorKind::BadInput, "gives no reason");
}

#[test]
fn an_instance_is_initialized_before_its_first_call() {
    let fields = r#"(global $ready (mut i32) (i32.const 0))
        (func (export "_initialize") (global.set $ready (i32.const 1)))"#;
    let mut filter = module(fields, "(global.get $ready)").filter().unwrap();
    assert_eq!(filter.keeps(&stored(None)), Ok(true));
}
