/* SPDX-License-Identifier: MIT */
#pragma once

#include "loads.h"

/* None of these has any effect before the exact command. */

/* Returns the flag that takes the random seed out of a map of this type. */
uint32_t seed_flag(enum bpf_map_type type);
/* Replaces the line records of a load. Returns them, for the caller to free. */
void *number_lines(const struct bpf_insn *code, size_t length, struct bpf_prog_load_opts *options);
/* Gives a program whose type takes no packet what it does take. */
void fit_test_run(const struct program *program, struct bpf_test_run_opts *options);
/* Leaves room in each ring buffer and perf event array, as a reader that keeps up does. */
void read_events(const struct load *load);
