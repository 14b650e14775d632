#!/bin/sh
# Unpacks NATS and Valkey under the directory given, and changes nothing outside it.
# NATS_SERVER and VALKEY_SERVER name binaries to use instead.
set -eu

if [ $# -ne 1 ]; then
    echo "usage: $0 DIR" >&2
    exit 2
fi
mkdir -p "$1"
peers=$(cd "$1" && pwd)

fail() {
    echo "$1" >&2
    exit 1
}

# Debian stable's nats-server predates asynchronous persistence and fast batches.
# So this takes unstable's, through an apt state of its own.
install_nats() {
    advice="or set NATS_SERVER to a nats-server of version 2.14 or later"
    command -v apt-get >/dev/null || fail "cannot install NATS without apt-get; use Debian, $advice"
    # shellcheck disable=SC2016 # apt expands the field, not the shell.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' |
        grep '/debian/$' | head -n 1)
    [ -n "$mirror" ] || fail "apt knows no Debian mirror; add one, $advice"

    state=$peers/apt
    mkdir -p "$state/lists/partial" "$state/cache/archives/partial" "$state/parts"
    : >"$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" \
        >"$state/sources.list"
    set -- -qq -o Dir::Etc::SourceList="$state/sources.list" \
        -o Dir::Etc::SourceParts="$state/parts" -o Dir::State::Lists="$state/lists" \
        -o Dir::State::status="$state/status" -o Dir::Cache="$state/cache" \
        -o APT::Sandbox::User="$(id -un)"
    apt-get "$@" update
    (cd "$state" && apt-get "$@" download nats-server/sid)
    dpkg-deb -x "$state"/nats-server_*.deb "$peers/nats"
    rm -r "$state"
}

install_valkey() {
    command -v micromamba >/dev/null ||
        fail "cannot install Valkey without micromamba; install it, or set VALKEY_SERVER"
    micromamba create -q -y -p "$peers/valkey" -c conda-forge valkey-server
}

[ -n "${NATS_SERVER:-}" ] || [ -x "$peers/nats/usr/sbin/nats-server" ] || install_nats
[ -n "${VALKEY_SERVER:-}" ] || [ -x "$peers/valkey/bin/valkey-server" ] || install_valkey
