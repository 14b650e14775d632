#!/usr/bin/env bash
# Sourced by .ci/run. It installs etcd, names it in ETCD_SERVER, and defines the step `failover`.

if [ -z "${ETCD_SERVER:-}" ]; then
  etcd=$(realpath -m "${CARGO_TARGET_DIR:-target}/services/etcd")
  [ -x "$etcd/bin/etcd" ] || micromamba create -q -y -p "$etcd" -c conda-forge etcd
  export ETCD_SERVER=$etcd/bin/etcd
fi

# Appends must resume within the lease and two seconds. It is timed, so nothing may run beside it.
failover() {
  local report
  # shellcheck disable=SC2016 # The example sets these variables.
  report=$(STRANDLOG=$1 examples/cluster.sh sh -c 'unset STRANDLOG_SERVER
    exec "$0" bench failover --etcd "$ETCD_URL" --store "$STORE_URL-bench" \
      --lease 2s --records 200000 --keys 10000 --memory 256MiB' "$1")
  echo "$report"
  ! grep -q MISSED <<<"$report"
}
