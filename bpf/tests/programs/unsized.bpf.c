// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Maps whose sizes are left to the loader, and static programs in `.values`. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

static int middle(struct xdp_md *ctx), last(struct xdp_md *ctx);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(key_size, sizeof(__u32));
	__array(values, int(struct xdp_md *));
} calls SEC(".maps") = {.values = {[2] = middle, [7] = last}};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, __u32);
	__type(value, __u64);
} hits SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} events SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__type(key, __u32);
	__type(value, __u32);
} tables SEC(".maps");

SEC("xdp") static int last(struct xdp_md *ctx)
{
	__u32 key = 0;
	void *table = bpf_map_lookup_elem(&tables, &key);

	bpf_ringbuf_output(&events, &key, sizeof(key), 0);
	return bpf_map_lookup_elem(&hits, &key) || (table && bpf_map_lookup_elem(table, &key)) ? 6
											       : 7;
}

SEC("xdp") static int middle(struct xdp_md *ctx)
{
	/* An array that is too small for this key would make the call indirect. */
	bpf_tail_call_static(ctx, &calls, 5000);
	bpf_tail_call_static(ctx, &calls, 7);
	return 2;
}

SEC("xdp") int first(struct xdp_md *ctx)
{
	bpf_tail_call_static(ctx, &calls, 2);
	return 1;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
