// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A lookup in the resizable hash of Linux 7.2, which older headers have no name for. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct {
	__uint(type, 35);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 64);
	__type(key, __u32);
	__type(value, __u64);
} flows SEC(".maps");

SEC("xdp")
int look(struct xdp_md *context)
{
	__u32 key = context->ingress_ifindex;

	return bpf_map_lookup_elem(&flows, &key) ? XDP_TX : XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
