// SPDX-License-Identifier: MIT
/* What there is room for: the CPUs and the memory of this machine, and the entries of maps. */
#include <limits.h>
#include <sys/param.h>
#include "capacity.h"
#include "commands.h"
#include "cpu.h"
#include "loads.h"
#include "reply.h"

#define CGROUPS "/sys/fs/cgroup"

/* Returns the number in the first line of a file that fits the format, or else UINT64_MAX. */
static uint64_t number_in(const char *path, const char *format)
{
	FILE *file = fopen(path, "re");
	unsigned long long value = UINT64_MAX;
	char line[256];

	while (file && fgets(line, sizeof(line), file) && sscanf(line, format, &value) != 1)
		;
	if (file)
		fclose(file);
	return value;
}

static uint64_t of_cgroup(const char *cgroup, const char *file, const char *format)
{
	char path[2 * PATH_MAX];

	snprintf(path, sizeof(path), CGROUPS "%s/%s", cgroup, file);
	return number_in(path, format);
}

/* The cached pages of files count as used, but the kernel drops them when it must. */
static uint64_t left_in_cgroup(const char *cgroup)
{
	uint64_t limit = of_cgroup(cgroup, "memory.max", "%llu");
	uint64_t used = of_cgroup(cgroup, "memory.current", "%llu");

	if (limit == UINT64_MAX)
		return limit;
	used -= MIN(used, of_cgroup(cgroup, "memory.stat", "active_file %llu"));
	used -= MIN(used, of_cgroup(cgroup, "memory.stat", "inactive_file %llu"));
	return limit - MIN(limit, used);
}

/* Maps are charged to the cgroup of the process that makes them, and to all above it. */
uint64_t available_memory(void)
{
	uint64_t least = number_in("/proc/meminfo", "MemAvailable: %llu") << 10;
	FILE *file = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX];

	while (file && fgets(line, sizeof(line), file)) {
		if (strncmp(line, "0::", 3))
			continue;
		for (char *end = strchr(line, '\n'); end; end = strrchr(line, '/')) {
			*end = 0;
			least = MIN(least, left_in_cgroup(line + 3));
		}
	}
	if (file)
		fclose(file);
	return least;
}

/*
 * capacity [FIRST_CPU]. The memory that is free, and the allowed CPUs in the order in which to use
 * them: every core before any SMT sibling.
 */
COMMAND(capacity, 0)
{
	cpu_set_t left, cores;
	const char *comma = "";
	int cpu;

	if (sched_getaffinity(0, sizeof(left), &left))
		fail("cannot tell which CPUs are allowed");
	cores = left;
	cpu = words[0] ? (int)number(words[0]) : best_cpu(&left);
	reply_begin("capacity");
	reply_number("memory", available_memory());
	reply_number("possible_cpus", libbpf_num_possible_cpus());
	printf(",\"cpus\":[");
	for (;; comma = ",") {
		cpu_set_t siblings = siblings_of(cpu);

		printf("%s%d", comma, cpu);
		CPU_CLR(cpu, &left);
		CPU_SET(cpu, &siblings);
		CPU_AND(&siblings, &siblings, &cores);
		CPU_XOR(&cores, &cores, &siblings);
		if (!CPU_COUNT(&left))
			break;
		cpu = cpu_apart_from(cpu, CPU_COUNT(&cores) ? &cores : &left, true);
	}
	putchar(']');
	reply_end();
}

static bool is_hash(uint32_t type)
{
	return type == BPF_MAP_TYPE_HASH || type == BPF_MAP_TYPE_PERCPU_HASH ||
	       type == BPF_MAP_TYPE_LRU_HASH || type == BPF_MAP_TYPE_LRU_PERCPU_HASH;
}

/* Reports on a hash map, or on each inner map of a map of maps. */
static void count_entries(const char *name, int fd, uint64_t largest)
{
	struct bpf_map_info info = {};
	uint64_t entries = 0;
	bool is_outer;
	void *key;

	read_info(fd, &info, sizeof(info));
	is_outer =
		info.type == BPF_MAP_TYPE_ARRAY_OF_MAPS || info.type == BPF_MAP_TYPE_HASH_OF_MAPS;
	if (!is_outer && (!is_hash(info.type) || info.max_entries > largest))
		return;
	key = allocate(info.key_size);
	for (; !bpf_map_get_next_key(fd, entries ? key : NULL, key); entries++) {
		uint32_t id;
		int inner;

		if (!is_outer || bpf_map_lookup_elem(fd, key, &id) ||
		    (inner = bpf_map_get_fd_by_id(id)) < 0)
			continue;
		count_entries(name, inner, largest);
		close(inner);
	}
	free(key);
	if (is_outer)
		return;
	reply_begin("occupancy");
	reply_text("map", name);
	reply_number("id", info.id);
	reply_number("entries", entries);
	reply_number("max_entries", info.max_entries);
	reply_number("evicts", info.type == BPF_MAP_TYPE_LRU_HASH ||
				       info.type == BPF_MAP_TYPE_LRU_PERCPU_HASH);
	reply_end();
}

/* occupancy HANDLE LARGEST. Counts the entries of each hash map that has room for at most LARGEST.
 */
COMMAND(occupancy, 2)
{
	struct load *load = find_load(words[0]);

	for (size_t i = 0; load && i < load->map_count; i++)
		if (load->maps[i].fd >= 0)
			count_entries(load->maps[i].name, load->maps[i].fd, number(words[1]));
}
