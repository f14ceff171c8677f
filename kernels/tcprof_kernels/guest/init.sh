#!/bin/sh
# A guest's first process. ttyS0 is the console, and ttyS1 is the agent's line to tcprof.
export PATH=/bin HOME=/tmp XTABLES_LIBDIR=/xtables

give_up() {
	echo "tcprof: $*"
	# stty waits until the console has sent that.
	stty -F /dev/console sane
	reboot -f
}

# One process for all of /etc/fstab, because each is slow to start under emulation.
mount -a 2>/mount.log
[ -e /proc/self ] || give_up "it lacks CONFIG_PROC_FS"
[ -e /sys/kernel ] || give_up "it lacks CONFIG_SYSFS"
[ -c /dev/null ] || give_up "it lacks CONFIG_DEVTMPFS"
{
	ip link set lo up
	# Older kernels start with both off.
	echo 1 >/proc/sys/net/core/bpf_jit_enable
	echo 1 >/proc/sys/net/core/bpf_jit_kallsyms
} 2>/dev/null

# shellcheck source=../agent.sh
. /agent.sh

# The window is a stretch of memory that the kernel leaves alone and that tcprof shares. See boot.py.
# has_window WINDOW_END. A kernel without PCI does not list the window, but its RAM starts again after it.
has_window() {
	true </dev/mem && grep -q "^$1-.* : System RAM" /proc/iomem
	answer $?
} 2>/dev/null

# to_window NAME BLOCK_SIZE WINDOW_BLOCK FILE_BLOCK
to_window() {
	dd if="./$1" of=/dev/mem bs="$2" seek="$3" skip="$4" count=1 conv=notrunc 2>/dev/null
	answer $?
}

# from_window NAME WINDOW_START SIZE
from_window() {
	dd if=/dev/mem bs="$3" skip="$2" count=1 iflag=skip_bytes >>"./$1" 2>/dev/null
	answer $?
}

# inflate NAME PACKED and deflate NAME PACKED, for a guest that has only its slow serial line.
inflate() {
	gzip -d <"./$2" >>"./$1"
	answer $?
}

deflate() {
	gzip <"./$1" >"./$2"
	answer $?
}

# unpack WINDOW_START, and then the size of each block of a cpio archive as it enters the window, and "end".
unpack() {
	answer 0
	{
		while read -r size && [ "$size" != end ]; do
			dd if=/dev/mem bs="$size" skip="$1" count=1 iflag=skip_bytes 2>/dev/null
			answer $? >&4
		done | (cd / && exec cpio -i -u >/dev/null 2>&1)
	} 4>&1
	answer $?
}

# Up to here, a guest is the same for every job, and may be saved.
begin_job() {
	for module in /modules/*.ko; do
		[ ! -e "$module" ] || insmod "$module" || give_up "it cannot load the module ${module#*-}"
	done >&2
	while read -r name value; do
		[ -e "/proc/sys/$name" ] || give_up "it has no sysctl $name"
		echo "$value" >"/proc/sys/$name" || give_up "it refuses the value $value for the sysctl $name"
	done </etc/sysctls >&2
	answer ready
}

stty -F /dev/ttyS1 raw -echo clocal 115200 || give_up "it has no second serial port: CONFIG_SERIAL_8250_RUNTIME_UARTS"
serve /job </dev/ttyS1 >/dev/ttyS1
