#!/bin/sh
# Builds a static libbpf from the distribution's newest kernel source package, for a distribution whose own
# is too old, and puts it where tcprof looks first. Needs no root.
#
# Usage: build-libbpf.sh [linux-source-*.deb]
set -eu

fail() {
	printf 'build-libbpf: %s\n' "$@" >&2
	exit 1
}

install='Run: sudo apt install make gcc python3 libelf-dev zlib1g-dev xz-utils bzip2'
for tool in make cc python3 dpkg-deb; do
	command -v "$tool" >/dev/null || fail "$tool was not found." "$install"
done

source=$(sh "$(dirname "$0")/linux-source.sh" "$@")
grep -q libbpf_bpf_map_type_str "$source/tools/lib/bpf/libbpf.h" ||
	fail "the libbpf in $source is older than 1.0." \
		"Name a package of Linux 6.1 or later: sh $0 linux-source-VERSION.deb"

cache=${source%/*}
work=$(mktemp -d "$cache/.libbpf.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM HUP

echo building
mkdir -p "$work/objects" "$work/libbpf/include/linux"
if ! MAKEFLAGS='' make -C "$source/tools/lib/bpf" -j"$(nproc)" OUTPUT="$work/objects/" EXTRA_CFLAGS="${CFLAGS:--O2}" \
	DESTDIR="$work/libbpf" prefix= "$work/objects/libbpf.a" install_headers >"$work/log" 2>&1; then
	tail -n 20 "$work/log" >&2
	fail 'the build failed.' "$install"
fi
# Its own archive has one member, and the runner's --wrap sees only calls from one member to another.
rm "$work/objects/staticobjs/libbpf-in.o"
ar rcs "$work/libbpf/libbpf.a" "$work"/objects/staticobjs/*.o
# Its headers use names that the distribution's own kernel headers may be too old for.
cp "$source"/tools/include/uapi/linux/bpf*.h "$source/tools/include/uapi/linux/btf.h" "$work/libbpf/include/linux"

rm -rf "$cache/libbpf"
mv -T "$work/libbpf" "$cache/libbpf"
echo "built $cache/libbpf/libbpf.a"
