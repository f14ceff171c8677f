#!/bin/sh
# Builds a bpftool that has `prog profile` and `prog dump jited`, which Debian's own lacks, from the
# distribution's kernel source package, and puts it where tcprof looks first. Needs no root.
#
# Usage: build-bpftool.sh [linux-source-*.deb]
set -eu

fail() {
	printf 'build-bpftool: %s\n' "$@" >&2
	exit 1
}

bin=${TCPROF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tcprof}/bin
if [ -x "$bin/bpftool" ]; then
	echo "$bin/bpftool is already built"
	exit 0
fi

install='Run: sudo apt install make gcc clang llvm llvm-dev libelf-dev zlib1g-dev xz-utils'
for tool in make cc clang llvm-config llvm-strip xz dpkg-deb; do
	command -v "$tool" >/dev/null || fail "$tool was not found." "$install"
done
btf=${VMLINUX_BTF:-/sys/kernel/btf/vmlinux}
[ -r "$btf" ] || fail "$btf is missing, and the profiler is compiled against it." \
	'Set VMLINUX_BTF to the vmlinux of any kernel that was built with BTF.'

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM HUP

source=$(sh "$(dirname "$0")/linux-source.sh" "$@")
cp -a "$source/." "$work"

echo building
tree=$work/tools/bpf/bpftool
if ! MAKEFLAGS='' make -C "$tree" -j"$(nproc)" VMLINUX_BTF="$btf" >"$work/log" 2>&1; then
	tail -n 20 "$work/log" >&2
	fail 'the build failed.' "$install"
fi
# The build leaves out whatever it finds no compiler or library for, and still succeeds.
features=$("$tree/bpftool" -j version)
for feature in skeletons llvm; do
	case $features in
	*"\"$feature\":true"*) ;;
	*) fail "the build came out without $feature." "$install" ;;
	esac
done

mkdir -p "$bin"
llvm-strip -o "$bin/.bpftool.$$" "$tree/bpftool"
mv "$bin/.bpftool.$$" "$bin/bpftool"
echo "built $bin/bpftool"
