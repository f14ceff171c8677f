// SPDX-License-Identifier: MIT
/* Programs that someone else loaded. Everything here only reads. */
#include <bpf/btf.h>
#include <sys/syscall.h>
#include "commands.h"
#include "dump.h"
#include "loaded.h"
#include "reply.h"
#include "support.h"

#define MAX_SEEN 65536

struct id_set {
	uint32_t ids[MAX_SEEN];
	size_t count;
};

static struct id_set programs, maps;

static bool add_id(struct id_set *set, uint32_t id)
{
	for (size_t i = 0; i < set->count; i++)
		if (set->ids[i] == id)
			return false;
	errno = E2BIG;
	if (set->count == MAX_SEEN)
		fail("the chain has over %d programs or maps", MAX_SEEN);
	set->ids[set->count++] = id;
	return true;
}

/* The kernel keeps 15 characters of a name. BTF has all of it. */
static void full_name(int fd, char *name, size_t capacity)
{
	struct bpf_func_info function = {};
	struct bpf_prog_info info = {
		.nr_func_info = 1,
		.func_info_rec_size = sizeof(function),
		.func_info = (uintptr_t)&function,
	};
	uint32_t size = sizeof(info);
	const struct btf_type *type = NULL;
	struct btf *btf = NULL;

	if (bpf_obj_get_info_by_fd(fd, &info, &size)) {
		/* A kernel without BTF refuses the fields that it does not know. */
		info = program_info(fd);
	}
	if (info.btf_id && function.type_id && strlen(info.name) == sizeof(info.name) - 1)
		btf = btf__load_from_kernel_by_id(info.btf_id);
	if (btf)
		type = btf__type_by_id(btf, function.type_id);
	snprintf(name, capacity, "%s", type ? btf__name_by_offset(btf, type->name_off) : info.name);
	btf__free(btf);
}

/* libbpf has a function for this only from 1.1, which is newer than Linux 6.1's copy of it. */
int open_map_read_only(uint32_t id)
{
	union bpf_attr attr;

	memset(&attr, 0, sizeof(attr));
	attr.map_id = id;
	attr.open_flags = BPF_F_RDONLY;
	return syscall(SYS_bpf, BPF_MAP_GET_FD_BY_ID, &attr, sizeof(attr));
}

static void follow_map(uint32_t id)
{
	int fd = open_map_read_only(id);
	struct bpf_map_info info = {};
	uint32_t size = sizeof(info), program_id;

	if (fd < 0 || bpf_obj_get_info_by_fd(fd, &info, &size))
		fail("cannot read map %u", id);
	for (uint32_t i = 0; info.type == BPF_MAP_TYPE_PROG_ARRAY && i < info.max_entries; i++) {
		if (bpf_map_lookup_elem(fd, &i, &program_id))
			continue;
		reply_begin("slot");
		reply_text("map", info.name);
		reply_number("map_id", id);
		reply_number("index", i);
		reply_number("program_id", program_id);
		reply_end();
		add_id(&programs, program_id);
	}
	close(fd);
}

static void follow_program(int fd)
{
	uint32_t map_ids[256], size = sizeof(struct bpf_prog_info);
	struct bpf_prog_info info = {.nr_map_ids = 256, .map_ids = (uintptr_t)map_ids};
	char name[256];

	full_name(fd, name, sizeof(name));
	dump_program(fd, name);
	if (bpf_obj_get_info_by_fd(fd, &info, &size))
		fail("cannot list the maps of %s", name);
	for (uint32_t i = 0; i < info.nr_map_ids && i < 256; i++)
		if (add_id(&maps, map_ids[i]))
			follow_map(map_ids[i]);
}

/* follow ID. Dumps that program, and all that its prog arrays lead to. */
COMMAND(follow, 1)
{
	programs.count = maps.count = 0;
	add_id(&programs, number(words[0]));
	for (size_t i = 0; i < programs.count; i++) {
		int fd = bpf_prog_get_fd_by_id(programs.ids[i]);

		if (fd < 0)
			fail("cannot open program %u", programs.ids[i]);
		follow_program(fd);
		close(fd);
	}
}

static void reply_match(uint32_t id)
{
	reply_begin("match");
	reply_number("id", id);
	reply_end();
}

/* find_id ID, find_name NAME and find_pinned PATH print a "match" for each program that fits. */
COMMAND(find_id, 1)
{
	int fd = bpf_prog_get_fd_by_id(number(words[0]));

	if (fd < 0 && errno == ENOENT)
		return;
	if (fd < 0)
		fail("cannot open program %s", words[0]);
	reply_match(number(words[0]));
	close(fd);
}

COMMAND(find_name, 1)
{
	char name[256];
	uint32_t id = 0;

	while (!bpf_prog_get_next_id(id, &id)) {
		int fd = bpf_prog_get_fd_by_id(id);

		if (fd < 0)
			continue;
		full_name(fd, name, sizeof(name));
		if (!strcmp(name, words[0]) ||
		    (strlen(words[0]) == BPF_OBJ_NAME_LEN - 1 && strstr(name, words[0]) == name))
			reply_match(id);
		close(fd);
	}
	if (errno != ENOENT)
		fail("cannot list the loaded programs");
}

COMMAND(find_pinned, 1)
{
	struct bpf_prog_info info = {};
	uint32_t size = sizeof(info);
	char path[64], kind[64] = "";
	int fd = bpf_obj_get(words[0]);

	/* Root gets EACCES for a file outside a BPF file system. */
	if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || (errno == EACCES && !geteuid())))
		return;
	if (fd < 0)
		fail("cannot open %s", words[0]);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (readlink(path, kind, sizeof(kind) - 1) > 0 && strstr(kind, "bpf-prog") &&
	    !bpf_obj_get_info_by_fd(fd, &info, &size))
		reply_match(info.id);
	close(fd);
}
