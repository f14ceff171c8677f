// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A netfilter program that accepts a 64-byte frame only if its Ethernet header has been taken off.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct sk_buff {
	unsigned int len;
} __attribute__((preserve_access_index));

struct bpf_nf_ctx {
	void *state;
	struct sk_buff *skb;
} __attribute__((preserve_access_index));

SEC("netfilter")
int by_length(struct bpf_nf_ctx *context)
{
	return context->skb->len == 50;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
