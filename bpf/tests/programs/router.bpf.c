// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A datapath with every kind of state that a snapshot takes. router_loader/ loads it.
 * Each packet's IP id and verdict go into the queue `verdicts`.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/udp.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#ifndef LEAST_TTL
#define LEAST_TTL 2
#endif
#ifndef SOURCE
#define SOURCE saddr
#endif
#define INET 2

#define MAP(name, kind, key_type, value_type, entries)                                             \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_##kind);                                                 \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
	} name SEC(".maps")

struct headers {
	struct ethhdr ethernet;
	struct iphdr ip;
	struct udphdr udp;
} __attribute__((packed));

struct prefix {
	__u32 length;
	__be32 address;
};

struct flow {
	__be32 source, destination;
	__be16 source_port, destination_port;
	__u32 zone;
};

struct connection {
	__u64 last_seen_ns, packets;
};

const volatile struct {
	__u32 enabled, debugging;
} config;
struct {
	__u16 echo_port;
	__u32 zones;
} settings = {7, 1};
__u64 packets_seen;

MAP(stages, PROG_ARRAY, __u32, __u32, 4);
MAP(connections_by_flow, LRU_HASH, struct flow, struct connection, 1024);
MAP(newcomers, LRU_HASH, __u32, __u32, 256);
MAP(counters, PERCPU_ARRAY, __u32, __u64, 8);
MAP(ports, DEVMAP, __u32, __u32, 64);
MAP(listeners, XSKMAP, __u32, __u32, 4);

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct prefix);
	__type(value, __u32);
	__uint(max_entries, 64);
} blocked SEC(".maps");

struct services {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, __u32);
	__type(value, __u32);
	__uint(max_entries, 4);
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__type(key, __u32);
	__uint(max_entries, 4);
	__array(values, struct services);
} by_zone SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__type(value, __u32);
	__uint(max_entries, 65536);
} verdicts SEC(".maps");

static __always_inline struct headers *headers_of(struct xdp_md *ctx)
{
	struct headers *headers = (void *)(long)ctx->data;

	return (void *)(headers + 1) <= (void *)(long)ctx->data_end ? headers : NULL;
}

static __attribute__((noinline)) int decide(__u32 id, __u32 verdict)
{
	__u32 record = id << 16 | verdict;
	__u64 *count = bpf_map_lookup_elem(&counters, &verdict);

	if (count)
		*count += 1;
	bpf_map_push_elem(&verdicts, &record, 0);
	return verdict;
}

SEC("xdp")
int ingress(struct xdp_md *ctx)
{
	struct headers *headers = headers_of(ctx);

	__sync_fetch_and_add(&packets_seen, 1);
	if (config.debugging)
		return bpf_redirect_map(&listeners, 0, XDP_PASS);
	if (!config.enabled || !headers || headers->ethernet.h_proto != bpf_htons(ETH_P_IP))
		return XDP_PASS;
	bpf_tail_call(ctx, &stages, 1);
	return XDP_ABORTED;
}

SEC("xdp")
int filter_by_source_address(struct xdp_md *ctx)
{
	struct headers *headers = headers_of(ctx);
	struct prefix source = {32, 0};

	if (!headers)
		return XDP_ABORTED;
	source.address = headers->ip.SOURCE;
	if (headers->ip.ttl < LEAST_TTL || bpf_map_lookup_elem(&blocked, &source))
		return decide(headers->ip.id, XDP_DROP);
	bpf_tail_call(ctx, &stages, 2);
	return XDP_ABORTED;
}

SEC("xdp")
int route(struct xdp_md *ctx)
{
	struct bpf_fib_lookup hop = {.family = INET, .ifindex = ctx->ingress_ifindex};
	struct headers *headers = headers_of(ctx);
	struct connection *connection;
	struct flow flow;
	__u32 port, id;
	void *services;

	if (!headers)
		return XDP_ABORTED;
	id = headers->ip.id;
	port = bpf_ntohs(headers->udp.dest);
	flow = (struct flow){headers->ip.saddr, headers->ip.daddr, headers->udp.source,
			     headers->udp.dest, port % settings.zones};
	if (port == settings.echo_port)
		return decide(id, XDP_TX);
	services = bpf_map_lookup_elem(&by_zone, &flow.zone);
	connection = bpf_map_lookup_elem(&connections_by_flow, &flow);
	if (!services || !bpf_map_lookup_elem(services, &port) || !connection) {
		bpf_map_update_elem(&newcomers, &id, &port, BPF_ANY);
		return decide(id, XDP_DROP);
	}
	connection->last_seen_ns = bpf_ktime_get_ns();
	connection->packets++;
	hop.ipv4_src = flow.source;
	hop.ipv4_dst = flow.destination;
	if (bpf_fib_lookup(ctx, &hop, sizeof(hop), 0))
		return decide(id, XDP_PASS);
	return decide(id, bpf_redirect_map(&ports, hop.ifindex, 0));
}

SEC("tc")
int classify(struct __sk_buff *skb)
{
	__u8 *data = (void *)(long)skb->data;

	if (data + sizeof(struct headers) > (__u8 *)(long)skb->data_end)
		return 0;
	/* A write to the packet makes the kernel add a prologue. */
	data[0] = skb->gso_segs + skb->pkt_type;
	skb->mark = skb->ifindex;
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
