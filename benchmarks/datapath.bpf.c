// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * 25 programs with 100 sites, of which a packet takes three. Each program makes LOOKUPS map
 * lookups, which sets the verifier's work.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

/* clang-format off */
#define EIGHT(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7)
/* The numbers are octal. */
#define EACH(f) EIGHT(f, 00) EIGHT(f, 01) EIGHT(f, 02)
/* clang-format on */

#define DECLARE(n) int stage##n(struct __sk_buff *skb);
#define SLOT(n) [n] = stage##n,
#define DEFINE(n)                                                                                  \
	SEC("tc") int stage##n(struct __sk_buff *skb)                                              \
	{                                                                                          \
		return stage(skb, n + 8);                                                          \
	}

EACH(DECLARE)

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 64);
	__uint(key_size, sizeof(__u32));
	__array(values, int(struct __sk_buff *));
} jumps SEC(".maps") = {.values = {EACH(SLOT)}};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__type(key, __u32);
	__type(value, __u64);
} flows SEC(".maps");

static __always_inline int stage(struct __sk_buff *skb, const __u32 next)
{
#pragma unroll
	for (__u32 i = 0; i < LOOKUPS; i++) {
		__u32 key = skb->len + i;
		__u64 *packets = bpf_map_lookup_elem(&flows, &key);

		if (packets)
			++*packets;
	}
	if (skb->mark == 1)
		bpf_tail_call_static(skb, &jumps, next + 1);
	if (skb->mark == 2)
		bpf_tail_call_static(skb, &jumps, next + 2);
	if (skb->mark > 2)
		bpf_tail_call(skb, &jumps, skb->mark);
	bpf_tail_call_static(skb, &jumps, next);
	return next;
}

EACH(DEFINE)

SEC("tc") int entry(struct __sk_buff *skb)
{
	return stage(skb, 0);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
