// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Programs that return the length of their frame. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

SEC("xdp.frags") int fragments(struct xdp_md *ctx)
{
	return bpf_xdp_get_buff_len(ctx);
}

SEC("xdp") int one_buffer(struct xdp_md *ctx)
{
	return bpf_xdp_get_buff_len(ctx);
}

SEC("tc") int classifier(struct __sk_buff *skb)
{
	return skb->len;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
