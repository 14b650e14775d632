//! Files that are modules, and files that are not.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use strandlog_model::ErrorKind::BadInput;
use strandlog_model::extension::Point;
use wast::Wat;
use wast::parser::{ParseBuffer, parse};

use crate::{RUNTIME, assert_fails, check, stored, text};

fn binary(text: &str) -> Vec<u8> {
    parse::<Wat<'_>>(&ParseBuffer::new(text).unwrap()).unwrap().encode().unwrap()
}

fn with(fields: &str) -> String {
    text(fields, "(i32.const 0)")
}

#[test]
fn its_points_follow_from_its_exports() {
    let all = RUNTIME.load(with("").as_bytes()).unwrap();
    assert_eq!(all.points(), [Point::Hook, Point::Filter, Point::Fold]);
    let some = RUNTIME.load(with("").replace("strandlog_hook", "other").as_bytes()).unwrap();
    assert_eq!(some.points(), [Point::Filter, Point::Fold]);
    assert_fails(some.hook(), BadInput, "is no append hook");
}

#[test]
fn text_loads_as_people_save_it() {
    let code = ";; Grüße\n(call $output (i32.const 0) (i32.const 2)) (i32.const 2)";
    let clean = text(r#"(data (i32.const 0) "é")"#, code);
    let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for file in [
        binary(&clean),
        clean.replace('\n', "\r").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ] {
        assert_fails(check(&mut RUNTIME.load(&file).unwrap().hook().unwrap(), b""), BadInput, "é");
    }
}

#[test]
fn what_is_no_module_is_refused_with_the_cause() {
    let whole = binary(&with(""));
    for (file, cause) in [
        (&b""[..], "not WASM text"),
        (b"\x7fELF\x02\x01\x01\0", "neither a WASM binary nor UTF-8"),
        (b";; Gr\xfc\xdfe\n(module)", "save it as UTF-8"),
        (b"(module\n  (func (call $lost)))", "line 2, column 15: unknown func"),
        (b"\0asm\x0d\0\x01\0", "is a component"),
        (&whole[..whole.len() / 2], "not valid WASM"),
        (&[b' '; (1 << 20) + 1], "add it as a .wasm file"),
        (&[&whole[..], &vec![0; 2 << 20]].concat(), "the limit is 2097152 bytes"),
    ] {
        assert_fails(RUNTIME.load(file), BadInput, cause);
    }
}

#[test]
fn a_module_that_breaks_the_abi_is_refused_with_the_cause() {
    let plain = with("");
    let none = ["hook", "filter", "fold"]
        .iter()
        .fold(plain.clone(), |text, point| text.replace(&format!("strandlog_{point}"), point));
    for (text, cause) in [
        (with(r#"(import "wasi" "fd_write" (func))"#), "imports wasi.fd_write"),
        (plain.replace("strandlog_abi", "abi"), "exports no function strandlog_abi"),
        (plain.replace("(i32.const 1)", "(i32.const 2)"), "for version 2 of the ABI"),
        (plain.replace("\"memory\"", "\"heap\""), "exports no memory"),
        (none, "no function strandlog_hook, strandlog_filter or strandlog_fold"),
        (with(r#"(func (export "strandlog_buffer"))"#), "(func (param i32) (result i32))"),
        (with("(func (result i32))"), "not valid WASM: type mismatch"),
        (with("(memory 1)"), "multiple memories"),
        (plain.replace("\"memory\") 1", "\"memory\") 1 1 shared"), "threads"),
        (plain.replace("\"memory\") 1", "\"memory\") i64 1"), "memory64"),
        (plain.replace("\"memory\") 1", "\"memory\") 257"), "wants 16842752 bytes of memory"),
        (plain.replace("\"memory\") 1", "\"memory\") 65536"), "bytes of memory"),
        (with("(table 1000000 funcref)"), "a table of 1000000 entries"),
        (with("(func $s (loop (br 0))) (start $s)"), "does not start: the module ran out of fuel"),
        (with(r#"(func (export "_initialize") unreachable)"#), "does not start: the module trap"),
        (with(r#"(data (i32.const 65536) "x")"#), "does not start"),
    ] {
        assert_fails(RUNTIME.load(text.as_bytes()), BadInput, cause);
    }
}

#[test]
fn a_module_that_would_be_costly_to_compile_is_refused() {
    let function =
        |locals: usize, code: &str| format!("(func (local {}) {code})", "i32 ".repeat(locals));
    let table = |targets: usize| format!("(br_table {} (i32.const 0))", "0 ".repeat(targets));
    let sum = format!("i32.const 0 {}", "i32.const 0 i32.add ".repeat(30));
    for (fields, cause) in [
        ("(func)".repeat(8192), "8192 functions"),
        ("(type (func))".repeat(1025), "1024 types"),
        ("(global i32 (i32.const 0))".repeat(1024), "1024 globals"),
        ("(data)".repeat(1025), "1024 data segments"),
        ("(elem func)".repeat(1025), "1024 element segments"),
        (format!("(elem func {})", "0 ".repeat(8193)), "8192 elements"),
        ("(table 0 funcref)".repeat(2), "tables"),
        (format!("(type (func (param {})))", "i32 ".repeat(65)), "64 parameters"),
        (format!("(global i32 {sum})"), "64 bytes in a constant"),
        (function(0, &"nop ".repeat(128 << 10)), "131072 bytes in function 0"),
        (function(2049, ""), "2048 locals"),
        (function(0, &("(block ".repeat(1024) + &")".repeat(1024))), "1024 levels"),
        (function(2000, &table(500)), "1000000 points of complexity in function 0"),
        (function(2000, &table(400)).repeat(20), "16000000 points of complexity"),
    ] {
        assert_fails(RUNTIME.load(with(&fields).as_bytes()), BadInput, cause);
    }
    let deep = format!("(func {}{})", "(block ".repeat(100_000), ")".repeat(100_000));
    assert_fails(RUNTIME.load(deep.as_bytes()), BadInput, "too large to compile");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_module_is_refused_or_runs(changes in vec(any::<(Index, u8)>(), 1..3)) {
        let code = "(call $output (i32.load (local.get $frame)) (i32.const 3)) (i32.const 1)";
        let mut file = binary(&text("", code));
        changes.iter().for_each(|(index, byte)| *index.get_mut(&mut file) = byte % 0x48);
        match RUNTIME.load(&file).and_then(|module| module.fold()) {
            Ok(mut fold) => {
                let error = fold.add(&stored(Some(b"v"))).err();
                prop_assert!(error.is_none_or(|error| error.kind() != BadInput));
            }
            Err(error) => prop_assert_eq!(error.kind(), BadInput),
        }
    }
}
