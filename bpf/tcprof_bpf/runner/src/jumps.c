// SPDX-License-Identifier: MIT
/* A program that jumps through a table with gotox, which older releases of libbpf cannot load. */
#include "commands.h"
#include "loads.h"
#include "reply.h"

/* From the uapi header of Linux 6.19: BPF_MAP_TYPE_INSN_ARRAY, and the value of such a map. */
#define INSN_ARRAY 34
struct jump {
	uint32_t orig_off, xlated_off, jitted_off, unused;
};

#define TABLE "jumps"
#define NO_TABLE "it makes no instruction-array map, which gotox needs (Linux 6.19 added both)"

static bool starts_stage(const struct bpf_insn *code, size_t index)
{
	return index && code[index - 1].code == (BPF_JMP | BPF_EXIT);
}

/* Returns an errno if the kernel refuses the map. */
static int create_table(struct map *table, const struct bpf_insn *code, size_t length)
{
	uint32_t key = 0;

	for (size_t i = 0; i < length; i++)
		table->max_entries += starts_stage(code, i);
	table->fd = bpf_map_create((enum bpf_map_type)INSN_ARRAY, TABLE, sizeof(key),
				   sizeof(struct jump), table->max_entries, NULL);
	if (table->fd < 0)
		return errno;
	for (size_t i = 0; i < length; i++) {
		if (!starts_stage(code, i))
			continue;
		if (bpf_map_update_elem(table->fd, &key, &(struct jump){.orig_off = i}, BPF_ANY))
			fail("cannot fill the jump table");
		key++;
	}
	if (bpf_map_freeze(table->fd))
		fail("cannot freeze the jump table");
	return 0;
}

static struct refusal load_with_table(struct load *load, const struct bpf_program *source)
{
	LIBBPF_OPTS(bpf_prog_load_opts, options, .log_buf = kernel_log, .log_size = LOG_SIZE);
	struct program *program = add_program(load, bpf_program__name(source));
	size_t length = bpf_program__insn_cnt(source);
	struct map *table = add_map(load, TABLE);
	int error = create_table(table, bpf_program__insns(source), length);
	struct bpf_insn *code;

	if (error)
		return (struct refusal){.error = error,
					.libbpf = error == EINVAL ? NO_TABLE : NULL};
	code = allocate(length * sizeof(*code));
	memcpy(code, bpf_program__insns(source), length * sizeof(*code));
	for (size_t i = 0; i < length; i++) {
		if (code[i].code != (BPF_LD | BPF_DW | BPF_IMM))
			continue;
		code[i].src_reg = BPF_PSEUDO_MAP_VALUE;
		code[i].imm = table->fd;
	}
	program->type = bpf_program__type(source);
	program->fd =
		bpf_prog_load(program->type, program->name, "Dual MIT/GPL", code, length, &options);
	error = program->fd < 0 ? errno : 0;
	free(code);
	return (struct refusal){.error = error, .verifier = error ? kernel_log_tail() : NULL};
}

/*
 * load_jumps HANDLE FILE. As the load command, for the one program of FILE. Each 64-bit constant
 * becomes the address of a table of the instructions that follow an exit.
 */
COMMAND(load_jumps, 2)
{
	struct load *load = new_load(words[0]);
	struct bpf_object *object = open_object(words[1], NULL, 0);
	struct refusal refusal;

	if (!object)
		fail("cannot open %s", words[1]);
	refusal = load_with_table(load, bpf_object__next_program(object, NULL));
	bpf_object__close(object);
	load->rejected = refusal.error;
	if (refusal.error)
		reply_refusal("rejected", load, "", &refusal);
}

/* jumps HANDLE. Where in the JIT image each entry of that table leads. */
COMMAND(jumps, 1)
{
	struct load *load = find_load(words[0]);
	struct map *table = load ? find_map(load, TABLE) : NULL;
	struct jump jump;

	for (uint32_t key = 0; table && key < table->max_entries; key++) {
		if (bpf_map_lookup_elem(table->fd, &key, &jump))
			fail("cannot read the jump table");
		reply_begin("jump");
		reply_number("offset", jump.jitted_off);
		reply_end();
	}
}
