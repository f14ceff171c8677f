#!/bin/sh
# Prints the folder, in tcprof's cache, that holds the parts of the distribution's kernel source that bpftool
# and the tail call selftests are built from. It is fetched once, or unpacked again from a given package.
#
# Usage: linux-source.sh [linux-source-*.deb]
set -eu

fail() {
	printf 'linux-source: %s\n' "$@" >&2
	exit 1
}

cache=${TCPROF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tcprof}
tree=$cache/linux-source
if [ $# -eq 0 ] && [ -d "$tree" ]; then
	echo "$tree"
	exit 0
fi

mkdir -p "$cache"
work=$(mktemp -d "$cache/.linux-source.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM HUP

if [ $# -eq 0 ]; then
	package=$(apt-cache pkgnames linux-source- | grep -E '^linux-source-[0-9.]+$' | sort -V | tail -n 1)
	[ -n "$package" ] || fail 'apt knows no linux-source package.' 'Run: sudo apt update'
	echo "fetching $package" >&2
	(cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package" >&2)
	set -- "$work"/*.deb
fi

echo "unpacking ${1##*/}" >&2
archive=$(dpkg-deb --fsys-tarfile "$1" | tar -tv | grep -E '^-.*\.tar\.(xz|bz2)$' | sed 's/.* //' | head -n 1)
[ -n "$archive" ] || fail "$1 holds no kernel source."
case $archive in
*.xz) decompress='xz -T0' ;;
*) decompress=bzip2 ;;
esac
mkdir "$work/tree"
dpkg-deb --fsys-tarfile "$1" | tar -xO "$archive" |
	tar -x -C "$work/tree" -I "$decompress" --strip-components=1 --wildcards --no-wildcards-match-slash \
		'*/kernel/bpf/disasm.[ch]' '*/scripts/bpf_doc.py' '*/tools/arch' '*/tools/bpf/bpftool' \
		'*/tools/build' '*/tools/include' '*/tools/lib' '*/tools/scripts' \
		'*/tools/testing/selftests/bpf/*.h' '*/tools/testing/selftests/bpf/progs/*.h' \
		'*/tools/testing/selftests/bpf/progs/tailcall*.c'
rm -rf "$tree"
mv -T "$work/tree" "$tree"
echo "$tree"
