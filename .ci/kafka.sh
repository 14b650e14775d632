#!/usr/bin/env bash
# Sourced by .ci/run, after tables.sh, whose Python it adds to. It installs the stock Kafka clients,
# names them in KAFKA_PYTHON and KAFKA_NODE_MODULES, and checks the tests' Python.

if ! command -v kcat >/dev/null; then
  apt-get update -q
  DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends kcat
fi

export KAFKA_PYTHON=$TABLE_READERS
# The last four are kafka-python's codecs.
"$KAFKA_PYTHON" -m pip install -q confluent-kafka==2.16.1 kafka-python==3.0.12 \
  cramjam==2.14.0 lz4==4.4.5 python-snappy==0.7.3 zstandard==0.25.0

kafkajs=$(realpath -m "${CARGO_TARGET_DIR:-target}/services/kafkajs")
export KAFKA_NODE_MODULES=$kafkajs/node_modules
if [ ! -d "$KAFKA_NODE_MODULES/kafkajs" ]; then
  npm install --prefix "$kafkajs" --ignore-scripts --no-audit --no-fund --no-package-lock kafkajs@2.2.4
fi

"$KAFKA_PYTHON" -m ruff format --no-cache --line-length 100 --check tests/kafka
"$KAFKA_PYTHON" -m ruff check --no-cache --line-length 100 tests/kafka
# The clients' own annotations are missing or incomplete.
"$KAFKA_PYTHON" -m mypy --strict --cache-dir "$kafkajs/mypy" --ignore-missing-imports \
  --implicit-reexport --untyped-calls-exclude confluent_kafka tests/kafka/stock
