// SPDX-License-Identifier: MIT
/* Opening users' objects, and giving them their state. */
#include <elf.h>
#include "commands.h"
#include "deferred.h"
#include "loads.h"
#include "reply.h"

/* What the alias, size and global commands have said of the next object to be opened. */
static struct setting {
	enum { ALIAS, SIZE, GLOBAL } kind;
	char *name, *text;
	uint64_t number;
	struct setting *next;
} * settings, **last_setting = &settings;

static void add_setting(struct setting setting)
{
	*last_setting = memcpy(allocate(sizeof(setting)), &setting, sizeof(setting));
	last_setting = &(*last_setting)->next;
}

/* alias OWN_NAME NAME. What the load is to call a program or a map. */
COMMAND(alias, 2)
{
	add_setting((struct setting){ALIAS, strdup(words[0]), strdup(words[1]), 0, NULL});
}

/* size OWN_NAME MAX_ENTRIES */
COMMAND(size, 2)
{
	add_setting((struct setting){SIZE, strdup(words[0]), NULL, number(words[1]), NULL});
}

/* global SECTION OFFSET HEX */
COMMAND(global, 3)
{
	add_setting((struct setting){GLOBAL, strdup(words[0]), strdup(words[2]), number(words[1]),
				     NULL});
}

/* Returns the load's name for a program or a map of the object that is being opened. */
static const char *alias_of(const char *name)
{
	for (struct setting *setting = settings; setting; setting = setting->next)
		if (setting->kind == ALIAS && !strcmp(setting->name, name))
			return setting->text;
	return name;
}

static void apply_settings(struct bpf_object *object)
{
	for (struct setting *setting = settings; setting; setting = setting->next) {
		struct bpf_map *map = bpf_object__find_map_by_name(object, setting->name);
		size_t size = 0;
		uint8_t *data;

		if (setting->kind == ALIAS)
			continue;
		if (!map ||
		    (setting->kind == SIZE && bpf_map__set_max_entries(map, setting->number)))
			fail("cannot change %s", setting->name);
		if (setting->kind != GLOBAL)
			continue;
		data = (uint8_t *)bpf_map__initial_value(map, &size);
		if (!data || setting->number > size)
			fail("cannot write into %s", setting->name);
		read_hex(setting->text, data + setting->number, size - setting->number);
	}
}

/* Refuses the program that libbpf's last warnings are about. False if they name none. */
static bool blame_program(struct load *load, struct bpf_object *object, int error)
{
	char *blamed = NULL, quoted[NAME_SIZE + 16];
	struct program *culprit = NULL;
	struct bpf_program *source;

	bpf_object__for_each_program(source, object) {
		struct program *program = find_program(load, alias_of(bpf_program__name(source)));
		char *at;

		snprintf(quoted, sizeof(quoted), "prog '%s': ", bpf_program__name(source));
		at = strstr(libbpf_log, quoted);
		if (at && bpf_program__autoload(source) &&
		    (!blamed || at + strlen(quoted) > blamed)) {
			blamed = at + strlen(quoted);
			culprit = program;
		}
	}
	if (culprit)
		culprit->refusal = (struct refusal){error, NULL, strdup(blamed), false};
	return culprit;
}

/*
 * libbpf gives up on an object that calls a kfunc which the kernel lacks, unless the symbol is
 * weak. Then the verifier refuses only the programs that reach the call. False if that was not the
 * cause.
 */
static bool weaken_missing_kfunc(struct load *load, uint8_t *file)
{
	const char *warning = strstr(libbpf_log, "extern (func ksym) '");
	Elf64_Ehdr *header = (void *)file;
	Elf64_Shdr *sections = (void *)(file + header->e_shoff);
	size_t used = strlen(load->missing_kfuncs);
	char name[NAME_SIZE];

	if (!warning || sscanf(warning, "extern (func ksym) '%511[^']", name) != 1)
		return false;
	for (Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
		Elf64_Sym *symbol = (void *)(file + table->sh_offset);

		if (table->sh_type != SHT_SYMTAB)
			continue;
		for (size_t left = table->sh_size / sizeof(*symbol); left--; symbol++) {
			if (symbol->st_shndx || ELF64_ST_BIND(symbol->st_info) != STB_GLOBAL ||
			    strcmp((char *)file + sections[table->sh_link].sh_offset +
					   symbol->st_name,
				   name))
				continue;
			symbol->st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol->st_info));
			if (used + strlen(", ") + strlen(name) < sizeof(load->missing_kfuncs))
				strcpy(stpcpy(load->missing_kfuncs + used, ", "), name);
			return true;
		}
	}
	return false;
}

/*
 * Tries to add the object, without the programs that earlier attempts failed on. Returns false if
 * another attempt may get further.
 */
static bool try_object(struct load *load, struct bpf_object *object, uint8_t *file, size_t first)
{
	size_t map_count = load->map_count, at = first;
	struct bpf_program *source;
	bool again;
	int error;

	apply_settings(object);
	bpf_object__for_each_program(source, object) {
		if (at == load->program_count)
			add_program(load, alias_of(bpf_program__name(source)))->type =
				bpf_program__type(source);
		bpf_program__set_autoload(source, !load->programs[at++].refusal.error);
	}
	libbpf_log[0] = 0;
	error = defer_object(load, object, alias_of);
	if (!error)
		return true;
	again = weaken_missing_kfunc(load, file) || blame_program(load, object, error);
	for (struct program *program = load->programs + first; program < load->programs + at;
	     program++) {
		close(program->fd);
		program->fd = -1;
		program->request = NULL;
		if (!again && !program->refusal.error)
			program->refusal = (struct refusal){error, NULL, strdup(libbpf_log), false};
	}
	while (load->map_count > map_count)
		close(load->maps[--load->map_count].fd);
	bpf_object__close(object);
	return !again;
}

/* open HANDLE FILE. Adds an object to a load, but leaves its programs to the verify command. */
COMMAND(open, 2)
{
	struct load *load = find_load(words[0]);
	size_t size, first = load ? load->program_count : 0;
	/* The requests point into the object, so it stays open. */
	uint8_t *file = read_file(words[1], &size);

	for (bool done = !load; !done;) {
		struct bpf_object *object = open_object(words[1], file, size);

		load->rejected = !object;
		if (!object)
			reply_refusal("rejected", load, "",
				      &(struct refusal){errno, NULL, libbpf_log, false});
		done = !object || try_object(load, object, file, first);
	}
	settings = NULL;
	last_setting = &settings;
}

/* context HANDLE HEX. For every test run. */
COMMAND(context, 2)
{
	struct load *load = find_load(words[0]);

	if (load)
		load->context_size = read_hex(words[1], load->context, sizeof(load->context));
}
