// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A small load balancer in four stages: ingress -> filter -> balance -> forward.
 * It uses what real datapaths use: an LPM trie, a hash, an LRU hash, a per-CPU array, global data
 * and helpers.
 *
 * A packet reaches `forward` (3 tail calls, XDP_TX) only if `enabled` is set, its source is not in
 * `blocked`, and its destination is in `services`. It leaves the packet as it found it, so test
 * runs can repeat.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/udp.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

enum stage { FILTER, BALANCE, FORWARD, STAGES };

struct prefix {
	__u32 length;
	__be32 address;
};

struct service {
	__be32 address;
	__be16 port;
	__u16 pad;
};

struct flow {
	__be32 source, destination;
	__be16 source_port, destination_port;
};

struct backend {
	__be32 address;
	__u32 pad;
	__u64 last_seen;
};

struct headers {
	struct ethhdr ethernet;
	struct iphdr ip;
	struct udphdr udp;
} __attribute__((packed));

const volatile __u32 enabled = 0;

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 65536);
	__type(key, struct prefix);
	__type(value, __u32);
} blocked SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, struct service);
	__type(value, __be32);
} services SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct flow);
	__type(value, struct backend);
} flows SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, STAGES);
	__type(key, __u32);
	__type(value, __u64);
} counts SEC(".maps");

int filter(struct xdp_md *ctx);
int balance(struct xdp_md *ctx);
int forward(struct xdp_md *ctx);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, STAGES);
	__type(key, __u32);
	__array(values, int(struct xdp_md *));
} stages SEC(".maps") = {
	.values = {[FILTER] = filter, [BALANCE] = balance, [FORWARD] = forward},
};

static __always_inline struct headers *headers_of(struct xdp_md *ctx)
{
	struct headers *headers = (void *)(long)ctx->data;

	return (void *)(headers + 1) <= (void *)(long)ctx->data_end ? headers : 0;
}

static __always_inline void count(__u32 stage)
{
	__u64 *packets = bpf_map_lookup_elem(&counts, &stage);

	if (packets)
		++*packets;
}

SEC("xdp")
int ingress(struct xdp_md *ctx)
{
	struct headers *headers = headers_of(ctx);

	if (!enabled || !headers || headers->ethernet.h_proto != bpf_htons(ETH_P_IP))
		return XDP_PASS;
	bpf_tail_call_static(ctx, &stages, FILTER);
	return XDP_ABORTED;
}

SEC("xdp")
int filter(struct xdp_md *ctx)
{
	struct headers *headers = headers_of(ctx);
	struct prefix source = {.length = 32};

	count(FILTER);
	if (!headers || headers->ip.protocol != IPPROTO_UDP)
		return XDP_PASS;
	source.address = headers->ip.saddr;
	if (bpf_map_lookup_elem(&blocked, &source))
		return XDP_DROP;
	bpf_tail_call_static(ctx, &stages, BALANCE);
	return XDP_ABORTED;
}

SEC("xdp")
int balance(struct xdp_md *ctx)
{
	struct headers *headers = headers_of(ctx);
	struct backend *known, chosen = {};
	struct service service = {};
	struct flow flow;
	__be32 *address;

	count(BALANCE);
	if (!headers)
		return XDP_PASS;
	service.address = headers->ip.daddr;
	service.port = headers->udp.dest;
	address = bpf_map_lookup_elem(&services, &service);
	if (!address)
		return XDP_PASS;

	flow = (struct flow){headers->ip.saddr, headers->ip.daddr, headers->udp.source,
			     headers->udp.dest};
	known = bpf_map_lookup_elem(&flows, &flow);
	if (known) {
		known->last_seen = bpf_jiffies64();
	} else {
		chosen.address = *address;
		bpf_map_update_elem(&flows, &flow, &chosen, BPF_ANY);
	}
	bpf_tail_call_static(ctx, &stages, FORWARD);
	return XDP_ABORTED;
}

SEC("xdp")
int forward(struct xdp_md *ctx)
{
	count(FORWARD);
	if (bpf_xdp_adjust_head(ctx, -(int)sizeof(struct iphdr)))
		return XDP_DROP;
	if (bpf_xdp_adjust_head(ctx, sizeof(struct iphdr)))
		return XDP_DROP;
	return XDP_TX;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
