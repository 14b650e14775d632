#!/bin/sh
# Runs every workload with stuck keys, and charts their cost. `--help` lists the flags.
set -eu
exec "$(dirname "$0")/run.sh" stuck-keys "$@"
