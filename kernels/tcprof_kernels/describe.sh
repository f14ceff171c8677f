#!/bin/sh
# Prints "file:line" facts about this kernel, with few processes: each is slow to start under emulation.
uname -m
grep -s -H . /proc/sys/kernel/osrelease /proc/cmdline \
	/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor /sys/devices/system/cpu/vulnerabilities/* \
	/proc/sys/net/core/bpf_jit_enable /proc/sys/net/core/bpf_jit_harden /proc/sys/net/core/bpf_jit_kallsyms \
	/proc/sys/kernel/bpf_stats_enabled /proc/sys/kernel/kptr_restrict \
	/proc/sys/kernel/perf_event_paranoid /proc/sys/kernel/unprivileged_bpf_disabled
grep -s -h -e '^vendor_id' -e '^cpu family' -e '^model' -e '^stepping' -e '^microcode' -e '^flags' \
	-e '^Speculation_Store_Bypass' /proc/cpuinfo /proc/self/status
exit 0
