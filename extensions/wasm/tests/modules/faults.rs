//! Modules that go wrong, and many modules at once.

use std::sync::Arc;

use strandlog_model::ErrorKind::{Failed, Limit};
use strandlog_model::extension::{Accepted, AppendHook, Extension};

use crate::{RUNTIME, assert_fails, check, module, text};

/// One whose output is the number of calls that its instance has had, and that first does `fault`
/// if the value is not empty.
fn counting(fields: &str, fault: &str) -> Arc<dyn Extension> {
    let code = format!(
        "(i32.store8 (i32.const 0) (i32.add (i32.load8_u (i32.const 0)) (i32.const 1)))
         (if (i32.load offset=12 (local.get $frame)) (then {fault}))
         (call $output (i32.const 0) (i32.const 1)) (i32.const 1)"
    );
    module(fields, &code)
}

#[track_caller]
fn count(hook: &mut Box<dyn AppendHook>, value: &[u8]) -> u8 {
    check(hook, value).unwrap().value.unwrap().unwrap()[0]
}

#[test]
fn a_fault_fails_its_call_and_the_next_has_a_fresh_instance() {
    let fields = r#"(table 4096 funcref) (func $down (call $down)) (func $on (return_call $on))
        (data (i32.const 8) "last words")"#;
    let grow = |pages| format!("(drop (memory.grow (i32.const {pages})))");
    let output = |address: i32, len: i32| {
        format!("(call $output (i32.const {address}) (i32.const {len})) (return (i32.const 1))")
    };
    let fill = "(memory.fill (i32.const 0) (i32.const 1) (i32.const 5000000))";
    let copy = "(loop (table.copy (i32.const 0) (i32.const 1) (i32.const 4000)) (br 0))";
    for (fault, kind, cause) in [
        ("(loop (br 0))", Limit, "ran out of fuel, of which it had 4021504"),
        ("(call $on)", Limit, "ran out of fuel"),
        (&format!("(loop {} (br 0))", grow(0)), Limit, "ran out of fuel"),
        (&format!("{} {fill}", grow(100)), Limit, "ran out of fuel"),
        (copy, Limit, "ran out of fuel"),
        ("(call $down)", Limit, "ran out of stack"),
        (&format!("(loop {} (br 0))", grow(1)), Limit, "wants 16842752 bytes of memory"),
        (&grow(-1), Limit, "bytes of memory"),
        ("(drop (table.grow (ref.null func) (i32.const 4097)))", Limit, "8193 entries"),
        (&(grow(200) + &output(0, (8 << 20) + 1)), Limit, "output is 8388609 bytes"),
        (&output(-2, 4), Failed, "outside its memory"),
        (&output(0, -2), Failed, "outside its memory"),
        ("unreachable", Failed, "trapped: wasm `unreachable`"),
        ("(call $output (i32.const 8) (i32.const 10)) unreachable", Failed, "says: last words"),
        ("(drop (i32.div_u (i32.const 1) (i32.const 0)))", Failed, "divide by zero"),
        ("(drop (i32.load (i32.const 131072)))", Failed, "out of bounds memory"),
        ("(i32.store (i32.const -4) (i32.const 0))", Failed, "out of bounds memory"),
        ("(call_indirect (i32.const 0))", Failed, "uninitialized element"),
        ("(return (i32.const 7))", Failed, "returned 7"),
    ] {
        let mut hook = counting(fields, fault).hook().unwrap();
        assert_eq!([count(&mut hook, b""), count(&mut hook, b"")], [1, 2]);
        assert_fails(check(&mut hook, b"!"), kind, cause);
        assert_eq!(count(&mut hook, b""), 1, "{fault}");
    }
}

#[test]
fn each_call_has_its_own_fuel_and_memory_and_a_larger_record_brings_more() {
    let burn = |bytes| {
        format!(
            "(drop (memory.grow (i32.sub (i32.const 100) (memory.size))))
             (memory.fill (i32.const 1) (i32.const 0) (i32.const {bytes})) (return (i32.const 0))"
        )
    };
    let mut hook = counting("", &burn(3_000_000)).hook().unwrap();
    (0..3).for_each(|_| assert_eq!(check(&mut hook, b"!"), Ok(Accepted::default())));

    let grow = |pages| format!("(drop (memory.grow (i32.const {pages}))) (return (i32.const 0))");
    for (greed, cause) in [(burn(6_000_000), "fuel"), (grow(400), "memory")] {
        let mut hook = counting("", &greed).hook().unwrap();
        assert_fails(check(&mut hook, b"!"), Limit, cause);
        assert_eq!(check(&mut hook, &vec![0; 1 << 20]), Ok(Accepted::default()));
    }
    let mut hook = counting("", &grow(1024)).hook().unwrap();
    assert_fails(check(&mut hook, &vec![0; 8 << 20]), Limit, "is 67108864 bytes");
}

