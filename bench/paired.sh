#!/bin/sh
# Runs the workloads of the object tier, a system of record, tenants, extensions and Kafka. `--help` lists the flags.
set -eu
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-target}

if [ -z "${BENCH_LEAN:-}" ]; then
    # Copied, since the full build takes its place.
    cargo build --release --locked --package strandlog --no-default-features
    mkdir -p "$target/bench"
    export BENCH_LEAN="$target/bench/strandlog-lean"
    cp "$target/release/strandlog" "$BENCH_LEAN"
fi
exec bench/run.sh paired "$@"
