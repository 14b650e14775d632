#!/bin/sh
# Measures Strandlog beside NATS JetStream, Valkey and the hardware. `--help` lists the flags.
set -eu
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-target}

bench/install-peers.sh "$target/peers"
export NATS_SERVER="${NATS_SERVER:-$target/peers/nats/usr/sbin/nats-server}"
export VALKEY_SERVER="${VALKEY_SERVER:-$target/peers/valkey/bin/valkey-server}"
exec bench/run.sh compare "$@"
