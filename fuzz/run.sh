#!/usr/bin/env bash
# Runs fuzz targets, each for a given time: fuzz/run.sh SECONDS [TARGET]...
# It needs `cargo install cargo-fuzz` and a C++ compiler. An input that fails
# is kept under fuzz/artifacts, with the command that replays it.
# `fuzz/run.sh build` only builds them, and FUZZ_BUILD=--dev does so sooner and unoptimised.
set -euo pipefail
cd "$(dirname "$0")"

seconds=${1:?usage: fuzz/run.sh SECONDS [TARGET]...}
shift
# The sanitizers need a nightly compiler.
flags=("${FUZZ_BUILD:---release}" --sanitizer none --debug-assertions --codegen-units 16)
if [ "$seconds" = build ]; then
  exec cargo fuzz build "${flags[@]}"
fi
targets=("$@")
if [ "${#targets[@]}" -eq 0 ]; then
  mapfile -t targets < <(cargo fuzz list)
fi

for target in "${targets[@]}"; do
  cargo fuzz run "${flags[@]}" "$target" -- \
    -max_total_time="$seconds" -max_len=16384 -timeout=60 -malloc_limit_mb=256 -rss_limit_mb=1024 \
    -print_final_stats=1
done
