// SPDX-License-Identifier: MIT
/* Filling maps, from files in which each entry is its length, its key, and its values. */
#include <net/if.h>
#include <sched.h>
#include "commands.h"
#include "deferred.h"
#include "entries.h"
#include "reply.h"

#define BATCH_BYTES (256 << 10)
/* An LRU map that still has this many of its first entries has evicted none. */
#define OLDEST 4096

struct batch new_batch(enum bpf_map_type type, uint32_t key_size, uint32_t value_size)
{
	bool per_cpu = type == BPF_MAP_TYPE_PERCPU_ARRAY || type == BPF_MAP_TYPE_PERCPU_HASH ||
		       type == BPF_MAP_TYPE_LRU_PERCPU_HASH;
	struct batch batch = {.key_size = key_size, .value_size = value_size};

	batch.copies = per_cpu ? libbpf_num_possible_cpus() : 1;
	batch.stride = per_cpu ? (value_size + 7) / 8 * 8 : value_size;
	batch.room = BATCH_BYTES / (key_size + batch.copies * batch.stride) + 64;
	batch.keys = allocate((size_t)batch.room * key_size);
	batch.values = allocate(batch.room * batch.copies * batch.stride);
	return batch;
}

void free_batch(struct batch *batch)
{
	free(batch->keys);
	free(batch->values);
}

/* Reads the next entries of a file. Where an entry has too few values, they go round the CPUs. */
static bool read_batch(FILE *file, struct batch *batch)
{
	uint32_t size;

	for (batch->count = 0; batch->count < batch->room; batch->count++) {
		uint8_t *value = batch_value(batch, batch->count);
		size_t given, taken;

		if (!fread_unlocked(&size, sizeof(size), 1, file))
			break;
		given = size == batch->key_size + batch->value_size
				? 1
				: (size - batch->key_size) / batch->value_size;
		taken = given < batch->copies ? given : batch->copies;
		errno = 0;
		if (!given ||
		    !fread_unlocked(batch_key(batch, batch->count), batch->key_size, 1, file))
			fail("a file of entries is cut off");
		for (size_t cpu = 0; cpu < batch->copies; cpu++, value += batch->stride)
			if (cpu >= taken)
				memcpy(value, value - taken * batch->stride, batch->value_size);
			else if (!fread_unlocked(value, batch->value_size, 1, file))
				fail("a file of entries is cut off");
		if (given > taken)
			fseek(file, (given - taken) * batch->value_size, SEEK_CUR);
	}
	return batch->count;
}

static void refuse_entry(const struct map *map, size_t index, const uint8_t *value)
{
	bool of_devices = map->type == BPF_MAP_TYPE_DEVMAP || map->type == BPF_MAP_TYPE_DEVMAP_HASH;
	char name[IF_NAMESIZE];
	uint32_t device = 0;
	int error = errno;

	if (of_devices)
		memcpy(&device, value, sizeof(device));
	reply_begin("bad_entry");
	reply_number("errno", error);
	reply_text("map", map->name);
	reply_number("max_entries", map->max_entries);
	reply_number("index", index);
	reply_number("missing_device", device && !if_indextoname(device, name) ? device : 0);
	reply_end();
	exit(0);
}

static void fill(const struct map *map, FILE *file, struct batch *batch, size_t *total)
{
	/* A dump gives the id of the program that an entry runs, where an update takes a
	 * descriptor. */
	bool names_program = map->type == BPF_MAP_TYPE_DEVMAP || map->type == BPF_MAP_TYPE_CPUMAP ||
			     map->type == BPF_MAP_TYPE_DEVMAP_HASH;

	for (*total = 0; read_batch(file, batch); *total += batch->count) {
		uint32_t done = batch->count;

		if (!names_program &&
		    !bpf_map_update_batch(map->fd, batch->keys, batch->values, &done, NULL))
			continue;
		/* The kernel or the type of map takes no batches, or one entry is at fault. */
		for (uint32_t i = 0; i < batch->count; i++) {
			uint8_t *value = batch_value(batch, i);

			if (names_program)
				memset(value + 4, 0, map->value_size - 4);
			if (bpf_map_update_elem(map->fd, batch_key(batch, i), value, BPF_ANY))
				refuse_entry(map, *total + i, value);
		}
	}
}

