#!/bin/sh
# Runs the workloads of the object tier, of a system of record and of tenants. `--help` lists the flags.
set -eu
exec "$(dirname "$0")/run.sh" paired "$@"
