// SPDX-License-Identifier: MIT
/* Filling and emptying the slots of prog arrays. */
#include "commands.h"
#include "deferred.h"
#include "loads.h"
#include "slots.h"

void empty_slots(struct load *load)
{
	uint32_t id;

	for (struct map *map = load->maps; map < load->maps + load->map_count; map++) {
		if (map->type != BPF_MAP_TYPE_PROG_ARRAY || map->fd < 0)
			continue;
		for (uint32_t i = 0; i < map->slots_used; i++)
			if (!bpf_map_lookup_elem(map->fd, &i, &id))
				bpf_map_delete_elem(map->fd, &i);
	}
}

int put_in_slot(struct map *map, uint32_t index, int fd)
{
	if (index >= map->slots_used)
		map->slots_used = index + 1;
	return -bpf_map_update_elem(map->fd, &index, &fd, BPF_ANY);
}

void fill_slot(struct load *load, struct map *map, uint32_t index, const struct program *program)
{
	if (program->fd >= 0 && create_map(load, map) && put_in_slot(map, index, program->fd))
		fail("cannot put %s into slot %u of %s", program->name, index, map->name);
}

/* fill HANDLE MAP INDEX PROGRAM. Does nothing if the program is not loaded. */
COMMAND(fill, 4)
{
	struct load *load = find_load(words[0]);
	struct program *program = load ? find_program(load, words[3]) : NULL;

	if (program && program->fd >= 0)
		fill_slot(load, find_map(load, words[1]), number(words[2]), program);
}

/* empty HANDLE MAP INDEX */
COMMAND(empty, 3)
{
	struct load *load = find_load(words[0]);
	uint32_t index = number(words[2]);

	if (load && bpf_map_delete_elem(find_map(load, words[1])->fd, &index) && errno != ENOENT)
		fail("cannot empty slot %u of %s", index, words[1]);
}
