#!/usr/bin/env bash
# Builds a Debian package, and prints its path: packaging/deb.sh [BINARY [DIRECTORY]]
# Without BINARY it builds a release. It needs dpkg-dev.
set -euo pipefail
umask 022
here=$(realpath "$(dirname "$0")")
target=$(realpath -m "${CARGO_TARGET_DIR:-$here/../target}")
if [ $# -eq 0 ]; then
  cargo build --release --locked --package strandlog --manifest-path "$here/../Cargo.toml"
fi
binary=$(realpath "${1:-$target/release/strandlog}")
out=$(realpath -m "${2:-$target/debian}")
version=$("$binary" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/root
share=$root/usr/share

install -Ds "$binary" "$root/usr/bin/strandlog"
install -Dm644 "$here/strandlog.service" -t "$root/usr/lib/systemd/system"
install -Dm644 "$here/strandlog.toml" -t "$root/etc/strandlog"
install -Dm644 "$here/../LICENSE" "$share/doc/strandlog/copyright"
install -Dm644 "$here/alerts.yml" "$here"/../docs/* -t "$share/doc/strandlog"
"$binary" man "$share/man/man1"
gzip -9n "$share"/man/man1/*
for pair in bash:bash-completion/completions/strandlog zsh:zsh/vendor-completions/_strandlog \
  fish:fish/vendor_completions.d/strandlog.fish; do
  "$binary" completions "${pair%:*}" | install -Dm644 /dev/stdin "$share/${pair#*:}"
done

# dpkg-shlibdeps works only beside a control file.
install -Dm644 /dev/null "$stage/debian/control"
libraries=$(cd "$stage" && dpkg-shlibdeps -O "$root/usr/bin/strandlog" 2>/dev/null)
install -D "$here"/debian/* -t "$root/DEBIAN"
echo /etc/strandlog/strandlog.toml >"$root/DEBIAN/conffiles"
cat >"$root/DEBIAN/control" <<END
Package: strandlog
Version: $version
Architecture: $architecture
Maintainer: ${DEB_MAINTAINER:-The Strandlog project}
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: ${libraries#shlibs:Depends=}, passwd
Section: net
Priority: optional
Description: durable broker of keyed streams
 Each key is an ordered stream, each record is acknowledged on its own,
 and a stuck record blocks only its key.
END

package=$out/strandlog_${version}_$architecture.deb
mkdir -p "$out"
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >&2
echo "$package"
