// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A second object for partial.bpf.c, with a map and a program of the same names. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#ifndef ENTRIES
#define ENTRIES 1
#endif

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, ENTRIES);
	__type(key, __u32);
	__type(value, __u64);
} table SEC(".maps");

const volatile int added = 0;

SEC("tc") int leaf(struct __sk_buff *skb __attribute__((unused)))
{
	__u32 key = 0;
	__u64 *value = bpf_map_lookup_elem(&table, &key);

	return value ? *value + added : 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
