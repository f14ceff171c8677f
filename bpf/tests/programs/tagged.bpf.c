// SPDX-License-Identifier: GPL-2.0 OR MIT
/* For a loader of its own: static programs, slots in BTF tags, and a pinning value that libbpf
 * lacks. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#define IN_SLOT(place) SEC("tc/tail") __attribute__((btf_decl_tag("tail:" place))) static

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 8);
	__type(key, __u32);
	__type(value, __u32);
	__uint(pinning, 16);
} calls SEC(".maps");

IN_SLOT("calls/7") int last(struct __sk_buff *skb)
{
	return 7;
}

IN_SLOT("calls/0x2") int middle(struct __sk_buff *skb)
{
	bpf_tail_call_static(skb, &calls, 7);
	return 2;
}

IN_SLOT("calls/8") int beyond(struct __sk_buff *skb)
{
	return 8;
}

SEC("tc/entry") int first(struct __sk_buff *skb)
{
	bpf_tail_call_static(skb, &calls, 2);
	return 1;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
