// SPDX-License-Identifier: MIT
/* Digests of what the maps of a load hold. */
#include <sys/param.h>
#include "commands.h"
#include "digests.h"
#include "loads.h"
#include "reply.h"

/* Each entry takes two system calls, which are slow under emulation. */
#define MOST_ENTRIES 32768

struct contents {
	uint64_t entries, digest;
	bool too_large;
};

uint64_t digest_of(const uint8_t *bytes, size_t size, uint64_t seed)
{
	uint64_t digest = seed ^ size;

	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		uint64_t word = 0;

		if (size - at >= sizeof(word))
			memcpy(&word, bytes + at, sizeof(word));
		else
			memcpy(&word, bytes + at, size - at);
		digest = (digest ^ word) * 0x9e3779b97f4a7c15;
		digest ^= digest >> 29;
	}
	return digest * 0xbf58476d1ce4e5b9;
}

static bool is_zero(const uint8_t *bytes, size_t size)
{
	return !size || (!bytes[0] && !memcmp(bytes, bytes + 1, size - 1));
}

static struct contents read_contents(int fd);

/* An inner map goes by its contents, since its id differs from load to load. */
static struct contents read_inner(const void *value)
{
	int fd = bpf_map_get_fd_by_id(*(const uint32_t *)value);
	struct contents inner = read_contents(fd);

	close(fd);
	return inner;
}

static struct contents read_contents(int fd)
{
	struct bpf_map_info info = {};
	struct contents contents = {};
	bool is_array, holds_maps;
	uint8_t *key, *value;
	size_t size, seen = 0;

	read_info(fd, &info, sizeof(info));
	is_array = info.type == BPF_MAP_TYPE_ARRAY || info.type == BPF_MAP_TYPE_PERCPU_ARRAY;
	holds_maps =
		info.type == BPF_MAP_TYPE_ARRAY_OF_MAPS || info.type == BPF_MAP_TYPE_HASH_OF_MAPS;
	contents.too_large = is_array && info.max_entries > MOST_ENTRIES;
	/* Of a per-CPU value, only the first CPU's is hashed, since that runs the packets. */
	size = info.value_size;
	key = allocate(info.key_size);
	value = allocate(roundup(size, 8) * libbpf_num_possible_cpus());
	while (!contents.too_large && !bpf_map_get_next_key(fd, seen ? key : NULL, key)) {
		struct contents inner = {};

		contents.too_large = ++seen > MOST_ENTRIES;
		if (bpf_map_lookup_elem(fd, key, value) || (is_array && is_zero(value, size)))
			continue;
		if (holds_maps)
			inner = read_inner(value);
		contents.too_large |= inner.too_large;
		contents.entries++;
		/* A sum does not depend on the order of the entries. */
		contents.digest += digest_of(key, info.key_size,
					     holds_maps ? inner.digest : digest_of(value, size, 0));
	}
	free(key);
	free(value);
	return contents;
}

/* digest_maps HANDLE */
COMMAND(digest_maps, 1)
{
	struct load *load = find_load(words[0]);

	if (!load)
		return;
	for (const struct map *map = load->maps; map < load->maps + load->map_count; map++) {
		struct contents contents;

		if (map->fd < 0 || !map->key_size || map->type == BPF_MAP_TYPE_PROG_ARRAY ||
		    map->type == BPF_MAP_TYPE_PERF_EVENT_ARRAY)
			continue;
		contents = read_contents(map->fd);
		reply_begin("map_digest");
		reply_text("map", map->name);
		reply_text("type", libbpf_bpf_map_type_str(map->type) ?: "");
		reply_number("key_size", map->key_size);
		reply_number("value_size", map->value_size);
		reply_number("max_entries", map->max_entries);
		if (!contents.too_large) {
			reply_number("entries", contents.entries);
			reply_hex("digest", &contents.digest, sizeof(contents.digest));
		}
		reply_end();
	}
}
