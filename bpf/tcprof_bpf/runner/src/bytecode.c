// SPDX-License-Identifier: MIT
/* Loading the small programs that the runner writes itself. */
#include "bytecode.h"

int load_like(const struct program *like, const char *name, const struct bpf_insn *code,
	      size_t length)
{
	LIBBPF_OPTS(bpf_prog_load_opts, kind, .prog_flags = like->flags & BPF_F_XDP_HAS_FRAGS,
		    .expected_attach_type = like->attach_type);

	return bpf_prog_load(like->type, name, "Dual MIT/GPL", code, length, &kind);
}

int load_empty(const struct program *like)
{
	const struct bpf_insn code[] = {
		INSN(BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, 0),
		INSN(BPF_JMP | BPF_EXIT, 0, 0, 0, 0),
	};

	return load_like(like, "tcprof_empty", code, sizeof(code) / sizeof(*code));
}
