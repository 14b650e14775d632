#!/usr/bin/env bash
# Sourced by .ci/run, after tables.sh, whose Python it uses. It installs the validator of the
# OpenAPI document, and names it in OPENAPI_PYTHON.

validator=$(realpath -m "${CARGO_TARGET_DIR:-target}/services/openapi")
if [ ! -x "$validator/bin/openapi-spec-validator" ]; then
  "$TABLE_READERS" -m venv "$validator"
  "$validator/bin/python" -m pip install -q --no-compile openapi-spec-validator==0.9.0
fi
export OPENAPI_PYTHON=$validator/bin/python
