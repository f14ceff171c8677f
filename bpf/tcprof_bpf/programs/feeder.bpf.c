// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The feeder gives each repeat of a test run a fresh packet, which the kernel does not. It undoes
 * what the last run did, copies in the next packet of its ring, and tail-calls a program.
 *
 * Its cost is taken by calling an empty program in place of the user's. So it makes the same calls
 * whether or not there is anything to undo. Only restoring metadata, and zeroing a tail that a
 * program trimmed, are work that the empty program does not cause, and so count as the user's.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <bpf/bpf_helpers.h>
#include "feeder.h"

#define ONCE(place) (*(volatile typeof(place) *)&(place))
/* Keeps the compiler from rearranging a value in ways that the verifier cannot follow. */
#define OPAQUE(value) asm volatile("" : "+r"(value))

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct ring));
} rings SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, TARGETS);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} targets SEC(".maps");

/* The runner sets this, and tries again without it on a kernel that lacks the helper. */
const volatile __u32 restores_metadata = 0;

static __always_inline struct ring *own_ring(void)
{
	__u32 cpu = bpf_get_smp_processor_id();
	struct ring *ring = bpf_map_lookup_elem(&rings, &cpu);

	return ring && !ring->stale ? ring : 0;
}

/* A tail call from a subprogram returns to that subprogram's caller, which can count the result. */
static __always_inline int call_target(void *ctx, struct ring *ring)
{
	if (ring->target == TARGET_ENTRY)
		bpf_tail_call_static(ctx, &targets, TARGET_ENTRY);
	else if (ring->target == TARGET_EMPTY)
		bpf_tail_call_static(ctx, &targets, TARGET_EMPTY);
	else
		bpf_tail_call_static(ctx, &targets, TARGET_CONTROL);
	/* Not a constant, which older verifiers would take for the only possible result. */
	return ++ring->stale;
}

static __noinline int tcprof_call_xdp(struct xdp_md *ctx, struct ring *ring)
{
	return call_target(ctx, ring);
}

static __noinline int tcprof_call_tc(struct __sk_buff *skb, struct ring *ring)
{
	return call_target(skb, ring);
}

static __always_inline long span(__u32 *from, __u32 *to)
{
	long bytes = (void *)(long)ONCE(*to) - (void *)(long)ONCE(*from);

	OPAQUE(bytes);
	return bytes;
}

/* Puts the packet's head back where it began, and makes the packet `size` bytes long. */
static __always_inline long reshape(struct xdp_md *ctx, struct ring *ring, long size)
{
	long metadata = span(&ctx->data_meta, &ctx->data), ahead, excess;

	ONCE(ring->moved_head) = ctx->data;
	if (!ring->next) {
		ring->head = ONCE(ring->moved_head);
		ring->metadata = metadata;
	}
	if (metadata != ring->metadata &&
	    (!restores_metadata || bpf_xdp_adjust_meta(ctx, metadata - ring->metadata)))
		return -1;
	ahead = ONCE(ring->moved_head) - ring->head;
	excess = ahead + span(&ctx->data, &ctx->data_end) - size;
	/* Grow first, since the kernel never lets a packet be shorter than its Ethernet header. */
	if (ahead > 0)
		return bpf_xdp_adjust_head(ctx, -ahead) || bpf_xdp_adjust_tail(ctx, -excess);
	return bpf_xdp_adjust_tail(ctx, -excess) || bpf_xdp_adjust_head(ctx, -ahead);
}

SEC("xdp")
int tcprof_feed_xdp(struct xdp_md *ctx)
{
	struct ring *ring = own_ring();
	struct descriptor *packet;
	struct line *to, *end;
	long padding;

	if (!ring)
		return 0;
	packet = &ring->packets[ring->next % RING_PACKETS];
	/* Whole lines are copied, which the verifier follows in few steps. */
	padding = -packet->size % LINE_SIZE;
	if (reshape(ctx, ring, packet->size + padding))
		return ring->stale = 1;
	to = (void *)(long)ONCE(ctx->data);
	end = (void *)(long)ONCE(ctx->data_end);
#pragma nounroll
	for (long line = 0; line < FRAME_LINES && to + 1 <= end; line++, to++) {
		long is_own = line - packet->own;
		__u64 from;

		OPAQUE(is_own);
		is_own >>= 63;
		OPAQUE(is_own);
		from = line + (packet->first & is_own);
		*to = ring->lines[from % RING_LINES];
	}
	if (padding && bpf_xdp_adjust_tail(ctx, -padding))
		return ring->stale = 1;
	ring->next++;
	tally(&ring->returns, tcprof_call_xdp(ctx, ring), 1);
	return 0;
}

#define RESTORE(field, saved)                                                                      \
	do {                                                                                       \
		if (!ring->next)                                                                   \
			ring->saved = ONCE(skb->field);                                            \
		ONCE(skb->field) = ring->saved;                                                    \
	} while (0)

static __always_inline void restore_context(struct __sk_buff *skb, struct ring *ring)
{
	RESTORE(mark, mark);
	RESTORE(priority, priority);
	RESTORE(queue_mapping, queue);
	RESTORE(tstamp, timestamp);
	RESTORE(cb[0], cb[0]);
	RESTORE(cb[1], cb[1]);
	RESTORE(cb[2], cb[2]);
	RESTORE(cb[3], cb[3]);
	RESTORE(cb[4], cb[4]);
	ONCE(skb->tc_index) = 0;
	if (!ring->next)
		ring->packet_type = ONCE(skb->pkt_type);
	bpf_skb_change_type(skb, ring->packet_type);
	/* Or else every flow would have the hash of the first. */
	bpf_set_hash_invalid(skb);
}

/* Copies the bytes of a packet from `start` to `end` out of the frame that begins at `line`. */
static __always_inline long store(struct __sk_buff *skb, struct line *line, __u64 start, __u64 end)
{
	__u64 size = end - start;

	if (start >= end)
		return 0;
	OPAQUE(size);
	OPAQUE(start);
	if (size < 1 || size > FRAME_LINES * LINE_SIZE || start > FRAME_LINES * LINE_SIZE)
		return -1;
	return bpf_skb_store_bytes(skb, start, (void *)line + start, size, 0);
}

/*
 * No helper undoes what a program does to an skb's headroom, protocol, tag or encapsulation. So the
 * feeder gives up once a run changes the length, the protocol or the tag.
 */
SEC("tc")
int tcprof_feed_tc(struct __sk_buff *skb)
{
	struct ring *ring = own_ring();
	struct descriptor *packet;
	struct line *head;
	__u64 size, own;

	if (!ring)
		return 0;
	packet = &ring->packets[ring->next % RING_PACKETS];
	head = &ring->lines[packet->first % RING_LINES];
	size = packet->size;
	own = packet->own * LINE_SIZE;
	if (ONCE(skb->protocol) != ((struct ethhdr *)head)->h_proto ||
	    (ONCE(skb->len) != size && bpf_skb_change_tail(skb, size, 0)) ||
	    store(skb, head, 0, own < size ? own : size) || store(skb, ring->lines, own, size))
		return ring->stale = 1;
	restore_context(skb, ring);
	ring->next++;
	tally(&ring->returns, tcprof_call_tc(skb, ring), 1);
	if (ONCE(skb->len) != size || ONCE(skb->vlan_present))
		ring->stale = 1;
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
