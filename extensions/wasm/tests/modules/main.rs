//! Modules in WASM's text form, called as a shard calls them.

mod calls;
mod faults;
mod loading;

use std::sync::{Arc, LazyLock};

use strandlog_model::extension::{Accepted, AppendHook, Extension};
use strandlog_model::record::{Body, Stamp, Stored};
use strandlog_model::{ErrorKind, Result};
use strandlog_wasm::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A module with `fields`, which has `code` at all three points.
///
/// That may call `$output` with an address and a length.
fn text(fields: &str, code: &str) -> String {
    format!(
        r#"(module {fields}
          (memory (export "memory") 1)
          (func (export "strandlog_abi") (result i32) (i32.const 1))
          (global $frame (mut i32) (i32.const 0))
          (func $output (param i32 i32)
            (i32.store offset=24 (global.get $frame) (local.get 0))
            (i32.store offset=28 (global.get $frame) (local.get 1)))
          (func (export "strandlog_hook") (export "strandlog_filter") (export "strandlog_fold")
            (param $frame i32) (result i32)
            (global.set $frame (local.get $frame))
            {code}))"#
    )
}

#[track_caller]
fn module(fields: &str, code: &str) -> Arc<dyn Extension> {
    RUNTIME.load(text(fields, code).as_bytes()).unwrap()
}

fn body(value: Option<&[u8]>) -> Body<'_> {
    Body { key: b"t/k", value, ..Body::default() }
}

fn stored(value: Option<&[u8]>) -> Stored<'_> {
    Stored { stamp: Stamp::default(), body: body(value), bytes: &[] }
}

fn check(hook: &mut Box<dyn AppendHook>, value: &[u8]) -> Result<Accepted> {
    hook.check(&body(Some(value)))
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let Err(error) = result else { panic!("expected {cause:?}, and there was no error") };
    assert!(error.kind() == kind && error.message().contains(cause), "{cause:?}: {error:?}");
}
