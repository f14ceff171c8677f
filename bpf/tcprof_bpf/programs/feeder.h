/* SPDX-License-Identifier: MIT */
/* The ring of packets that the runner fills and the feeder reads. Each CPU has its own. */
#pragma once

#include <linux/types.h>

/* As in a network card's ring. */
#define RING_PACKETS 1024
#define LINE_SIZE 64
/* A power of two. Only long frames get to the end, so most of it stays out of the caches. */
#define RING_LINES 4096
/* The longest frame that is in one piece: a page, less the kernel's head and tail room. */
#define FRAME_LINES 55
#define TALLIES 64

/* The slots of the feeder's prog array. */
enum target { TARGET_ENTRY, TARGET_EMPTY, TARGET_CONTROL, TARGETS };

struct line {
	__u64 words[LINE_SIZE / sizeof(__u64)];
};

/*
 * A packet is `own` lines from `first` on. The rest of it is that of the common frame, with which
 * the ring's lines begin, so a flow costs the caches only its headers.
 */
struct descriptor {
	__u32 size;
	__u16 first, own;
};

/* How often each value was returned. `untold` counts those whose place another value had taken. */
struct returns {
	struct {
		__u64 value, count;
	} tallies[TALLIES];
	__u64 untold;
};

struct ring {
	__u32 target, next;
	/* Set once the feeder cannot make a packet fresh. It then runs no program. */
	__u32 stale;
	/* The context as the first run of a batch found it. */
	__u32 metadata, mark, priority, cb[5], packet_type, queue;
	__u64 head, timestamp;
	/* The verifier takes a pointer for a number once it has been through a map. */
	__u64 moved_head;
	struct returns returns;
	struct descriptor packets[RING_PACKETS];
	struct line lines[RING_LINES + FRAME_LINES] __attribute__((aligned(LINE_SIZE)));
};

static inline __attribute__((always_inline)) void tally(struct returns *returns, __u32 value,
							__u64 count)
{
	__u32 place = value % TALLIES;

	if (returns->tallies[place].count && returns->tallies[place].value != value) {
		returns->untold += count;
		return;
	}
	returns->tallies[place].value = value;
	returns->tallies[place].count += count;
}
