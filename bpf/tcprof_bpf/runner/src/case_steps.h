/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The steps of a generated case. A case that is printed as a selftest includes this text too. */
#pragma once

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <bpf/bpf.h>
#include <bpf/btf.h>

/* Each step returns 0, or a negative errno. */

#define JOURNAL_SIZE (88 + 2048)
#define PACKET_SIZE 64
#define ARENA_MARK 0xa0
#define MAP_TYPE_ARENA 33
#define MOST_FUNCTIONS 16

/* An instruction that names a map holds its index in `held`. */
enum { JOURNAL, HASH, ARRAYS, ARENAS = ARRAYS + 2, PROGRAMS = ARENAS + 2, HOOKS = PROGRAMS + 16 };

static int held[HOOKS + 64], hook_count;
static char verifier_log[1 << 16];
/* The types of the functions f0, f1 and so on. Tail calls in subprograms need them. */
static struct btf *types;
static int first_function;

static int hold(int index, int fd)
{
	if (held[index] > 0)
		close(held[index]);
	held[index] = fd;
	return fd < 0 ? fd : 0;
}

static void make_types(void)
{
	int integer, context, prototype;

	types = btf__new_empty();
	integer = btf__add_int(types, "int", 4, BTF_INT_SIGNED);
	context = btf__add_ptr(types, btf__add_struct(types, "__sk_buff", 0));
	prototype = btf__add_func_proto(types, integer);
	btf__add_func_param(types, "skb", context);
	first_function = prototype + 1;
	for (int i = 0; i < MOST_FUNCTIONS; i++)
		btf__add_func(types, (char[]){'f', "0123456789abcdef"[i], 0}, BTF_FUNC_STATIC,
			      prototype);
	btf__load_into_kernel(types);
}

/* Lets go of all that the last case made. */
static int start_case(void)
{
	for (int i = HOOKS + hook_count - 1; i >= ARRAYS; i--)
		hold(i, 0);
	hook_count = 0;
	if (held[JOURNAL] > 0)
		return 0;
	make_types();
	hold(HASH, bpf_map_create(BPF_MAP_TYPE_HASH, NULL, 40, 40, 1, NULL));
	return hold(JOURNAL, bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, JOURNAL_SIZE, 1, NULL));
}

static inline int make_array(int array, uint32_t size)
{
	return hold(ARRAYS + array,
		    bpf_map_create(BPF_MAP_TYPE_PROG_ARRAY, NULL, 4, 4, size, NULL));
}

/* Makes an arena of one page, whose first word tells it from the other. */
static inline int make_arena(int arena)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE,
		    .map_extra = 1ull << 44);
	int error = hold(ARENAS + arena, bpf_map_create(MAP_TYPE_ARENA, NULL, 0, 0, 1, &options));
	uint32_t *page;

	if (error)
		return error;
	page = mmap((void *)options.map_extra, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
		    held[ARENAS + arena], 0);
	if (page == MAP_FAILED)
		return -errno;
	*page = ARENA_MARK + arena;
	return munmap(page, 4096);
}

/* Returns the BTF id of bpf_throw, which is the only kfunc of any case. */
static int throw_id(void)
{
	static int id;
	struct btf *kernel = id ? NULL : btf__parse_raw("/sys/kernel/btf/vmlinux");

	if (!id)
		id = kernel ? btf__find_by_name_kind(kernel, "bpf_throw", BTF_KIND_FUNC) : -ENOENT;
	btf__free(kernel);
	return id;
}

static int load_code(enum bpf_prog_type type, const struct bpf_insn *code, size_t length,
		     struct bpf_prog_load_opts *options)
{
	struct bpf_insn linked[length];

	memcpy(linked, code, sizeof(linked));
	for (struct bpf_insn *insn = linked; insn < linked + length; insn++) {
		if (insn->code == (BPF_LD | BPF_IMM | BPF_DW) &&
		    (insn->src_reg == BPF_PSEUDO_MAP_FD || insn->src_reg == BPF_PSEUDO_MAP_VALUE))
			insn->imm = held[insn->imm];
		if (insn->code == (BPF_JMP | BPF_CALL) && insn->src_reg == BPF_PSEUDO_KFUNC_CALL &&
		    (insn->imm = throw_id()) < 0)
			return -EOPNOTSUPP;
	}
	options->log_buf = verifier_log;
	options->log_size = sizeof(verifier_log);
	return bpf_prog_load(type, "tcprof_case", "Dual MIT/GPL", linked, length, options);
}

/* `functions` holds the start and the number of each function. */
static int load_program(int program, const struct bpf_insn *code, size_t length,
			struct bpf_func_info *functions, int count)
{
	LIBBPF_OPTS(bpf_prog_load_opts, options);

	for (int i = 0; i < count; i++)
		functions[i].type_id += first_function;
	if (btf__fd(types) >= 0) {
		options.prog_btf_fd = btf__fd(types);
		options.func_info = functions;
		options.func_info_cnt = count;
		options.func_info_rec_size = sizeof(*functions);
	}
	return hold(PROGRAMS + program, load_code(BPF_PROG_TYPE_SCHED_CLS, code, length, &options));
}

static inline int fill_case_slot(int array, uint32_t key, int program)
{
	return bpf_map_update_elem(held[ARRAYS + array], &key, &held[PROGRAMS + program], BPF_ANY);
}

static inline int empty_case_slot(int array, uint32_t key)
{
	int error = bpf_map_delete_elem(held[ARRAYS + array], &key);

	return error == -ENOENT ? 0 : error;
}

static inline int attach_hook(int program, int function, enum bpf_attach_type hook,
			      const struct bpf_insn *code, size_t length)
{
	LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = hook,
		    .attach_prog_fd = held[PROGRAMS + program],
		    .attach_btf_id = first_function + function);
	int index = HOOKS + hook_count++;
	int error = hold(index, load_code(BPF_PROG_TYPE_TRACING, code, length, &options));

	return error ?: hold(index, bpf_raw_tracepoint_open(NULL, held[index]));
}

/* Runs a program once with an empty journal, and reads the journal. */
static int run_program(int program, void *journal, uint32_t *returned)
{
	uint8_t packet[PACKET_SIZE] = {};
	LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = packet, .data_size_in = sizeof(packet));
	uint32_t key = 0;
	int error;

	memset(journal, 0, JOURNAL_SIZE);
	error = bpf_map_update_elem(held[JOURNAL], &key, journal, BPF_ANY);
	error = error ?: bpf_prog_test_run_opts(held[PROGRAMS + program], &options);
	*returned = options.retval;
	return error ?: bpf_map_lookup_elem(held[JOURNAL], &key, journal);
}
