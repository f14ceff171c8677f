/* SPDX-License-Identifier: MIT */
#pragma once

#include "loads.h"

/* Runs a program with the load's context. Returns an errno. */
int test_run(struct load *load, const struct program *program, struct bpf_test_run_opts *options);
/* If the kernel refuses a frame of this size for being too long, the longest that it takes. Or 0.
 */
uint32_t exceeded_frame_limit(const struct program *like, uint32_t size);
