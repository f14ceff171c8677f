// SPDX-License-Identifier: MIT
/* The table of loads, and the logs that say why the kernel refused a part of one. */
#include <stdarg.h>
#include "commands.h"
#include "loads.h"
#include "reply.h"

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

/* start HANDLE. A load with nothing in it, for the open command to add to. */
COMMAND(start, 1)
{
	new_load(words[0]);
}