#[test]
fn no_record_pays_for_what_earlier_ones_have_leaked() {
    let third =
        |fault| format!("(if (i32.eq (i32.load8_u (i32.const 0)) (i32.const 3)) (then {fault}))");
    let grow = "(drop (memory.grow (i32.const 100)))".to_owned();
    for leak in [grow, third("unreachable"), third("(loop (br 0))")] {
        let mut hook = counting("", &leak).hook().unwrap();
        assert_eq!([0; 5].map(|_| count(&mut hook, b"!")), [1, 2, 1, 2, 1], "{leak}");
    }
}

#[test]
fn a_module_that_reads_past_its_input_finds_no_earlier_one() {
    // Its buffer moves when it grows, and its output is all of its memory.
    let buffer = r#"(func (export "strandlog_buffer") (param i32) (result i32) (local.get 0))"#;
    let module = module(buffer, "(call $output (i32.const 0) (i32.const 65536)) (i32.const 1)");
    let (mut one, mut other) = (module.hook().unwrap(), module.hook().unwrap());
    let mut shows_secret = |value: &[u8]| {
        check(&mut one, b"the secret").unwrap();
        let memory = check(&mut other, value).unwrap().value.unwrap().unwrap();
        memory.windows(6).any(|bytes| bytes == b"secret")
    };
    assert_eq!([&b"secret"[..], b"", &[1; 5000]].map(&mut shows_secret), [true, false, false]);
}

#[test]
fn a_buffer_must_lie_in_the_memory() {
    for (code, kind, cause) in [
        ("(i32.const 65000)", Failed, "gave no buffer of 4096 bytes"),
        ("(i32.const -1)", Failed, "gave no buffer"),
        ("(loop (br 0)) (i32.const 0)", Limit, "ran out of fuel"),
    ] {
        let buffer =
            format!(r#"(func (export "strandlog_buffer") (param i32) (result i32) {code})"#);
        assert_fails(check(&mut counting(&buffer, "").hook().unwrap(), b""), kind, cause);
    }
    let fixed = text("", "(i32.const 0)").replace(r#""memory") 1"#, r#""memory") 1 1"#);
    let mut hook = RUNTIME.load(fixed.as_bytes()).unwrap().hook().unwrap();
    assert_fails(check(&mut hook, b""), Failed, "cannot grow");
}

#[test]
fn the_users_of_a_module_on_a_core_share_an_instance_which_ends_with_the_last() {
    let module = counting("", "");
    let mut hooks: Vec<_> = (0..100_000).map(|_| module.hook().unwrap()).collect();
    assert_eq!([count(&mut hooks[0], b""), count(&mut hooks[99_999], b"")], [1, 2]);
    let elsewhere = || count(&mut module.hook().unwrap(), b"");
    assert_eq!(std::thread::scope(|scope| scope.spawn(elsewhere).join().unwrap()), 1);
    hooks.clear();
    assert_eq!(count(&mut module.hook().unwrap(), b""), 1);
}

#[test]
fn a_core_keeps_so_many_instances_and_so_much_memory() {
    // 16 MiB each, and then 128 KiB each.
    for (pages, room) in [(254, 16), (0, 256)] {
        let grow = format!("(drop (memory.grow (i32.const {pages})))");
        let hook = |_| counting("", &grow).hook().unwrap();
        let mut hooks: Vec<_> = (0..=room).map(hook).collect();
        let (last, others) = hooks.split_last_mut().unwrap();
        others.iter_mut().for_each(|hook| assert_eq!(count(hook, b"!"), 1));
        others.iter_mut().for_each(|hook| assert_eq!(count(hook, b""), 2));

        assert_eq!(count(last, b"!"), 1);
        others[1..].iter_mut().for_each(|hook| assert_eq!(count(hook, b""), 3));
        assert_eq!(count(&mut others[0], b""), 1);
    }
}
