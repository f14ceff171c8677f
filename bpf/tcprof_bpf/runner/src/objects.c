// SPDX-License-Identifier: MIT
/* Loading objects, filling their slots, and running their programs once. */
#include <stdarg.h>
#include <stddef.h>
#include "loads.h"

static struct load *loads;
char libbpf_log[4 * LOG_TAIL], kernel_log[LOG_SIZE];

static int keep_warning(enum libbpf_print_level level, const char *format, va_list arguments)
{
	size_t used = strlen(libbpf_log);

	if (level != LIBBPF_WARN)
		return 0;
	return vsnprintf(libbpf_log + used, sizeof(libbpf_log) - used, format, arguments);
}

char *kernel_log_tail(void)
{
	/* Linux 7.3 follows the reason with a report of any length. */
	const char *report = strstr(kernel_log, "\nVerification failed: ");
	size_t length = report ? (size_t)(report - kernel_log) : strlen(kernel_log);
	size_t start = length > LOG_TAIL ? length - LOG_TAIL : 0;

	return strndup(kernel_log + start, length - start);
}

void reply_refusal(const char *kind, const struct load *load, const char *program,
		   const struct refusal *refusal)
{
	reply_begin(kind);
	reply_text("handle", load->handle);
	reply_text("program", program);
	reply_number("errno", refusal->error);
	reply_text("verifier", refusal->verifier ?: "");
	reply_text("libbpf", refusal->libbpf ?: "");
	reply_text("missing_kfuncs",
		   refusal->lacks_kfunc ? load->missing_kfuncs + strspn(load->missing_kfuncs, ", ")
					: "");
	reply_end();
}

struct load *new_load(const char *handle)
{
	struct load *load = allocate(sizeof(*load));

	load->handle = strdup(handle);
	load->next = loads;
	return loads = load;
}

struct load *find_load(const char *handle)
{
	for (struct load *load = loads; load; load = load->next)
		if (!strcmp(load->handle, handle))
			return load->rejected ? NULL : load;
	fail("nothing was loaded as %s", handle);
}

/* Room for one more element. */
static void *grow(void *array, size_t count, size_t size)
{
	if (count & (count - 1))
		return array;
	array = reallocarray(array, count ? 2 * count : 1, size);
	if (!array)
		fail("cannot allocate a table");
	return array;
}

struct program *add_program(struct load *load, const char *name)
{
	struct program *program;

	load->programs = grow(load->programs, load->program_count, sizeof(*program));
	program = &load->programs[load->program_count++];
	*program = (struct program){.fd = -1};
	snprintf(program->name, sizeof(program->name), "%s", name);
	return program;
}

struct map *add_map(struct load *load, const char *name)
{
	struct map *map;

	load->maps = grow(load->maps, load->map_count, sizeof(*map));
	map = &load->maps[load->map_count++];
	*map = (struct map){.fd = -1};
	snprintf(map->name, sizeof(map->name), "%s", name);
	return map;
}

struct program *find_program(struct load *load, const char *name)
{
	for (size_t i = 0; i < load->program_count; i++)
		if (!strcmp(load->programs[i].name, name))
			return &load->programs[i];
	errno = 0;
	fail("the object has no program %s", name);
}

struct map *find_map(struct load *load, const char *name)
{
	for (size_t i = 0; i < load->map_count; i++)
		if (!strcmp(load->maps[i].name, name))
			return &load->maps[i];
	errno = 0;
	fail("the object has no map %s", name);
}

struct bpf_object *find_object(const char *handle)
{
	struct load *load = find_load(handle);

	return load ? load->object : NULL;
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

struct bpf_object *open_object(const char *path, const void *data, size_t size)
{
	LIBBPF_OPTS(bpf_object_open_opts, options, .kernel_log_buf = kernel_log,
		    .kernel_log_size = LOG_SIZE, .object_name = data ? path : NULL);
	struct bpf_object *object;
	struct bpf_map *map;

	kernel_log[0] = libbpf_log[0] = 0;
	libbpf_set_print(keep_warning);
	object = data ? bpf_object__open_mem(data, size, &options)
		      : bpf_object__open_file(path, &options);
	if (!object)
		return NULL;
	/* An object that asks for pinned maps must neither leave pins nor change the maps behind
	 * them. */
	bpf_object__for_each_map(map, object)
		bpf_map__set_pin_path(map, NULL);
	return object;
}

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

static void list_contents(struct load *load)
{
	struct bpf_program *its_program;
	struct bpf_map *its_map;

	bpf_object__for_each_program(its_program, load->object) {
		struct program *program = add_program(load, bpf_program__name(its_program));
		const char *section = bpf_program__section_name(its_program);

		program->fd = bpf_program__fd(its_program);
		program->type = bpf_program__type(its_program);
		program->attach_type = bpf_program__expected_attach_type(its_program);
		/* libbpf derives this flag from the section only as it loads. */
		program->flags = strstr(section, "xdp.frags") == section ? BPF_F_XDP_HAS_FRAGS : 0;
	}
	bpf_object__for_each_map(its_map, load->object) {
		struct map *map = add_map(load, bpf_map__name(its_map));

		map->fd = bpf_map__fd(its_map);
		map->type = bpf_map__type(its_map);
		map->key_size = bpf_map__key_size(its_map);
		map->value_size = bpf_map__value_size(its_map);
		map->slots_used = map->max_entries = bpf_map__max_entries(its_map);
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

/* start HANDLE. A load with nothing in it, for the open command to add to. */
COMMAND(start, 1)
{
	new_load(words[0]);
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

int test_run(struct load *load, const struct program *program, struct bpf_test_run_opts *options)
{
	options->ctx_in = load->context_size ? load->context : NULL;
	options->ctx_size_in = load->context_size;
	/* The kernel takes an XDP context only if it spans the packet. */
	if (program->type == BPF_PROG_TYPE_XDP)
		memcpy(load->context + offsetof(struct xdp_md, data_end), &options->data_size_in,
		       sizeof(options->data_size_in));
	fit_test_run(program, options);
	read_events(load);
	return -bpf_prog_test_run_opts(program->fd, options);
}

/* once HANDLE PROGRAM PACKET_FILE */
COMMAND(once, 3)
{
	LIBBPF_OPTS(bpf_test_run_opts, options, .repeat = 1);
	struct load *load = find_load(words[0]);
	size_t size;
	void *packet;
	int error;

	if (!load)
		return;
	options.data_in = packet = read_file(words[2], &size);
	options.data_size_in = size;
	error = test_run(load, find_program(load, words[1]), &options);
	free(packet);
	reply_begin("once");
	reply_text("handle", words[0]);
	reply_number(error ? "errno" : "retval", error ? (uint32_t)error : options.retval);
	reply_end();
}
