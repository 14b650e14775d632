#!/bin/sh
# Runs the workloads of the object tier and of a system of record. `--help` lists the flags.
set -eu
exec "$(dirname "$0")/run.sh" paired "$@"
