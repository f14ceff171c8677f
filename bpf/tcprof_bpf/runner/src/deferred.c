// SPDX-License-Identifier: MIT
/*
 * Loading an object a program at a time. libbpf loads all or nothing, so the linker's --wrap puts
 * the functions below between it and the kernel. They keep its requests, and give it placeholders
 * for descriptors. A program is verified when it is asked for, and a map is created when a program
 * refers to it, so a refusal costs only what depends on it, and nothing is verified twice.
 */
#include <sys/mman.h>
#include <sys/stat.h>
#include "commands.h"
#include "deferred.h"
#include "exact.h"
#include "lines.h"
#include "loads.h"

/* With this level alone the verifier gives its reason, without the slow listing that leads to it.
 */
#define LOG_STATS 4
#define LOG_LISTING 1
/* libbpf turns a call of a missing kfunc into one of kfunc 0, or of a helper from this one on. */
#define POISONED_KFUNC 2002000000

#if LIBBPF_MAJOR_VERSION == 1 && LIBBPF_MINOR_VERSION < 2
#define PROG_LOAD_OPTIONS const struct bpf_prog_load_opts *
#else
#define PROG_LOAD_OPTIONS struct bpf_prog_load_opts *
#endif

struct program_request {
	const char *name, *license;
	const struct bpf_insn *code;
	size_t length;
	struct bpf_prog_load_opts options;
};

struct map_request {
	char *name;
	int placeholder;
	ino_t inode;
	/* In a map of maps, the index in the load of the template of its inner maps. */
	size_t template;
	struct bpf_map_create_opts options;
};

__typeof__(bpf_prog_load) __real_bpf_prog_load, __wrap_bpf_prog_load;
__typeof__(bpf_prog_bind_map) __real_bpf_prog_bind_map, __wrap_bpf_prog_bind_map;
__typeof__(bpf_map_create) __real_bpf_map_create, __wrap_bpf_map_create;
__typeof__(bpf_map_update_elem) __real_bpf_map_update_elem, __wrap_bpf_map_update_elem;

/* The load that libbpf is at work on, and which of its objects. */
static struct load *deferring;
static struct bpf_object *deferring_object;
static const char *(*alias_of)(const char *name);
static int program_placeholder = -1;

static int new_placeholder(void)
{
	int fd = memfd_create("placeholder", MFD_CLOEXEC);

	if (fd < 0)
		fail("cannot open a file in memory");
	return fd;
}

/* libbpf may move a descriptor, so a placeholder is known by its inode. 0 for a real one. */
static ino_t placeholder_inode(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && S_ISREG(status.st_mode) && !status.st_nlink ? status.st_ino
										  : 0;
}

static struct map *map_behind(struct load *load, int fd)
{
	ino_t inode = placeholder_inode(fd);

	for (size_t i = 0; inode && i < load->map_count; i++)
		if (load->maps[i].request && load->maps[i].request->inode == inode)
			return &load->maps[i];
	return NULL;
}

/* Turns a placeholder into its map. Returns the map if the kernel refuses it. */
static struct map *make_real(struct load *load, int fd)
{
	struct map *map = map_behind(load, fd);

	if (map && !create_map(load, map))
		return map;
	if (map && dup2(map->fd, fd) < 0)
		fail("cannot duplicate the descriptor of %s", map->name);
	return NULL;
}

bool create_map(struct load *load, struct map *map)
{
	struct bpf_map_create_opts *options;
	struct map *inner;

	if (map->fd >= 0 || map->error || !map->request)
		return map->fd >= 0;
	options = &map->request->options;
	if (options->inner_map_fd && (inner = make_real(load, options->inner_map_fd))) {
		map->error = inner->error;
		return false;
	}
	options->map_flags |= seed_flag(map->type);
	for (;;) {
		int fd = __real_bpf_map_create(map->type, map->request->name, map->key_size,
					       map->value_size, map->max_entries, options);

		map->fd = fd < 0 ? -1 : fd;
		map->error = fd < 0 ? -fd : 0;
		if (fd >= 0)
			return true;
		if (options->btf_key_type_id || options->btf_value_type_id)
			/* As libbpf does, since some types of map take no BTF. */
			options->btf_fd = options->btf_key_type_id = options->btf_value_type_id = 0;
		else if (options->map_flags & seed_flag(map->type))
			/* Linux 5.0 added that flag. */
			options->map_flags &= ~seed_flag(map->type);
		else
			return false;
	}
}

