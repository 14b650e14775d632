#!/usr/bin/env bash
# A cluster on this machine: etcd, MinIO and three nodes, on loopback and in a temporary directory.
#
#   examples/cluster.sh             runs until Ctrl-C
#   examples/cluster.sh COMMAND…    runs COMMAND against it, and ends with its exit code
#
# COMMAND gets STRANDLOG_SERVER, ETCD_URL, STORE_URL and the AWS_ variables.
# STRANDLOG, ETCD_SERVER and MINIO_SERVER name the programs, if they are not on the PATH.
# It takes the first six free ports from FIRST_PORT on, by default 7420.
set -euo pipefail

strandlog=${STRANDLOG:-strandlog} etcd=${ETCD_SERVER:-etcd} minio=${MINIO_SERVER:-minio}
lacking=0
need() {
  command -v "$1" >/dev/null && return
  echo "error: $1 is missing; $2" >&2
  lacking=1
}
need "$strandlog" "install it with 'cargo install --locked --path .', or name it in STRANDLOG"
need "$etcd" "install Debian's etcd-server or conda-forge's etcd, or name it in ETCD_SERVER"
need "$minio" "install conda-forge's minio-server, or name it in MINIO_SERVER"
need curl "install it"
[ "$lacking" = 0 ] || exit 1

# Settings that are meant for a real server, etcd or bucket must not reach these.
unset "${!STRANDLOG_@}" "${!AWS_@}" "${!ETCD_@}" "${!MINIO_@}"
export no_proxy=127.0.0.1 NO_PROXY=127.0.0.1

addresses=()
for ((port = ${FIRST_PORT:-7420}; ${#addresses[@]} < 6; port++)); do
  grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$port") [0-9A-F:]+ 0A " /proc/net/tcp{,6} ||
    addresses+=("127.0.0.1:$port")
done
nodes=("${addresses[@]:0:3}") s3=${addresses[3]} peers=http://${addresses[5]}
export ETCD_URL=http://${addresses[4]} STORE_URL=s3://strandlog/example
export AWS_ENDPOINT_URL_S3=http://$s3 AWS_REGION=us-east-1
export AWS_ACCESS_KEY_ID=example AWS_SECRET_ACCESS_KEY=example-secret

dir=$(mktemp -d -t strandlog-cluster.XXXXXX)
clean_up() {
  # Their data goes too, so there is nothing to stop cleanly for.
  local running
  mapfile -t running < <(jobs -p)
  { kill -KILL "${running[@]}" || true; wait; } 2>/dev/null
  rm -rf "$dir"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

declare -A pids
start() {
  "${@:2}" >"$dir/$1.log" 2>&1 </dev/null &
  pids[$1]=$!
}
# Waits until the rest of its arguments succeed, for as long as the process named first runs.
await() {
  local deadline=$((SECONDS + 60))
  until "${@:2}" >/dev/null 2>&1; do
    if ! kill -0 "${pids[$1]}" 2>/dev/null || ((SECONDS > deadline)); then
      echo "error: $1 did not start; its log ends:" >&2
      tail -n 5 "$dir/$1.log" >&2
      exit 1
    fi
    sleep 0.1
  done
}

start etcd "$etcd" --name only --data-dir "$dir/etcd" \
  --listen-client-urls "$ETCD_URL" --advertise-client-urls "$ETCD_URL" \
  --listen-peer-urls "$peers" --initial-advertise-peer-urls "$peers" --initial-cluster "only=$peers"
start minio env MINIO_ROOT_USER="$AWS_ACCESS_KEY_ID" MINIO_ROOT_PASSWORD="$AWS_SECRET_ACCESS_KEY" \
  MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off \
  "$minio" server "$dir/minio" --address "$s3" --quiet
await etcd curl --fail --max-time 5 "$ETCD_URL/health"
await minio curl --fail --max-time 5 -X PUT "$AWS_ENDPOINT_URL_S3/strandlog" \
  --aws-sigv4 "aws:amz:$AWS_REGION:s3" -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
  -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD'

for n in 1 2 3; do
  start "node$n" "$strandlog" serve --etcd "$ETCD_URL" --store "$STORE_URL" \
    --listen "${nodes[n - 1]}" --data "$dir/node$n" --shards 6 --memory 256MiB
done
for n in 1 2 3; do
  await "node$n" grep -q '^strandlog ready on ' "$dir/node$n.log"
done
export STRANDLOG_SERVER=${nodes[0]},${nodes[1]},${nodes[2]}

if [ $# -gt 0 ]; then
  "$@"
  exit
fi
cat <<EOF
Three nodes are up. Their data and logs are in $dir. In another terminal, try:

  export STRANDLOG_SERVER=$STRANDLOG_SERVER
  $strandlog cluster status
  $strandlog append orders/bid/42 created
  kill -9 ${pids[node1]}    # the first node; the others take its shards once its lease has run out
  $strandlog append orders/bid/42 filled
  $strandlog read 'orders/**'
  $strandlog cluster drain ${nodes[1]}

Ctrl-C stops them all and removes the data.
EOF
wait
