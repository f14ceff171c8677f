// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A forwarder with no tail call. Each -D makes one ordinary change to it. */
#include <linux/bpf.h>
#include <linux/in.h>
#include <bpf/bpf_helpers.h>

#define MAP(name, kind, key_type, value_type, entries)                                             \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_##kind);                                                 \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
	} name SEC(".maps")

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#ifndef RECORD
#define RECORD 64
#endif
#ifndef WAKE_UP
#define WAKE_UP BPF_RB_NO_WAKEUP
#endif
#ifndef STEP
#define STEP 1
#endif
enum { TTL = 22, PROTOCOL = 23, SOURCE = 26 };

struct record {
	__u8 bytes[16384];
};

MAP(packets, ARRAY, __u32, __u64, 1);
MAP(flows, HASH, __u32, __u64, 1024);
MAP(scratch, PERCPU_ARRAY, __u32, struct record, 1);
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 20);
} events SEC(".maps");

const volatile __u32 work = 0;

static __always_inline void look_up(__u32 times, __u8 *frame)
{
	for (__u32 i = 0; i < times; i++) {
		__u32 key = i;

		if (bpf_map_lookup_elem(&flows, &key))
			frame[50]++;
	}
}

#if defined(CALLBACK) || defined(LONG_TCP)
static long visit(void)
{
	return 0;
}
#endif

SEC("xdp")
int forward(struct xdp_md *ctx)
{
	__u8 *frame = (void *)(long)ctx->data;
	__u32 zero = 0, source;
	__u64 one = 1, *count = bpf_map_lookup_elem(&packets, &zero);
	struct record *record = bpf_map_lookup_elem(&scratch, &zero);

	if (frame + 64 > (__u8 *)(long)ctx->data_end || !count || !record)
		return XDP_ABORTED;
#ifdef LOCKED
	__sync_fetch_and_add(count, 1);
#else
	*count += STEP;
#endif
	source = *(__u32 *)(frame + SOURCE);
	if (!bpf_map_lookup_elem(&flows, &source))
		bpf_map_update_elem(&flows, &source, &one, BPF_ANY);
#ifdef SLOW_TCP
	if (frame[PROTOCOL] == IPPROTO_TCP)
		look_up(50, frame);
#endif
#ifdef SLOW_ICMP
	if (frame[PROTOCOL] == IPPROTO_ICMP)
		look_up(50, frame);
#endif
#ifdef EVERY_FOURTH
	if (*count % 4 == 0)
		look_up(50, frame);
#endif
#ifdef LOCK_PHASE
	if (*count % 4 == LOCK_PHASE)
		bpf_map_update_elem(&flows, &source, &one, BPF_EXIST);
#endif
#ifdef LONG_TCP
	if (frame[PROTOCOL] == IPPROTO_TCP)
		bpf_loop(200000, visit, NULL, 0);
#endif
#ifdef DROP_TCP
	if (frame[PROTOCOL] == IPPROTO_TCP)
		return XDP_DROP;
#endif
#ifdef SPIN_LOCK
	/* The lock is the kernel's, in the map's code. */
	bpf_map_update_elem(&flows, &source, &one, BPF_EXIST);
#endif
#ifdef CALLBACK
	/* The kernel calls it through a pointer. */
	bpf_for_each_map_elem(&packets, visit, NULL, 0);
#endif
	look_up(work, frame);
#ifndef KEEP_TTL
	frame[TTL]--;
#endif
	bpf_ringbuf_output(&events, record, RECORD, WAKE_UP);
#ifdef TWICE
	bpf_get_prandom_u32();
#endif
	return XDP_TX;
}
