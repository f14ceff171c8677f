// SPDX-License-Identifier: MIT
/*
 * Copying someone else's maps. They are opened read-only, so the kernel itself would refuse to
 * delete from one, and a lookup by system call does not count as a use in an LRU map.
 */
#include "capacity.h"
#include "commands.h"
#include "dump.h"
#include "entries.h"
#include "loaded.h"
#include "reply.h"

/* Changes are looked for in this many entries. A hash map lists its own in no order of theirs. */
#define SUMMED 65536

/* One pass over a map. With no file, it ends once the sums are complete. */
struct pass {
	FILE *file;
	uint64_t seen, written, key_sum, value_sum;
	int error;
};

/* The bytes that further copies may take. The work folder may be in memory, and so are they once
 * read. */
static int64_t room;

static uint64_t mix(uint64_t hash, const uint8_t *bytes, size_t size)
{
	for (size_t at = 0; at < size; at += 8) {
		uint64_t word = 0;

		memcpy(&word, bytes + at, size - at < 8 ? size - at : 8);
		hash = (hash ^ word) * 0x9e3779b97f4a7c15;
		hash ^= hash >> 32;
	}
	return hash;
}

static void take_batch(struct pass *pass, const struct batch *batch, enum bpf_map_type type)
{
	bool starts_zeroed = type == BPF_MAP_TYPE_ARRAY || type == BPF_MAP_TYPE_PERCPU_ARRAY;
	uint32_t size = batch->key_size + batch->copies * batch->value_size;
	size_t span = batch->copies * batch->stride;

	for (uint32_t i = 0; i < batch->count; i++) {
		const uint8_t *key = batch_key(batch, i), *value = batch_value(batch, i);

		if (pass->seen++ < SUMMED) {
			pass->key_sum = mix(pass->key_sum, key, batch->key_size) + 1;
			pass->value_sum = mix(pass->value_sum, value, span) + 1;
		}
		if (!pass->file ||
		    (starts_zeroed && !*value && !memcmp(value, value + 1, span - 1)))
			continue;
		if ((room -= sizeof(size) + size) < 0) {
			pass->error = ENOMEM;
			return;
		}
		pass->written++;
		fwrite_unlocked(&size, sizeof(size), 1, pass->file);
		fwrite_unlocked(key, batch->key_size, 1, pass->file);
		for (size_t cpu = 0; cpu < batch->copies; cpu++)
			fwrite_unlocked(value + cpu * batch->stride, batch->value_size, 1,
					pass->file);
	}
}

/* A walk starts again when its last key is deleted, so on a busy map it might never end. */
static bool has_enough(const struct pass *pass, const struct bpf_map_info *info)
{
	return pass->error || pass->seen > 3ull * info->max_entries ||
	       (!pass->file && pass->seen >= SUMMED);
}

static bool walk_in_batches(int fd, const struct bpf_map_info *info, struct batch *batch,
			    struct pass *pass)
{
	void *position = allocate(info->key_size + 8);
	int error = 0;

	for (void *from = NULL; !error && !has_enough(pass, info); from = position) {
		batch->count = batch->room;
		error = -bpf_map_lookup_batch(fd, from, position, batch->keys, batch->values,
					      &batch->count, NULL);
		if (!error || error == ENOENT)
			take_batch(pass, batch, info->type);
	}
	free(position);
	return !error || error == ENOENT;
}

static void walk_by_key(int fd, const struct bpf_map_info *info, struct batch *batch,
			struct pass *pass)
{
	void *key = batch->keys;

	batch->count = 1;
	for (void *last = NULL; !has_enough(pass, info); last = key) {
		int error = -bpf_map_get_next_key(fd, last, key);

		if (error == ENOENT)
			return;
		error = error ?: -bpf_map_lookup_elem(fd, key, batch->values);
		if (!error)
			take_batch(pass, batch, info->type);
		else if (error != ENOENT)
			pass->error = error;
	}
}

static struct pass walk(int fd, const struct bpf_map_info *info, const char *path)
{
	struct batch batch = new_batch(info->type, info->key_size, info->value_size);
	struct pass pass;

	for (bool by_key = false, done = false; !done; by_key = true) {
		pass = (struct pass){.file = path ? fopen(path, "w") : NULL};
		if (path && (!pass.file || setvbuf(pass.file, NULL, _IOFBF, 1 << 20)))
			fail("cannot write the copy of %s", info->name);
		if (by_key)
			walk_by_key(fd, info, &batch, &pass);
		done = by_key || walk_in_batches(fd, info, &batch, &pass);
		if (path && (ferror(pass.file) || fclose(pass.file)))
			fail("cannot write the copy of %s", info->name);
	}
	free_batch(&batch);
	return pass;
}

/* copy_map ID [FILE]. Writes what `entries` reads. With no file it only sums the map up. */
COMMAND(copy_map, 1)
{
	int fd = open_map_read_only(number(words[0]));
	struct pass pass = {.error = errno};
	struct bpf_map_info info = {};

	room = room ?: (int64_t)(available_memory() / 3);
	if (fd >= 0) {
		read_info(fd, &info, sizeof(info));
		pass = walk(fd, &info, words[1]);
		close(fd);
	}
	reply_begin("copied");
	reply_number("id", number(words[0]));
	reply_number("errno", pass.error);
	reply_number("count", pass.written);
	reply_number("key_sum", pass.key_sum);
	reply_number("value_sum", pass.value_sum);
	reply_end();
}

static void describe_map(uint32_t id)
{
	int fd = open_map_read_only(id);
	struct bpf_map_info info = {};

	if (fd < 0 && errno == ENOENT)
		return;
	if (fd < 0)
		fail("cannot read map %u", id);
	read_info(fd, &info, sizeof(info));
	reply_begin("live_map");
	reply_number("id", id);
	reply_text("name", info.name);
	reply_text("type", libbpf_bpf_map_type_str(info.type) ?: "unknown");
	reply_number("key_size", info.key_size);
	reply_number("value_size", info.value_size);
	reply_number("max_entries", info.max_entries);
	reply_number("flags", info.map_flags);
	reply_end();
	close(fd);
}

/* describe_map ID. Says nothing of a map that has gone. */
COMMAND(describe_map, 1)
{
	describe_map(number(words[0]));
}

/* describe_program ID. Its type, its code and its maps. */
COMMAND(describe_program, 1)
{
	int fd = bpf_prog_get_fd_by_id(number(words[0]));
	uint32_t ids[256];
	struct bpf_prog_info info = {.nr_map_ids = 256, .map_ids = (uintptr_t)ids};

	if (fd < 0)
		fail("cannot open program %s", words[0]);
	read_info(fd, &info, sizeof(info));
	reply_begin("live_program");
	reply_text("type", libbpf_bpf_prog_type_str(info.type) ?: "unknown");
	reply_end();
	dump_program(fd, NULL);
	for (uint32_t i = 0; i < info.nr_map_ids && i < 256; i++)
		describe_map(ids[i]);
	close(fd);
}
