// SPDX-License-Identifier: GPL-2.0 OR MIT
/* One site of each sort that `audit` tells apart. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

int ipv4(struct __sk_buff *skb), ipv6(struct __sk_buff *skb);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 8);
	__uint(key_size, sizeof(__u32));
	__array(values, int(struct __sk_buff *));
} jumps SEC(".maps") = {.values = {[1] = ipv4, [2] = ipv6}};

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 4);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} a_long_name_for_spares SEC(".maps");

const volatile __u32 configured = 2;

SEC("tc") int constant(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &jumps, 1);
	bpf_tail_call_static(skb, &jumps, 5);
	return 0;
}

SEC("tc") int variable(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &jumps, skb->mark);
	return 0;
}

SEC("tc") int merged_keys(struct __sk_buff *skb)
{
	if (skb->len > 100)
		bpf_tail_call(skb, &jumps, 1);
	else
		bpf_tail_call(skb, &jumps, 2);
	return 0;
}

SEC("tc") int merged_maps(struct __sk_buff *skb)
{
	void *map = skb->mark ? (void *)&jumps : (void *)&a_long_name_for_spares;

	bpf_tail_call(skb, map, 1);
	return 0;
}

SEC("tc") int out_of_range(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &jumps, 8);
	return 0;
}

SEC("tc") int set_at_load(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &jumps, configured);
	return 0;
}

static __noinline int hop(struct __sk_buff *skb, __u32 key)
{
	volatile int result = 0;

	bpf_tail_call(skb, &jumps, key);
	return result;
}

SEC("tc") int one_caller(struct __sk_buff *skb)
{
	return hop(skb, 2);
}

SEC("tc") int two_callers(struct __sk_buff *skb)
{
	return hop(skb, 1) + hop(skb, 2);
}

/* The verifier checks a global function once, for any argument. */
__noinline int global_hop(struct __sk_buff *skb, __u32 key)
{
	volatile int result = 0;

	bpf_tail_call(skb, &jumps, key & 7);
	return result;
}

SEC("tc") int through_global(struct __sk_buff *skb)
{
	return global_hop(skb, 1);
}

SEC("tc") int ipv4(struct __sk_buff *skb __attribute__((unused)))
{
	return 4;
}

SEC("tc") int ipv6(struct __sk_buff *skb __attribute__((unused)))
{
	return 6;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
