/* SPDX-License-Identifier: MIT */
/* Batches of test runs, for the commands that time them under one instrument or another. */
#pragma once

#include <math.h>
#include "cpu.h"
#include "loads.h"

/* How many interrupted batches in a row to put up with. */
#define MAX_ATTEMPTS 200

/* A program, its packet, and what the calibration found. */
struct subject {
	struct load *load;
	const struct program *program;
	void *packet;
	size_t packet_size;
	uint32_t repeats;
	/* What a batch of FIXED_REPEATS costs: the system call, and setting the packet up. */
	double fixed_ns, fixed_counts[GROUP_SIZE];
	uint32_t discarded;
};

struct batch {
	uint32_t repeats, retval;
	double ns, counts[GROUP_SIZE];
	/* The time by the kernel's own clock, for work that adds it up. */
	double kernel_ns;
	bool interrupted;
};

/*
 * Reads HANDLE PROGRAM PACKET_FILE BATCH_NS, and calibrates, which also warms
 * up. False if the kernel rejected the object.
 */
bool begin_timing(struct subject *subject, char **words);
/* Prints the "timing" reply that follows the batches. */
void end_timing(struct subject *subject);
/* Keeps an XDP program in the dispatcher, so that its test runs do not sleep. */
void park_in_dispatcher(int fd);
/* Times and counts some work of `repeats` runs, which returns an errno. */
struct batch measure_batch(int (*work)(void *, struct batch *), void *argument, uint32_t repeats);
/* Runs one batch, whatever happens to it. */
struct batch run_batch(struct subject *subject, uint32_t repeats);
/* Runs batches until nothing interrupts one, and returns that one. */
struct batch clean_batch(struct subject *subject);
/* Makes a forked and pinned process count its own events, if its parent counts any. */
void count_this_process(void);
/* Adds "counters" to a reply, without those that are NAN. */
void reply_counters(const double counts[GROUP_SIZE]);
/* Starts a "batch" reply, for the caller to add to and end. */
void reply_batch(const struct subject *subject, const struct batch *batch);
