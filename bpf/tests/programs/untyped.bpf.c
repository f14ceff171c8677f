// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A lookup and a tail call, with legacy maps, so that it loads without BTF. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct legacy_map {
	__u32 type, key_size, value_size, max_entries, flags;
};

struct legacy_map ports SEC("maps") = {BPF_MAP_TYPE_HASH, 2, 1, 16};
struct legacy_map steps SEC("maps") = {BPF_MAP_TYPE_PROG_ARRAY, 4, 4, 4};

SEC("xdp")
int untyped(struct xdp_md *ctx)
{
	__u16 port = 53;

	if (!bpf_map_lookup_elem(&ports, &port))
		bpf_tail_call(ctx, &steps, 3);
	return XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
