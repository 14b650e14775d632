#!/usr/bin/env bash
# Sourced by .ci/run, in the project's root. It installs a Rust that builds WASM, unless WASM_RUST
# names the bin directory of one, and lints the example modules. The ignored tests build them.

if [ -z "${WASM_RUST:-}" ]; then
  WASM_RUST=$(realpath -m "${CARGO_TARGET_DIR:-target}/services/rust-wasm/bin")
  [ -x "$WASM_RUST/cargo" ] || micromamba create -q -y -p "${WASM_RUST%/bin}" -c conda-forge \
    rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0
fi
export WASM_RUST

(cd examples/wasm && cargo fmt --check)
PATH=$WASM_RUST:$PATH "$WASM_RUST/cargo-clippy" clippy --locked --manifest-path examples/wasm/Cargo.toml \
  --target wasm32-unknown-unknown --target-dir "${CARGO_TARGET_DIR:-target}/wasm-examples" -- -D warnings
