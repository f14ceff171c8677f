// SPDX-License-Identifier: MIT
/*
 * What the kernel knows of a program's source: its functions, its lines and its prog arrays.
 * Offsets count the instructions of the translated code, which `dump` prints.
 */
#include <bpf/btf.h>
#include "commands.h"
#include "loaded.h"
#include "loads.h"
#include "reply.h"

/* The programs of one object share their BTF, which can be large. */
static const struct btf *btf_of(uint32_t id)
{
	static struct btf *btf;
	static uint32_t loaded_id;

	if (id != loaded_id) {
		btf__free(btf);
		btf = id ? btf__load_from_kernel_by_id(id) : NULL;
		loaded_id = id;
	}
	return btf;
}

static void reply_lines(int fd, const struct bpf_prog_info *sizes, const struct btf *btf)
{
	struct bpf_func_info *functions = allocate(sizes->nr_func_info * sizeof(*functions));
	struct bpf_line_info *lines = allocate(sizes->nr_line_info * sizeof(*lines));
	struct bpf_prog_info info = {
		.nr_func_info = sizes->nr_func_info,
		.func_info_rec_size = sizeof(*functions),
		.func_info = (uintptr_t)functions,
		.nr_line_info = sizes->nr_line_info,
		.line_info_rec_size = sizeof(*lines),
		.line_info = (uintptr_t)lines,
	};

	read_info(fd, &info, sizeof(info));
	for (uint32_t i = 0; i < sizes->nr_func_info; i++) {
		const struct btf_type *type = btf__type_by_id(btf, functions[i].type_id);

		reply_begin("source_function");
		reply_number("offset", functions[i].insn_off);
		reply_text("name", type ? btf__name_by_offset(btf, type->name_off) : "");
		reply_end();
	}
	for (uint32_t i = 0; i < sizes->nr_line_info; i++) {
		reply_begin("source_line");
		reply_number("offset", lines[i].insn_off);
		reply_text("file", btf__name_by_offset(btf, lines[i].file_name_off) ?: "");
		reply_number("line", BPF_LINE_INFO_LINE_NUM(lines[i].line_col));
		reply_text("text", btf__name_by_offset(btf, lines[i].line_off) ?: "");
		reply_end();
	}
	free(functions);
	free(lines);
}

static void reply_prog_array(int fd, const char *kind, const char *name)
{
	struct bpf_map_info info = {};

	read_info(fd, &info, sizeof(info));
	if (info.type != BPF_MAP_TYPE_PROG_ARRAY)
		return;
	reply_begin(kind);
	reply_number("id", info.id);
	reply_text("name", name ?: info.name);
	reply_number("size", info.max_entries);
	reply_end();
}

static void reply_prog_arrays(int fd, uint32_t count)
{
	uint32_t *ids = allocate(count * sizeof(*ids));
	struct bpf_prog_info info = {.nr_map_ids = count, .map_ids = (uintptr_t)ids};

	read_info(fd, &info, sizeof(info));
	for (uint32_t i = 0; i < count; i++) {
		int map = open_map_read_only(ids[i]);

		if (map < 0)
			fail("cannot read map %u", ids[i]);
		reply_prog_array(map, "source_array", NULL);
		close(map);
	}
	free(ids);
}

static void describe(int fd, const char *name)
{
	struct bpf_prog_info info = {};
	const struct btf *btf;

	read_info(fd, &info, sizeof(info));
	reply_begin("source");
	reply_text("name", name);
	reply_end();
	reply_prog_arrays(fd, info.nr_map_ids);
	btf = btf_of(info.btf_id);
	if (btf)
		reply_lines(fd, &info, btf);
}

/* sources HANDLE. Every program that is loaded, and the whole name of each prog array. */
COMMAND(sources, 1)
{
	struct load *load = find_load(words[0]);

	for (size_t i = 0; load && i < load->map_count; i++)
		if (load->maps[i].fd >= 0)
			reply_prog_array(load->maps[i].fd, "array_name", load->maps[i].name);
	for (size_t i = 0; load && i < load->program_count; i++)
		if (load->programs[i].fd >= 0)
			describe(load->programs[i].fd, load->programs[i].name);
}

/* source_of ID NAME. A program that someone else loaded. */
COMMAND(source_of, 2)
{
	int fd = bpf_prog_get_fd_by_id(number(words[0]));

	if (fd < 0)
		fail("cannot open program %s", words[0]);
	describe(fd, words[1]);
	close(fd);
}