/* Counts what the map lacks of the file's first `most` entries. `restore` puts that in again. */
static size_t find_lost(const struct map *map, FILE *file, struct batch *batch, size_t most,
			bool restore)
{
	void *scratch = allocate(batch->copies * batch->stride);
	size_t lost = 0;

	rewind(file);
	for (size_t seen = 0; seen < most && read_batch(file, batch);) {
		for (uint32_t i = 0; i < batch->count && seen < most; i++, seen++) {
			if (!bpf_map_lookup_elem(map->fd, batch_key(batch, i), scratch))
				continue;
			lost++;
			if (restore)
				bpf_map_update_elem(map->fd, batch_key(batch, i),
						    batch_value(batch, i), BPF_ANY);
		}
	}
	free(scratch);
	return lost;
}

/*
 * An LRU map hands a CPU its free elements 128 at a time, and evicts to make up that number. So a
 * map that is nearly full has lost entries, and that CPU holds as many free elements to restore
 * them with.
 */
static void check_lru(const struct map *map, FILE *file, struct batch *batch, size_t total)
{
	size_t lost;

	if (!find_lost(map, file, batch, OLDEST, false))
		return;
	find_lost(map, file, batch, total, true);
	lost = find_lost(map, file, batch, total, false);
	if (!lost)
		return;
	reply_begin("lost_entries");
	reply_text("map", map->name);
	reply_number("max_entries", map->max_entries);
	reply_number("given", total);
	reply_number("lost", lost);
	reply_end();
	exit(0);
}

/* Returns NULL if there is no such map, as in an object that libbpf gave up on. */
static struct map *created_map(struct load *load, const char *name)
{
	for (size_t i = 0; load && i < load->map_count; i++)
		if (!strcmp(load->maps[i].name, name))
			return create_map(load, &load->maps[i]) ? &load->maps[i] : NULL;
	return NULL;
}

/* entries HANDLE MAP FILE. Ends the script if the map refuses an entry, or does not keep one. */
COMMAND(entries, 3)
{
	struct map *map = created_map(find_load(words[0]), words[1]);
	cpu_set_t allowed, here = {};
	struct batch batch;
	size_t total;
	FILE *file;

	if (!map)
		return;
	file = fopen(words[2], "r");
	if (!file || setvbuf(file, NULL, _IOFBF, BATCH_BYTES))
		fail("cannot open %s", words[2]);
	/* Each further CPU would keep some of an LRU map's free elements to itself. */
	sched_getaffinity(0, sizeof(allowed), &allowed);
	CPU_SET(sched_getcpu(), &here);
	sched_setaffinity(0, sizeof(here), &here);
	batch = new_batch(map->type, map->key_size, map->value_size);
	fill(map, file, &batch, &total);
	if (map->type == BPF_MAP_TYPE_LRU_HASH || map->type == BPF_MAP_TYPE_LRU_PERCPU_HASH)
		check_lru(map, file, &batch, total);
	sched_setaffinity(0, sizeof(allowed), &allowed);
	free_batch(&batch);
	fclose(file);
}

/* inner HANDLE OUTER KEY NAME MAX_ENTRIES. Makes a map from OUTER's template, and puts it at KEY.
 */
COMMAND(inner, 5)
{
	struct load *load = find_load(words[0]);
	struct map *outer = created_map(load, words[1]), *inner;
	uint8_t key[512];
	int outer_fd;

	if (!outer)
		return;
	outer_fd = outer->fd;
	read_hex(words[2], key, sizeof(key));
	inner = add_inner_map(load, outer, words[3], number(words[4]));
	if (!create_map(load, inner)) {
		errno = inner->error;
		fail("cannot create the inner map %s", words[3]);
	}
	if (bpf_map_update_elem(outer_fd, key, &inner->fd, BPF_ANY))
		fail("cannot put the inner map %s in its place", words[3]);
}
