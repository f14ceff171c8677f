/* SPDX-License-Identifier: MIT */
#pragma once

#include "loads.h"

bool is_exact(void);

/* None of these has any effect before the exact command. */

/* Returns the flag that takes the random seed out of a map of this type. */
uint32_t seed_flag(enum bpf_map_type type);
/* Gives a program whose type takes no packet what it does take. */
void fit_test_run(const struct program *program, struct bpf_test_run_opts *options);
/* Leaves room in each ring buffer and perf event array, as a reader that keeps up does. */
void read_events(const struct load *load);

/* Lets no other task run in this one's place. */
void outrank_all(void);
/* Tells tcprof that the next run of this program is one to step. */
void announce(int program_fd);
