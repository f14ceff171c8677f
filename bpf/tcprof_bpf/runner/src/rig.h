/* SPDX-License-Identifier: MIT */
/*
 * The rig: two network namespaces without names, which only their holder, the runner and its
 * children keep alive. However a run ends, so do they, and with them the veth pair and all that is
 * attached to it.
 */
#ifndef TCPROF_RIG_H
#define TCPROF_RIG_H

#include <sys/types.h>
#include "cpu.h"
#include "runner.h"

#define NS_PER_MS 1000000ULL

/* Each side's end of the veth pair has the side's name. */
enum side { CLIENT, SERVER };

/* A child process, and the file that takes its output. */
struct child {
	pid_t pid;
	int log;
	int status;
};

/* rig.c */

void rig_sleep(uint64_t ns);
/* Sleeps between two looks at something. False once `limit_ns` have passed since `start`. */
bool keep_waiting(uint64_t start, uint64_t limit_ns);
/* Moves the runner to that side. Fails if there is no rig, so nothing can act on the host's
 * network. */
void enter_side(enum side side);
/* Forks a child that lives on that side, on that side's CPU. Returns true in the child. */
bool fork_child(struct child *child, enum side side);
/* Starts a program there. `input` is its stdin, or -1. */
void start_child(struct child *child, enum side side, int input, char **argv);
/* Whether the child has ended, or does so within `limit_ns`. */
bool child_ended(struct child *child, uint64_t limit_ns);
void stop_child(struct child *child);
/* The end of what the child printed, valid until the next call. */
const char *child_output(const struct child *child);

/* rig_holder.c */

/* A descriptor of that side's namespace. */
int held_namespace(pid_t holder, enum side side);

/* rig_denylist.c */

/* Safe in a signal handler. */
void empty_trie(void);

/* rig_programs.c */

/* As find_object, but a rejected object ends the script: nothing is left to measure. */
struct bpf_object *loaded_object(const char *handle);

/* rig_cgroup.c */

/* Removes the cgroups of rigs that were killed. */
void sweep_cgroups(void);
/* A descriptor of the rig's cgroup, which is made on first use. */
int rig_cgroup(void);
/* Moves the calling process into the rig's cgroup, if there is one. */
void join_cgroup(void);
/* Safe in a signal handler. */
void remove_cgroup(void);

#endif
