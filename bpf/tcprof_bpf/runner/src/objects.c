// SPDX-License-Identifier: MIT
/* Loading a whole object at once, as libbpf does. tcprof's own objects are loaded like this. */
#include "commands.h"
#include "loads.h"
#include "objects.h"
#include "slots.h"

struct bpf_object *loaded_object(const char *handle)
{
	struct load *load = find_load(handle);

	if (!load)
		exit(0);
	return load->object;
}

int find_program_fd(struct bpf_object *object, const char *name)
{
	struct bpf_program *program = bpf_object__find_program_by_name(object, name);

	if (!program)
		fail("the object has no program %s", name);
	return bpf_program__fd(program);
}

int find_map_fd(struct bpf_object *object, const char *name)
{
	struct bpf_map *map = bpf_object__find_map_by_name(object, name);

	if (!map)
		fail("the object has no map %s", name);
	return bpf_map__fd(map);
}

static void list_contents(struct load *load)
{
	struct bpf_program *source_program;
	struct bpf_map *source_map;

	bpf_object__for_each_program(source_program, load->object) {
		struct program *program = add_program(load, bpf_program__name(source_program));
		const char *section = bpf_program__section_name(source_program);

		program->fd = bpf_program__fd(source_program);
		program->type = bpf_program__type(source_program);
		program->attach_type = bpf_program__expected_attach_type(source_program);
		/* libbpf derives this flag from the section only as it loads. */
		program->flags = strstr(section, "xdp.frags") == section ? BPF_F_XDP_HAS_FRAGS : 0;
	}
	bpf_object__for_each_map(source_map, load->object) {
		struct map *map = add_map(load, bpf_map__name(source_map));

		map->fd = bpf_map__fd(source_map);
		map->type = bpf_map__type(source_map);
		map->key_size = bpf_map__key_size(source_map);
		map->value_size = bpf_map__value_size(source_map);
		map->slots_used = map->max_entries = bpf_map__max_entries(source_map);
	}
}

/*
 * load HANDLE FILE [keep]. All of one object. Every slot starts empty, unless the object's own are
 * to be kept. If loading fails, the reply says why, and later commands on HANDLE do nothing.
 */
COMMAND(load, 2)
{
	struct load *load = new_load(words[0]);
	struct bpf_object *object = open_object(words[1], NULL, 0);
	int error = object ? -bpf_object__load(object) : errno;

	if (error) {
		bpf_object__close(object);
		load->rejected = true;
		reply_refusal("rejected", load, "",
			      &(struct refusal){error, kernel_log_tail(), libbpf_log, false});
		return;
	}
	load->object = object;
	list_contents(load);
	if (!words[2])
		empty_slots(load);
}
