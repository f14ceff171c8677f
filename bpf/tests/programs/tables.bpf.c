// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Maps of the kinds whose dumps differ in form. The program returns 100, plus a bit for each hit.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#define MAP(name, kind, key_type, value_type, entries)                                             \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_##kind);                                                 \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
	} name SEC(".maps")

struct session {
	void *owner;
	char state;
	__u8 low : 3;
	__u32 address[5];
};

#ifndef RECENT_FLAGS
#define RECENT_FLAGS 0
#endif

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, __u32);
	__type(value, __u32);
	__uint(max_entries, 1000);
	__uint(map_flags, RECENT_FLAGS);
} recent SEC(".maps");

MAP(ports, DEVMAP, __u32, __u32, 4);
MAP(limits, HASH, __u32, __u32, 4);
MAP(sessions, HASH, __u32, struct session, 4096);

struct flows {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, __u32);
	__type(value, __u64);
	__uint(max_entries, 1024);
};

struct weights {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
	__uint(max_entries, 2);
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__type(key, __u32);
	__uint(max_entries, 8);
	__array(values, struct flows);
} by_zone SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__type(key, __u32);
	__uint(max_entries, 8);
	__array(values, struct weights);
} by_address SEC(".maps");

SEC("xdp")
int tables(struct xdp_md *ctx __attribute__((unused)))
{
	__u32 zero = 0, one = 1, nine = 9, address = 0x0100000a;
	__u32 *limit = bpf_map_lookup_elem(&limits, &one), *weight;
	void *flows = bpf_map_lookup_elem(&by_zone, &zero);
	void *weights = bpf_map_lookup_elem(&by_address, &address);
	int answer = 100;

	if (bpf_map_lookup_elem(&recent, &zero))
		answer += 1;
	if (bpf_map_lookup_elem(&ports, &one))
		answer += 2;
	if (limit && *limit == 3)
		answer += 4;
	if (flows && bpf_map_lookup_elem(flows, &nine))
		answer += 8;
	if (weights && (weight = bpf_map_lookup_elem(weights, &nine)) && *weight == 1)
		answer += 16;
	return answer;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
