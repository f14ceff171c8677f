/* SPDX-License-Identifier: MIT */
/* Running a ring of packets through a program, each of them fresh. */
#pragma once

#include "offer.h"
#include "timing.h"

/* The CPUs that the feeder command named. */
extern int feeder_cpus[CPU_SETSIZE];
extern uint32_t feeder_cpu_count;
/* Whether each packet takes a test run of its own, because the feeder cannot do the job. */
extern bool singly;

/* Makes the feeder the program that stays in the XDP dispatcher. */
void park_feeder(void);
/* Returns the ring of one of those CPUs, by its place among them. */
struct ring *feeder_ring(uint32_t index);
/*
 * Runs the first `count` packets of this CPU's ring, and leaves in the ring what they returned.
 * If the ring is then stale, the batch is worthless.
 */
struct batch run_ring(struct ring *ring, uint32_t count, enum target target);
