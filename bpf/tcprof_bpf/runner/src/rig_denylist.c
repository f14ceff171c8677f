// SPDX-License-Identifier: MIT
/* Filling the maps of egress.bpf.c from a file of one CIDR a line. */
#include <arpa/inet.h>
#include <sys/param.h>
#include "commands.h"
#include "objects.h"
#include "rig_denylist.h"
#include "support.h"

#define BATCH_SIZE 16384
#define TRIE "trie"
#define ADDRESS_BITS 32
/* "1.0.0.0/8" and its line end. */
#define SHORTEST_LINE 10

/* The key of an LPM trie. That of a hash map is the address alone. */
struct cidr {
	uint32_t length, address;
};

struct list {
	struct cidr *cidrs;
	size_t count;
};

static struct list read_list(const char *path)
{
	size_t size;
	char *text = read_file(path, &size), *line = text, *end;
	struct list list = {allocate(size / SHORTEST_LINE * sizeof(struct cidr)), 0};

	for (; (end = memchr(line, '\n', text + size - line)); line = end + 1) {
		char *slash = memchr(line, '/', end - line);
		struct cidr cidr = {UINT32_MAX, 0};

		*end = 0;
		if (slash && slash[1]) {
			*slash = 0;
			cidr.length = atoi(slash + 1);
		}
		if (cidr.length > ADDRESS_BITS || inet_pton(AF_INET, line, &cidr.address) != 1)
			fail("%s is not a CIDR", line);
		list.cidrs[list.count++] = cidr;
	}
	free(text);
	return list;
}

static int by_address(const void *left, const void *right)
{
	uint32_t a = ntohl(((const struct cidr *)left)->address);
	uint32_t b = ntohl(((const struct cidr *)right)->address);

	return (a > b) - (a < b);
}

/* Neighbours take much the same way down a trie, which then stays in the cache. */
static struct list sorted(struct list list)
{
	qsort(list.cidrs, list.count, sizeof(*list.cidrs), by_address);
	return list;
}

static void add_keys(int fd, const void *keys, size_t key_size, size_t count)
{
	static const uint8_t values[BATCH_SIZE];

	for (size_t first = 0; first < count; first += BATCH_SIZE) {
		const uint8_t *batch = (const uint8_t *)keys + first * key_size;
		uint32_t size = MIN(count - first, BATCH_SIZE), done = size;

		if (!bpf_map_update_batch(fd, batch, values, &done, NULL))
			continue;
		/* Hash maps take batches only from Linux 5.6, and tries from 5.13. */
		for (uint32_t i = 0; i < size; i++)
			if (bpf_map_update_elem(fd, batch + i * key_size, values, BPF_ANY))
				fail("cannot add to the denylist");
	}
}

static void fill_hash_maps(struct bpf_object *object, struct list list)
{
	uint32_t *addresses = allocate(list.count * sizeof(*addresses));

	for (uint32_t length = 1; length <= ADDRESS_BITS; length++) {
		size_t count = 0;
		char name[16];

		for (size_t i = 0; i < list.count; i++)
			if (list.cidrs[i].length == length)
				addresses[count++] = list.cidrs[i].address;
		snprintf(name, sizeof(name), "length%u", length);
		if (count)
			add_keys(find_map_fd(object, name), addresses, sizeof(*addresses), count);
	}
	free(addresses);
}

/* The trie that was filled, and with what. */
static volatile int trie = -1;
static struct list in_trie;

/* deny HANDLE FILE. Puts each CIDR of the file into the object's trie, or the map of its length. */
COMMAND(deny, 2)
{
	struct bpf_object *object = loaded_object(words[0]);
	struct list list = read_list(words[1]);

	if (!bpf_object__find_map_by_name(object, TRIE)) {
		fill_hash_maps(object, list);
		free(list.cidrs);
		return;
	}
	in_trie = sorted(list);
	trie = find_map_fd(object, TRIE);
	add_keys(trie, list.cidrs, sizeof(struct cidr), list.count);
}

/*
 * Entries that were left in would be freed by a kernel thread in one go. For a large trie, that
 * stalls its CPU, and goes on while the next filter is timed.
 */
void empty_trie(void)
{
	for (size_t i = 0; trie >= 0 && i < in_trie.count; i++)
		bpf_map_delete_elem(trie, &in_trie.cidrs[i]);
}
