/* SPDX-License-Identifier: MIT */
#pragma once

#include "loads.h"

/* Runs a program with the load's context. Returns an errno. */
int test_run(struct load *load, const struct program *program, struct bpf_test_run_opts *options);
