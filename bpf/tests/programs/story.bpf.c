// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Makes one call of each kind that a packet's story tells of. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#define MAP(name, kind, key_type, value_type, entries)                                             \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_##kind);                                                 \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
	} name SEC(".maps")

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum transport { TCP = 6, UDP = 17 };
enum { TTL = 22, DESTINATION = 30, PORT = 36, TUNNEL = 8 };

struct service {
	union {
		__be32 address;
		__be32 address6[4];
	};
	__be16 port;
	__u8 zone : 3, tier : 5;
	enum transport transport;
};

struct backend {
	__u32 number;
	__s32 weight;
	__u64 never_read;
};

struct prefix {
	__u32 length;
	__u32 address;
};

struct verdict {
	__u32 backend;
	char reason[8];
};

struct flows {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, __u32);
	__type(value, __u64);
	__uint(max_entries, 1024);
};

MAP(services, HASH, struct service, struct backend, 16);
MAP(last, HASH, __u32, __u64, 1);
MAP(ring, ARRAY, __u32, __u32, 65537);

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__type(key, struct prefix);
	__type(value, __u8);
	__uint(max_entries, 16);
	__uint(map_flags, BPF_F_NO_PREALLOC);
} routes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__type(key, __u32);
	__uint(max_entries, 8);
	__array(values, struct flows);
} by_cpu SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 20);
} events SEC(".maps");

int send(struct xdp_md *ctx);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__type(key, __u32);
	__uint(max_entries, 4);
	__array(values, int(struct xdp_md *));
} steps SEC(".maps") = {.values = {[2] = send}};

static __always_inline int track_flow(void)
{
	__u32 first = 0, flow = 9;
	void *flows = bpf_map_lookup_elem(&by_cpu, &first);

	return flows && bpf_map_lookup_elem(flows, &flow);
}

SEC("xdp")
int track(struct xdp_md *ctx __attribute__((unused)))
{
	return track_flow() ? XDP_TX : XDP_PASS;
}

SEC("xdp")
int send(struct xdp_md *ctx)
{
	__u8 *frame;

	bpf_xdp_adjust_head(ctx, 4096);
	if (bpf_xdp_adjust_head(ctx, -TUNNEL))
		return XDP_ABORTED;
	frame = (void *)(long)ctx->data;
	if (frame + 64 > (__u8 *)(long)ctx->data_end)
		return XDP_ABORTED;
	*(__u64 *)frame = 0x0807060504030201;
	frame[TUNNEL + TTL]--;
	return XDP_TX;
}

SEC("xdp")
int serve(struct xdp_md *ctx)
{
	struct verdict unserved = {.reason = "unknown"}, *served;
	__u8 *frame = (void *)(long)ctx->data;
	struct prefix prefix = {.length = 32};
	__u32 zero = 0, slot;
	struct backend *backend;
	struct service service;
	__u64 weight;

	if (frame + 64 > (__u8 *)(long)ctx->data_end)
		return XDP_ABORTED;
	__builtin_memset(&service, 0, sizeof(service));
	prefix.address = service.address = *(__be32 *)(frame + DESTINATION);
	service.port = *(__be16 *)(frame + PORT);
	service.zone = 5;
	service.tier = 17;
	service.transport = UDP;
	bpf_map_lookup_elem(&routes, &prefix);
	backend = bpf_map_lookup_elem(&services, &service);
	if (!backend) {
		bpf_ringbuf_output(&events, &unserved, sizeof(unserved), 0);
		return XDP_PASS;
	}
	slot = backend->number * 1000;
	weight = -backend->weight;
	bpf_map_lookup_elem(&ring, &slot);
	bpf_map_update_elem(&last, &zero, &weight, BPF_ANY);
	track_flow();
	served = bpf_ringbuf_reserve(&events, sizeof(*served), 0);
	if (!served)
		return XDP_ABORTED;
	*served = (struct verdict){backend->number, "served"};
	bpf_ringbuf_submit(served, 0);
	bpf_tail_call(ctx, &steps, 1);
	bpf_tail_call(ctx, &steps, 2);
	return XDP_DROP;
}
