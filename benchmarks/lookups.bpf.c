// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A chain of three programs, which make LOOKUPS map lookups between them and so cannot be replayed.
 * SALT changes a constant, and no work.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

int second(struct __sk_buff *skb);
int third(struct __sk_buff *skb);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 2);
	__uint(key_size, sizeof(__u32));
	__array(values, int(struct __sk_buff *));
} jumps SEC(".maps") = {.values = {second, third}};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__type(key, __u32);
	__type(value, __u64);
} flows SEC(".maps");

static __always_inline void look_up(struct __sk_buff *skb, const __u32 count)
{
#pragma unroll
	for (__u32 i = 0; i < count; i++) {
		__u32 key = skb->len + SALT + i;
		__u64 *packets = bpf_map_lookup_elem(&flows, &key);

		if (packets)
			++*packets;
	}
}

SEC("tc") int first(struct __sk_buff *skb)
{
	look_up(skb, LOOKUPS / 3);
	bpf_tail_call_static(skb, &jumps, 0);
	return 0;
}

SEC("tc") int second(struct __sk_buff *skb)
{
	look_up(skb, (LOOKUPS + 1) / 3);
	bpf_tail_call_static(skb, &jumps, 1);
	return 1;
}

SEC("tc") int third(struct __sk_buff *skb)
{
	look_up(skb, (LOOKUPS + 2) / 3);
	return 2;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
