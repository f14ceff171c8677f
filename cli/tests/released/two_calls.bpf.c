// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A direct tail call, and then an indirect one. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

int middle(struct xdp_md *ctx), last(struct xdp_md *ctx);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 2);
	__uint(key_size, sizeof(__u32));
	__array(values, int(struct xdp_md *));
} stages SEC(".maps") = {.values = {middle, last}};

SEC("xdp") int first(struct xdp_md *ctx)
{
	bpf_tail_call(ctx, &stages, 0);
	return XDP_ABORTED;
}

SEC("xdp") int middle(struct xdp_md *ctx)
{
	bpf_tail_call(ctx, &stages, ctx->rx_queue_index + 1);
	return XDP_ABORTED;
}

SEC("xdp") int last(struct xdp_md *ctx)
{
	return XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
