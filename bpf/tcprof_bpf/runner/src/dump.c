// SPDX-License-Identifier: MIT
/* Reading a program's JIT image by system call. */
#include "commands.h"
#include "dump.h"
#include "lines.h"
#include "loads.h"
#include "reply.h"
#include "symbols.h"

static void dump_function(const uint8_t *code, size_t size, uint64_t address)
{
	reply_begin("function");
	reply_number("address", address);
	reply_hex("code", code, size);
	reply_end();
	note_branches(code, size, address);
}

void dump_program(int fd, const char *name)
{
	struct bpf_prog_info sizes = program_info(fd), info = {};
	uint8_t *jited, *xlated;
	uint64_t *addresses;
	uint32_t *lengths;

	jited = allocate(sizes.jited_prog_len);
	xlated = allocate(sizes.xlated_prog_len);
	addresses = allocate((sizes.nr_jited_func_lens + sizes.nr_jited_ksyms + 1) *
			     sizeof(*addresses));
	lengths = allocate(sizes.nr_jited_func_lens * sizeof(*lengths));
	info.jited_prog_len = sizes.jited_prog_len;
	info.jited_prog_insns = (uintptr_t)jited;
	info.xlated_prog_len = sizes.xlated_prog_len;
	info.xlated_prog_insns = (uintptr_t)xlated;
	info.nr_jited_ksyms = sizes.nr_jited_ksyms;
	info.jited_ksyms = (uintptr_t)addresses;
	info.nr_jited_func_lens = sizes.nr_jited_func_lens;
	info.jited_func_lens = (uintptr_t)lengths;
	read_info(fd, &info, sizeof(info));

	reply_begin("program");
	reply_text("name", name ? name : info.name);
	reply_number("id", info.id);
	reply_hex("tag", info.tag, sizeof(info.tag));
	/* The kernel hides bytes by clearing the pointer to them, and leaves the length. */
	reply_number("hidden", sizes.jited_prog_len && !info.jited_prog_insns);
	reply_hex("xlated", xlated, info.xlated_prog_insns ? sizes.xlated_prog_len : 0);
	reply_end();

	if (sizes.jited_prog_len && info.jited_prog_insns) {
		/* Linux 4.19 lists no functions for a program that has only one. */
		if (!sizes.nr_jited_func_lens)
			dump_function(jited, sizes.jited_prog_len, addresses[0]);
		for (size_t i = 0, offset = 0; i < sizes.nr_jited_func_lens; offset += lengths[i++])
			dump_function(jited + offset, lengths[i], addresses[i]);
		reply_bounds(fd, (void *)xlated, sizes.xlated_prog_len / sizeof(struct bpf_insn));
	}
	free(jited);
	free(xlated);
	free(addresses);
	free(lengths);
}

/* dump HANDLE. Every program that is loaded. */
COMMAND(dump, 1)
{
	struct load *load = find_load(words[0]);

	for (size_t i = 0; load && i < load->program_count; i++)
		if (load->programs[i].fd >= 0)
			dump_program(load->programs[i].fd, load->programs[i].name);
}