struct map *add_inner_map(struct load *load, const struct map *outer, const char *name,
			  uint32_t max_entries)
{
	struct map template = load->maps[outer->request->template], *map = add_map(load, name);

	map->type = template.type;
	map->key_size = template.key_size;
	map->value_size = template.value_size;
	map->max_entries = max_entries;
	map->request = allocate(sizeof(*map->request));
	map->request->name = template.request->name;
	map->request->options = template.request->options;
	return map;
}

static int submit(const struct program *program, uint32_t log_level)
{
	const struct program_request *request = program->request;
	struct bpf_prog_load_opts options = request->options;
	void *lines = NULL;
	int fd;

	/* The listing is for people, who need the true lines. */
	if (log_level != LOG_LISTING)
		lines = add_lines(request->code, request->length, &options, is_exact());
	kernel_log[0] = 0;
	options.log_level = log_level;
	options.log_buf = log_level ? kernel_log : NULL;
	options.log_size = log_level ? LOG_SIZE : 0;
	fd = __real_bpf_prog_load(program->type, request->name, request->license, request->code,
				  request->length, &options);
	free(lines);
	return fd;
}

static bool create_maps_of(struct load *load, struct program *program)
{
	const struct bpf_insn *code = program->request->code;

	for (size_t i = 0; i < program->request->length; i++) {
		struct map *map;

		if (code[i].code != (BPF_LD | BPF_DW | BPF_IMM) ||
		    (code[i].src_reg != BPF_PSEUDO_MAP_FD &&
		     code[i].src_reg != BPF_PSEUDO_MAP_VALUE))
			continue;
		map = make_real(load, code[i].imm);
		if (!map)
			continue;
		program->refusal.error = map->error;
		if (asprintf(&program->refusal.libbpf,
			     "cannot create its map %s (%s, %u entries): %s", map->name,
			     libbpf_bpf_map_type_str(map->type) ?: "unknown type", map->max_entries,
			     strerror(map->error)) < 0)
			fail("cannot allocate a message");
		return false;
	}
	return true;
}

static bool lacks_kfunc(const struct program_request *request)
{
	for (const struct bpf_insn *at = request->code; at < request->code + request->length; at++)
		if (at->code == (BPF_JMP | BPF_CALL) &&
		    (at->src_reg == BPF_PSEUDO_KFUNC_CALL ? !at->imm : at->imm >= POISONED_KFUNC))
			return true;
	return false;
}

bool verify_program(struct load *load, struct program *program)
{
	int fd;

	if (program->fd >= 0 || program->refusal.error || !program->request)
		return program->fd >= 0;
	if (!create_maps_of(load, program))
		return false;
	fd = submit(program, LOG_STATS);
	/* Before Linux 5.2 that level lists everything, and a full log fails the load. */
	if (fd == -ENOSPC)
		fd = submit(program, 0);
	if (fd < 0)
		program->refusal = (struct refusal){-fd, kernel_log_tail(), NULL,
						    lacks_kfunc(program->request)};
	else
		program->fd = fd;
	return fd >= 0;
}

/* libbpf also makes programs and maps of its own, to probe the kernel, and names them as it likes.
 */
static bool is_deferred_program(const char *name)
{
	return deferring && name && bpf_object__find_program_by_name(deferring_object, name);
}

/* The template of an inner map, such as "outer.inner", is not among an object's maps. */
static bool is_deferred_map(const char *name)
{
	return deferring && name &&
	       (strchr(name, '.') || bpf_object__find_map_by_name(deferring_object, name));
}

int __wrap_bpf_prog_load(enum bpf_prog_type type, const char *name, const char *license,
			 const struct bpf_insn *code, size_t length, PROG_LOAD_OPTIONS options)
{
	struct program *program;

	if (!is_deferred_program(name) && options && options->line_info_cnt) {
		struct bpf_prog_load_opts with_lines = *options;
		void *lines = add_lines(code, length, &with_lines, false);
		int fd = __real_bpf_prog_load(type, name, license, code, length, &with_lines);

		free(lines);
		return fd;
	}
	if (!is_deferred_program(name))
		return __real_bpf_prog_load(type, name, license, code, length, options);
	program = find_program(deferring, alias_of(name));
	program->type = type;
	program->attach_type = options->expected_attach_type;
	program->flags = options->prog_flags;
	program->request = allocate(sizeof(*program->request));
	*program->request = (struct program_request){name, license, code, length, *options};
	/* These name descriptors of modules' BTF, which libbpf is about to close. */
	if (options->fd_array || options->attach_btf_obj_fd) {
		verify_program(deferring, program);
		program->request = NULL;
	}
	if (program_placeholder < 0)
		program_placeholder = new_placeholder();
	return dup(program_placeholder);
}

