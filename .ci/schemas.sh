#!/usr/bin/env bash
# To be sourced. Installs the official AsyncAPI parser for the tests of schemas,
# unless ASYNCAPI_PARSER names its folder, and Node.js if there is none.

if ! command -v npm >/dev/null; then
  node_home=$(realpath -m "${CARGO_TARGET_DIR:-target}/services/node")
  [ -x "$node_home/bin/npm" ] || micromamba create -q -y -p "$node_home" -c conda-forge nodejs=20
  PATH=$node_home/bin:$PATH
fi
if [ -z "${ASYNCAPI_PARSER:-}" ]; then
  asyncapi=$(realpath -m "${CARGO_TARGET_DIR:-target}/services/asyncapi")
  export ASYNCAPI_PARSER=$asyncapi/node_modules/@asyncapi/parser
  if [ ! -d "$ASYNCAPI_PARSER" ]; then
    mkdir -p "$asyncapi"
    npm install --prefix "$asyncapi" --ignore-scripts --no-audit --no-fund @asyncapi/parser@3.6.6
  fi
fi
