// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Copies through the stack, so its count depends on the kernel's memcpy. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct headers {
	__u8 bytes[40];
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, __u32);
	__type(value, struct headers);
	__uint(max_entries, 16);
} seen SEC(".maps");

SEC("tc")
int copy(struct __sk_buff *skb)
{
	struct headers headers = {};
	__u32 key = 1;

	if (bpf_skb_load_bytes(skb, 0, headers.bytes, 34))
		return 2;
	bpf_map_update_elem(&seen, &key, &headers, BPF_ANY);
	return bpf_skb_store_bytes(skb, 0, headers.bytes + 6, 12, 0) ? 2 : 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
