/* SPDX-License-Identifier: MIT */
/* What any timing needs of the CPU: pinning, clocks and counters. Depends only on libc. */
#ifndef TCPROF_CPU_H
#define TCPROF_CPU_H

#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#define GROUP_SIZE 4
#define CLOCK_SAMPLES 9
#define ADDITIONS 100
#ifndef SYSFS
#define SYSFS "/sys"
#endif
#define PMUS SYSFS "/bus/event_source/devices"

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

/* Reads a list such as "0-3,8". Empty if there is no such file. */
static inline cpu_set_t listed_cpus(const char *path)
{
	FILE *file = fopen(path, "re");
	int first, last;
	cpu_set_t set;

	CPU_ZERO(&set);
	while (file && fscanf(file, "%d", &first) == 1) {
		if (fscanf(file, "-%d", &last) != 1)
			last = first;
		for (int cpu = first; cpu <= last; cpu++)
			CPU_SET(cpu, &set);
		fgetc(file);
	}
	if (file)
		fclose(file);
	return set;
}

/* The hardware threads of a CPU's core. */
static inline cpu_set_t siblings_of(int cpu)
{
	char path[128];

	snprintf(path, sizeof(path),
		 SYSFS "/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
	return listed_cpus(path);
}

/*
 * The allowed CPU that is best kept apart from `other`: on another core, or else its SMT sibling.
 * Being a big core of a hybrid CPU counts for more than that if `timed`, and otherwise for less.
 * topology.py has the same rule.
 */
static inline int cpu_apart_from(int other, const cpu_set_t *allowed, bool timed)
{
	cpu_set_t big = listed_cpus(PMUS "/cpu_core/cpus"), core = siblings_of(other);
	int best = other, best_score = -1;

	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		int apart = cpu == other ? 0 : CPU_ISSET(cpu, &core) ? 2 : 4;
		int score = apart + (CPU_ISSET(cpu, &big) ? (timed ? 8 : 1) : 0);

		if (CPU_ISSET(cpu, allowed) && score > best_score) {
			best = cpu;
			best_score = score;
		}
	}
	return best;
}

/* Chooses the CPU to time on. The first takes the most interrupts. */
static inline int best_cpu(const cpu_set_t *allowed)
{
	int first = 0;

	while (!CPU_ISSET(first, allowed))
		first++;
	return cpu_apart_from(first, allowed, true);
}

/* What a hardware event's config needs so as to count on this CPU. Without it, only big cores do.
 */
static inline uint64_t pmu_bits(int cpu)
{
	DIR *pmus = opendir(PMUS);
	unsigned int type = 0;
	struct dirent *pmu;

	while (pmus && (pmu = readdir(pmus))) {
		char path[512];
		cpu_set_t cpus;
		FILE *file;

		if (strncmp(pmu->d_name, "cpu_", strlen("cpu_")))
			continue;
		snprintf(path, sizeof(path), PMUS "/%s/cpus", pmu->d_name);
		cpus = listed_cpus(path);
		snprintf(path, sizeof(path), PMUS "/%s/type", pmu->d_name);
		if (!CPU_ISSET(cpu, &cpus) || !(file = fopen(path, "re")))
			continue;
		if (fscanf(file, "%u", &type) != 1)
			type = 0;
		fclose(file);
	}
	if (pmus)
		closedir(pmus);
	return (uint64_t)type << 32;
}

/* Returns the CPU, or -1 with errno. A negative `cpu` means the best one allowed. */
static inline int pin_to_cpu(int cpu)
{
	cpu_set_t set;

	if (cpu < 0) {
		if (sched_getaffinity(0, sizeof(set), &set))
			return -1;
		cpu = best_cpu(&set);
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

/* Software events exercise the same code on a machine without counters. */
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

/* A group's counts, as read(2) gives them. */
struct counter_reading {
	uint64_t count, enabled, running, values[GROUP_SIZE];
};

/*
 * For a thread that is pinned. False, with errno, if the first event cannot be counted. Any other
 * such event is left out.
 */
static inline bool open_counters(struct counter_group *group, const struct event *events,
				 bool user_only)
{
	uint64_t pmu = pmu_bits(sched_getcpu());

	for (size_t i = 0; i < GROUP_SIZE; i++) {
		struct perf_event_attr attr = {
			.type = events[i].type,
			.size = sizeof(attr),
			.config =
				events[i].config | (events[i].type == PERF_TYPE_HARDWARE ? pmu : 0),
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
