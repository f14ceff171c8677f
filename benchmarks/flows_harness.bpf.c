// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The kernel's side of flows_harness.c. It draws a flow inside the kernel, writes that flow's
 * source into the one packet of a long test run, and jumps to the program in its only slot. That is
 * enough for the balancer, which leaves the packet as it found it, and reads no checksum.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/udp.h>
#include <bpf/bpf_helpers.h>
#include "flows_harness.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct generator);
} generators SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 2);
	__type(key, __u32);
	__type(value, __u32);
} onward SEC(".maps");

static __always_inline int next_source(struct xdp_md *ctx)
{
	struct iphdr *ip = (void *)(long)ctx->data + sizeof(struct ethhdr);
	struct udphdr *udp = (void *)(ip + 1);
	struct generator *generator;
	__u32 zero = 0, flow;

	generator = bpf_map_lookup_elem(&generators, &zero);
	if (!generator || (void *)(udp + 1) > (void *)(long)ctx->data_end)
		return -1;
	/* Marsaglia's xorshift. */
	generator->state ^= generator->state << 13;
	generator->state ^= generator->state >> 7;
	generator->state ^= generator->state << 17;
	if (generator->unseen)
		flow = --generator->unseen;
	else
		flow = (generator->state >> 32) * generator->count >> 32;
	flow += generator->first;
	/* An odd factor gives each flow an address of its own. Flow 0 has 10.3.200.7, as the sample
	 * has.
	 */
	ip->saddr = __builtin_bswap32(0x0a03c807 + flow * 2654435761u);
	udp->source = flow * 40503;
	return 0;
}

SEC("xdp")
int to_balancer(struct xdp_md *ctx)
{
	if (!next_source(ctx))
		bpf_tail_call_static(ctx, &onward, 0);
	return XDP_ABORTED;
}

SEC("xdp")
int to_nothing(struct xdp_md *ctx)
{
	if (!next_source(ctx))
		bpf_tail_call_static(ctx, &onward, 1);
	return XDP_ABORTED;
}

SEC("xdp")
int nothing(struct xdp_md *ctx __attribute__((unused)))
{
	return XDP_TX;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
