#!/bin/sh
# Builds a release, and runs `strandlog-bench` on it. Results go to target/bench.
set -eu
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-target}

# Two builds, so that the NATS client cannot turn features on in the server under test.
cargo build --release --locked --package strandlog
cargo build --release --locked --package strandlog-bench --features nats

mkdir -p "$target/bench"
data=$(mktemp -d "${BENCH_DIR:-$target/bench}/data.XXXXXX")
trap 'rm -rf "$data"' EXIT
trap 'exit 130' INT TERM

BENCH_BINARY="${BENCH_BINARY:-$target/release/strandlog}" BENCH_DIR="$data" \
    BENCH_OUT="${BENCH_OUT:-$target/bench}" "$target/release/strandlog-bench" "$@"
