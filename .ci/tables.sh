#!/usr/bin/env bash
# Sourced by .ci/run. It installs the readers and the catalog that the tests of tables need,
# names them in TABLE_READERS and WEED, and checks the tests' Python.

readers=$(realpath -m "${CARGO_TARGET_DIR:-target}/services/readers")
if [ ! -x "$readers/bin/ruff" ]; then
  micromamba create -q -y -p "$readers" -c conda-forge python=3.12 pip
  "$readers/bin/python" -m pip install -q --no-compile \
    duckdb==2.0.1 pyarrow==27.0.0 pyiceberg==0.12.0 pyiceberg-core==0.10.1 \
    mypy==2.5.0 ruff==0.17.8
fi
export TABLE_READERS=$readers/bin/python

if [ -z "${WEED:-}" ]; then
  seaweed=$(realpath -m "${CARGO_TARGET_DIR:-target}/services/seaweedfs")
  [ -x "$seaweed/bin/weed" ] || micromamba create -q -y -p "$seaweed" -c conda-forge seaweedfs=4.18
  export WEED=$seaweed/bin/weed
fi

"$readers/bin/ruff" format --no-cache --line-length 100 --check tests/tables
"$readers/bin/ruff" check --no-cache --line-length 100 tests/tables
"$readers/bin/mypy" --strict --cache-dir "$readers/mypy" tests/tables/iceberg/query.py
