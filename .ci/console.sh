#!/usr/bin/env bash
# Sourced by .ci/run, after schemas.sh has seen to Node.js. It installs Chromium and what drives it
# for the console's tests, names that folder in CONSOLE_TOOLS, and checks all JavaScript.

if [ -z "${CHROMIUM:-}" ] && ! command -v chromium >/dev/null; then
  apt-get update -q
  DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends chromium
fi
export CONSOLE_TOOLS=${CONSOLE_TOOLS:-$(realpath -m "${CARGO_TARGET_DIR:-target}/services/console")}
if [ ! -x "$CONSOLE_TOOLS/node_modules/.bin/eslint" ]; then
  mkdir -p "$CONSOLE_TOOLS"
  npm install --prefix "$CONSOLE_TOOLS" --ignore-scripts --no-audit --no-fund \
    @eslint/js@9.39.1 eslint@9.39.1 globals@17.14.0 playwright-core@1.64.1 prettier@3.6.2 \
    typescript@5.9.3
fi

git ls-files -z '*.js' '*.mjs' '*.cjs' |
  xargs -0 "$CONSOLE_TOOLS/node_modules/.bin/eslint" --config .ci/eslint.config.mjs --max-warnings 0
"$CONSOLE_TOOLS/node_modules/.bin/prettier" --print-width 100 --check \
  '{net,tests}/http/console/**/*.{js,mjs,ts}'
"$CONSOLE_TOOLS/node_modules/.bin/tsc" --checkJs --strict --project net/http/console
