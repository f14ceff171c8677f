// SPDX-License-Identifier: MIT
/*
 * Which machine code an instruction became. The kernel keeps line records with their instructions
 * through all its rewriting, and reports the address of each. They do not change the JIT's code.
 */
#include <bpf/btf.h>
#include "bytecode.h"
#include "lines.h"
#include "loads.h"
#include "reply.h"

static bool is_tail_call(const struct bpf_insn *at)
{
	return at->code == (BPF_JMP | BPF_CALL) && !at->src_reg && at->imm == BPF_FUNC_tail_call;
}

static bool has_tail_call(const struct bpf_insn *code, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (is_tail_call(&code[i]))
			return true;
	return false;
}

/* Line records refer to some BTF. Returns 0 if this kernel takes none, as before Linux 5.0. */
static int load_blank_btf(void)
{
	const struct bpf_insn code[] = {
		INSN(BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, 0),
		INSN(BPF_JMP | BPF_EXIT, 0, 0, 0, 0),
	};
	struct bpf_line_info line = {};
	LIBBPF_OPTS(bpf_prog_load_opts, options, .line_info = &line, .line_info_cnt = 1,
		    .line_info_rec_size = sizeof(line));
	struct btf *btf = btf__new_empty();
	int probe;

	if (!btf || btf__add_int(btf, "int", 4, 0) < 0 || btf__load_into_kernel(btf))
		return 0;
	options.prog_btf_fd = btf__fd(btf);
	probe = bpf_prog_load(BPF_PROG_TYPE_SOCKET_FILTER, NULL, "Dual MIT/GPL", code, 2, &options);
	if (probe < 0)
		return 0;
	close(probe);
	return btf__fd(btf);
}

void *add_lines(const struct bpf_insn *code, size_t length, struct bpf_prog_load_opts *options,
		bool numbered)
{
	static int blank_btf = -1;
	uint32_t given = options->line_info_cnt, next = 0, count = 0;
	struct bpf_line_info *lines, line = {};

	if (!has_tail_call(code, length) && !(numbered && given))
		return NULL;
	if (!given && !options->func_info_cnt) {
		if (blank_btf < 0)
			blank_btf = load_blank_btf();
		if (!blank_btf)
			return NULL;
		options->prog_btf_fd = blank_btf;
	}
	lines = allocate(length * sizeof(*lines));
	for (uint32_t i = 0; i < length; i++) {
		const struct bpf_line_info *own =
			next < given ? options->line_info + next * options->line_info_rec_size
				     : NULL;
		/* Each function must start with a record, so one without any gets them throughout.
		 */
		bool wanted = numbered || !given || is_tail_call(&code[i]) ||
			      (i && is_tail_call(&code[i - 1]));

		if (own && own->insn_off <= i) {
			line = *own;
			next++;
			wanted = true;
		}
		if (numbered)
			line = (struct bpf_line_info){.line_col = i};
		line.insn_off = i;
		/* The second half of a 64-bit load has no opcode. */
		if (wanted && code[i].code)
			lines[count++] = line;
	}
	options->line_info_cnt = count;
	options->line_info_rec_size = sizeof(*lines);
	return (void *)(options->line_info = lines);
}

struct placed_lines read_placed_lines(int fd)
{
	struct placed_lines placed = {.count = program_info(fd).nr_jited_line_info};
	struct bpf_prog_info info = {};

	placed.lines = allocate(placed.count * sizeof(*placed.lines));
	placed.addresses = allocate(placed.count * sizeof(*placed.addresses));
	if (!placed.count)
		return placed;
	info.nr_line_info = info.nr_jited_line_info = placed.count;
	info.line_info = (uintptr_t)placed.lines;
	info.line_info_rec_size = sizeof(*placed.lines);
	info.jited_line_info = (uintptr_t)placed.addresses;
	info.jited_line_info_rec_size = sizeof(*placed.addresses);
	read_info(fd, &info, sizeof(info));
	return placed;
}

void reply_bounds(int fd, const struct bpf_insn *xlated, size_t length)
{
	struct placed_lines placed = read_placed_lines(fd);
	uint32_t after = 1;

	for (uint32_t i = 0; placed.count && i < length; i++) {
		if (!is_tail_call(&xlated[i]))
			continue;
		while (after < placed.count && placed.lines[after].insn_off <= i)
			after++;
		reply_begin("bounds");
		reply_number("start", placed.addresses[after - 1]);
		reply_number("end", after < placed.count ? placed.addresses[after] : 0);
		reply_number("exact", after < placed.count &&
					      placed.lines[after - 1].insn_off == i &&
					      placed.lines[after].insn_off == i + 1);
		reply_end();
	}
	free(placed.lines);
	free(placed.addresses);
}
