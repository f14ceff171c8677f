// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Globals, maps and a context of many types. `leaf` returns the one that `report` selects. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

enum mode { OFF, FAST = 5, SAFE };

struct settings {
	__u16 port;
	_Bool on;
	__u8 low : 3, high : 5;
	enum mode mode;
	__s64 offset;
	char name[8];
	union {
		__u32 word;
		__u8 bytes[4];
	};
	struct {
		__u16 weights[2];
	};
};

const volatile __u32 report = 0;
const volatile struct settings settings = {.port = 80, .low = 1, .high = 2};
const volatile __be32 address = 0;
const volatile __u8 mac[6] = {};
__s32 in_data = 7;
__u32 in_bss;

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, struct settings);
} peers SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, __u32);
} per_cpu SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 2);
	__uint(key_size, 4);
	__uint(value_size, 2);
} untyped SEC(".maps");

int leaf(struct __sk_buff *skb);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, int(struct __sk_buff *));
} jumps SEC(".maps") = {.values = {leaf}};

SEC("tc")
int start(struct __sk_buff *skb)
{
	bpf_tail_call_static(skb, &jumps, 0);
	return 0;
}

SEC("tc")
int leaf(struct __sk_buff *skb)
{
	__u32 key = 1;
	struct settings *peer = bpf_map_lookup_elem(&peers, &key);
	__u32 *count = bpf_map_lookup_elem(&per_cpu, &key);
	__u16 *raw = bpf_map_lookup_elem(&untyped, &key);

	if (report == 1)
		return settings.port << 16 | settings.high << 8 | settings.low << 4 | settings.mode;
	if (report == 2)
		return address + mac[5];
	if (report == 3)
		return in_data + in_bss;
	if (report == 4)
		return peer && count && raw ? peer->port + *count + *raw : 0;
	if (report == 5)
		return skb->mark + skb->cb[4] + skb->priority;
	return 2;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
