/* SPDX-License-Identifier: MIT */
/* What any timing needs of the CPU: pinning, clocks and counters. Depends only on libc. */
#ifndef TCPROF_CPU_H
#define TCPROF_CPU_H

#include <errno.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#define GROUP_SIZE 4
#define CLOCK_SAMPLES 9
#define ADDITIONS 100

static inline uint64_t now_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static inline int by_value(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

/* Sorts the values. */
static inline double median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), by_value);
	return values[count / 2];
}

/*
 * Returns the CPU, or -1 with errno. A negative `cpu` means the second one allowed: the first takes
 * the most interrupts, and the last ones of a hybrid CPU are its small cores.
 */
static inline int pin_to_cpu(int cpu)
{
	cpu_set_t set;

	if (cpu < 0) {
		if (sched_getaffinity(0, sizeof(set), &set))
			return -1;
		for (int i = 0, seen = 0; i < CPU_SETSIZE && seen < 2; i++) {
			if (CPU_ISSET(i, &set)) {
				cpu = i;
				seen++;
			}
		}
	}
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	return sched_setaffinity(0, sizeof(set), &set) ? -1 : cpu;
}

/*
 * Times a chain of dependent additions, which take one cycle each. They add a register, because
 * some cores fold the addition of a constant away.
 */
static inline double core_clock_ghz(void)
{
	const int loops = 2000;
	double samples[CLOCK_SAMPLES];

	for (int i = 0; i < CLOCK_SAMPLES; i++) {
		uint64_t start = now_ns(CLOCK_MONOTONIC), sum = start;

		for (int loop = 0; loop < loops; loop++)
			__asm__ volatile(".rept %c2; add %1, %0; .endr"
					 : "+&r"(sum)
					 : "r"(start), "i"(ADDITIONS));
		samples[i] = (double)loops * ADDITIONS / (now_ns(CLOCK_MONOTONIC) - start + 1);
	}
	return median(samples, CLOCK_SAMPLES);
}

/*
 * The time of a fixed piece of work that needs the core's whole width. It slows down with the
 * clock, and also when the SMT sibling is busy, which nothing in a virtual machine shows.
 */
static inline double control_ns(void)
{
	const int loops = 2000;
	double samples[CLOCK_SAMPLES];

	for (int i = 0; i < CLOCK_SAMPLES; i++) {
		uint64_t start = now_ns(CLOCK_MONOTONIC);

		for (int loop = 0; loop < loops; loop++)
			__asm__ volatile(".p2align 6; .rept 256; xor %%eax, %%eax; .endr" ::
						 : "rax", "cc");
		samples[i] = (double)(now_ns(CLOCK_MONOTONIC) - start) / loops;
	}
	return median(samples, CLOCK_SAMPLES);
}

struct event {
	const char *name;
	uint32_t type;
	uint64_t config;
};

static const struct event HARDWARE_EVENTS[GROUP_SIZE] = {
	{"cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
	{"instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS},
	{"branches", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS},
	{"branch_misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES},
};

/* These take the same path on a machine without counters. */
static const struct event SOFTWARE_EVENTS[GROUP_SIZE] = {
	{"task_clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK},
	{"page_faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS},
	{"context_switches", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES},
	{"migrations", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS},
};

/* Events of this thread that are scheduled together. Starts zeroed. */
struct counter_group {
	int leader;
	size_t count;
	const char *names[GROUP_SIZE];
};

/* As read(2) gives it. */
struct counter_reading {
	uint64_t count, enabled, running, values[GROUP_SIZE];
};

/* False, with errno, if the first event cannot be counted. Any other such event is left out. */
static inline bool open_counters(struct counter_group *group, const struct event *events,
				 bool user_only)
{
	for (size_t i = 0; i < GROUP_SIZE; i++) {
		struct perf_event_attr attr = {
			.type = events[i].type,
			.size = sizeof(attr),
			.config = events[i].config,
			.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED |
				       PERF_FORMAT_TOTAL_TIME_RUNNING,
			.exclude_kernel = user_only,
			.exclude_hv = user_only,
		};
		int fd = syscall(SYS_perf_event_open, &attr, 0, -1, i ? group->leader : -1,
				 PERF_FLAG_FD_CLOEXEC);

		if (!i && fd < 0)
			return false;
		if (!i)
			group->leader = fd;
		if (fd >= 0)
			group->names[group->count++] = events[i].name;
	}
	return true;
}

/* A group that was never opened reads as one that never ran. */
static inline bool read_counters(const struct counter_group *group, struct counter_reading *reading)
{
	*reading = (struct counter_reading){};
	return !group->count || read(group->leader, reading, sizeof(*reading)) > 0;
}

/*
 * What event `index` counted between two readings. -1 if it was throttled or multiplexed for any of
 * that time: a batch is too short for scaling to be right.
 */
static inline double counted(const struct counter_reading *before,
			     const struct counter_reading *after, size_t index)
{
	uint64_t running = after->running - before->running;

	if (!running || running != after->enabled - before->enabled)
		return -1;
	return after->values[index] - before->values[index];
}

#endif
