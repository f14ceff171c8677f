/* SPDX-License-Identifier: MIT */
#pragma once

#include "loads.h"

#define INSN(code, dst, src, off, imm)                                                             \
	{                                                                                          \
		code, BPF_REG_##dst, src, off, imm                                                 \
	}
#define LOAD_MAP(dst, fd)                                                                          \
	INSN(BPF_LD | BPF_DW | BPF_IMM, dst, BPF_PSEUDO_MAP_FD, 0, fd), INSN(0, 0, 0, 0, 0)

/* Loads code that can stand wherever that program can. Returns its fd, or a negative errno. */
int load_like(const struct program *like, const char *name, const struct bpf_insn *code,
	      size_t length);
/* The same, for a program that does nothing. */
int load_empty(const struct program *like);
