#!/bin/sh
# Runs the microbenchmarks. Arguments go to criterion, such as a part of a benchmark's name.
set -eu
cd "$(dirname "$0")/.."
exec cargo bench --locked --package strandlog-bench --features micro --bench micro -- "$@"
