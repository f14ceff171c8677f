// SPDX-License-Identifier: MIT
/*
 * Prints what cpu.h makes of the CPUs in ./allowed and the sysfs in ./sys: the CPU to time on, the
 * one to keep apart from it, and the config with which instructions are counted on CPU argv[1].
 */
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

static int current_cpu;
static unsigned long long configs[4], opened;

#define SYSFS "sys"
#define sched_getcpu() current_cpu
#define syscall(number, attr, ...) (configs[opened++] = (attr)->config, 3)
#include "cpu.h"

int main(int argc, char **argv)
{
	cpu_set_t allowed = listed_cpus("allowed");
	struct counter_group group = {};
	int timed = best_cpu(&allowed);

	current_cpu = atoi(argv[argc - 1]);
	open_counters(&group, HARDWARE_EVENTS, false);
	printf("%d %d %llu\n", timed, cpu_apart_from(timed, &allowed, false), configs[1]);
	return 0;
}
