// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Three sites in one program, and one in a subprogram that goes through a second prog array. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 4);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} first SEC(".maps"), second SEC(".maps");

SEC("tc") int ENTRY(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &first, 0);
	bpf_tail_call(skb, &first, 1);
	bpf_tail_call(skb, &first, skb->mark);
	return 0;
}

static __noinline int hop(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &second, 0);
	return skb->len;
}

SEC("tc") int middle(struct __sk_buff *skb)
{
	return hop(skb);
}

SEC("tc") int last(struct __sk_buff *skb)
{
	return skb->mark;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
