/* SPDX-License-Identifier: MIT */
/*
 * The rig: two network namespaces without names, which only their holder, the runner and its
 * children keep alive. However a run ends, so do they, and with them the veth pair and all that is
 * attached to it.
 */
#pragma once

#include "cpu.h"
#include "rig_holder.h"

#define NS_PER_MS 1000000ULL

/* A child process, and the file that takes its output. */
struct child {
	pid_t pid;
	int log;
	int status;
};

void rig_sleep(uint64_t ns);
/* Sleeps between two looks at something. False once `limit_ns` have passed since `start`. */
bool keep_waiting(uint64_t start, uint64_t limit_ns);
/* Moves the runner to that side. Fails if there is no rig, so nothing can act on the host's
 * network. */
void enter_side(enum side side);
/* Forks a child that lives on that side, on that side's CPU. Returns true in the child. */
bool fork_child(struct child *child, enum side side);
/* Starts a program on that side. `input` is its stdin, or -1. */
void start_child(struct child *child, enum side side, int input, char **argv);
/* Whether the child has ended, or does so within `limit_ns`. */
bool child_ended(struct child *child, uint64_t limit_ns);
void stop_child(struct child *child);
/* Returns the end of what the child printed, valid until the next call. */
const char *child_output(const struct child *child);