int __wrap_bpf_prog_bind_map(int program_fd, int map_fd, const struct bpf_prog_bind_opts *options)
{
	if (deferring && placeholder_inode(program_fd))
		return 0;
	return __real_bpf_prog_bind_map(program_fd, map_fd, options);
}

int __wrap_bpf_map_create(enum bpf_map_type type, const char *name, __u32 key_size,
			  __u32 value_size, __u32 max_entries,
			  const struct bpf_map_create_opts *options)
{
	struct map *map;

	if (!is_deferred_map(name))
		return __real_bpf_map_create(type, name, key_size, value_size, max_entries,
					     options);
	/* Only data sections and the templates of inner maps have a dot. They are never shared. */
	for (size_t i = 0; !strchr(name, '.') && i < deferring->map_count; i++)
		if (!strcmp(deferring->maps[i].name, alias_of(name)))
			return dup(deferring->maps[i].request->placeholder);
	map = add_map(deferring, alias_of(name));
	map->type = type;
	map->key_size = key_size;
	map->value_size = value_size;
	map->max_entries = max_entries;
	map->request = allocate(sizeof(*map->request));
	map->request->name = strdup(name);
	map->request->options = *options;
	if (options->inner_map_fd) {
		map->request->options.inner_map_fd = dup(options->inner_map_fd);
		map->request->template =
			map_behind(deferring, options->inner_map_fd) - deferring->maps;
	}
	map->request->placeholder = new_placeholder();
	map->request->inode = placeholder_inode(map->request->placeholder);
	return dup(map->request->placeholder);
}

/* libbpf writes data sections, inner maps and slots. Slots are left to the fill command. */
int __wrap_bpf_map_update_elem(int fd, const void *key, const void *value, __u64 flags)
{
	struct map *map = deferring ? map_behind(deferring, fd) : NULL, *refused;

	if (!map)
		return __real_bpf_map_update_elem(fd, key, value, flags);
	if (map->type == BPF_MAP_TYPE_PROG_ARRAY)
		return 0;
	if (map->type != BPF_MAP_TYPE_ARRAY_OF_MAPS && map->type != BPF_MAP_TYPE_HASH_OF_MAPS) {
		if (make_real(deferring, fd))
			return -(errno = map->error);
		return __real_bpf_map_update_elem(fd, key, value, flags);
	}
	if (!create_map(deferring, map))
		return 0;
	refused = make_real(deferring, *(const int *)value);
	if (!refused)
		return __real_bpf_map_update_elem(map->fd, key, value, flags);
	close(map->fd);
	map->fd = -1;
	map->error = refused->error;
	return 0;
}

int defer_object(struct load *load, struct bpf_object *object, const char *(*alias)(const char *))
{
	struct bpf_program *program;
	int error;

	deferring = load;
	deferring_object = object;
	alias_of = alias;
	error = -bpf_object__load(object);
	deferring = NULL;
	bpf_object__for_each_program(program, object) {
		int fd = bpf_program__fd(program);

		errno = 0;
		if (fd >= 0 && !placeholder_inode(fd))
			fail("this build of libbpf does not let the runner load a program at a "
			     "time: "
			     "install a libbpf.a, or build one with `make libbpf`");
	}
	return error;
}

static void verify_and_report(struct load *load, struct program *program)
{
	if (!verify_program(load, program))
		reply_refusal("not_loaded", load, program->name, &program->refusal);
}

/* verify HANDLE [PROGRAM...]. Loads those programs, or all, with a "not_loaded" for each refused.
 */
COMMAND(verify, 1)
{
	struct load *load = find_load(words[0]);

	for (char **name = words + 1; load && *name; name++)
		verify_and_report(load, find_program(load, *name));
	for (size_t i = 0; load && !words[1] && i < load->program_count; i++)
		verify_and_report(load, &load->programs[i]);
}

/*
 * require HANDLE [PROGRAM]. Unless that program is loaded, or with none named, any program, the
 * load is "rejected", with the verifier's listing, and later commands on HANDLE do nothing.
 */
COMMAND(require, 1)
{
	struct load *load = find_load(words[0]);
	struct program *program;

	if (!load || !load->program_count)
		return;
	for (size_t i = 0; !words[1] && i < load->program_count; i++)
		if (load->programs[i].fd >= 0)
			return;
	program = words[1] ? find_program(load, words[1]) : &load->programs[0];
	if (verify_program(load, program))
		return;
	if (program->request && program->refusal.verifier &&
	    submit(program, LOG_LISTING) == -program->refusal.error)
		program->refusal.verifier = kernel_log_tail();
	load->rejected = true;
	reply_refusal("rejected", load, program->name, &program->refusal);
}
