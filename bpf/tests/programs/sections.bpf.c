// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Sections that libbpf cannot type, or does not load unasked. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 4);
	__type(key, __u32);
	__type(value, __u32);
} calls SEC(".maps");

SEC("?tc") int optional(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &calls, skb->mark);
	return 0;
}

SEC("tcx/ingress") int newer(void *ctx)
{
	return 1;
}

SEC("xdp_balancer") int by_name(void *ctx)
{
	/* The kernel does not let this share an array with `optional`. */
	bpf_tail_call_static(ctx, &calls, 1);
	return 2;
}

SEC("early") int by_context(struct xdp_md *ctx)
{
	return 3;
}

/* The context contradicts the name. */
SEC("xdp_fallback") int misnamed(struct __sk_buff *skb)
{
	return skb->mark;
}

#ifdef OPAQUE
SEC("hook") int opaque(void *ctx)
{
	return 4;
}
#endif

char LICENSE[] SEC("license") = "Dual MIT/GPL";
