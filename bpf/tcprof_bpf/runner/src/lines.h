/* SPDX-License-Identifier: MIT */
#pragma once

#include "support.h"

/* A loaded program's line records, and the address of each one's machine code. */
struct placed_lines {
	uint32_t count;
	struct bpf_line_info *lines;
	uint64_t *addresses;
};

/*
 * Gives a program that is about to be loaded a line record at each tail call and just after it.
 * With `numbered`, every instruction gets one, with its index for a line. The caller frees the
 * result.
 */
void *add_lines(const struct bpf_insn *code, size_t length, struct bpf_prog_load_opts *options,
		bool numbered);
/* The caller frees both arrays. */
struct placed_lines read_placed_lines(int fd);
/* Replies with the "bounds" of each tail call in a program's translated code, if it has lines. */
void reply_bounds(int fd, const struct bpf_insn *xlated, size_t length);
