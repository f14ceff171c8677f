/* SPDX-License-Identifier: MIT */
/* The packets that are fed to a program: flows that are made from one frame, or a stream. */
#pragma once

#include "../../programs/feeder.h"
#include "support.h"

/* Where one CPU is in what is offered. */
struct cursor {
	/* It takes the flows that leave this remainder when divided by `parts`. */
	uint32_t part, parts;
	/* It is this one of `cpus`, whether or not they share their flows. */
	uint32_t cpu, cpus;
	uint64_t random, new_flows;
	/* How many packets it has yet to be given before the maps and the caches count as warm. */
	uint64_t unvisited, unsettled;
	size_t stream_offset;
	/* Whether the packets so far are a fair sample. Of a stream, only whole passes are. */
	bool fair;
};

struct cursor start_cursor(uint32_t cpu, uint32_t cpus, bool shared, uint64_t seed);
/* How much of the traffic is this cursor's, in any unit that all cursors have in common. */
uint64_t cursor_weight(const struct cursor *cursor);
/* Fills a ring with up to `most` of the next packets, and returns their number. */
uint32_t fill_ring(struct ring *ring, struct cursor *cursor, uint32_t most);
/* Copies a packet out of a ring. The copy lasts until the next call. */
void *whole_packet(const struct ring *ring, uint32_t index);
