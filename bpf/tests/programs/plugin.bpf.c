// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A second object for stateful.bpf.c, with its `per_cpu`, another `untyped` and its own `leaf`. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

const volatile __u32 report = 0;

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, __u32);
} per_cpu SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} untyped SEC(".maps");

SEC("tc")
int leaf(struct __sk_buff *skb)
{
	__u32 key = 1;
	__u32 *count = bpf_map_lookup_elem(&per_cpu, &key);

	return count ? 1000 + *count + report + skb->mark : 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
