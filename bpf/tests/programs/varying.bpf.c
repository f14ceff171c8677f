// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Programs whose work differs from packet to packet, by its bytes or by what came before. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#define MAP(name, kind, key_type, value_type, entries)                                             \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_##kind);                                                 \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
	} name SEC(".maps")

enum { KIND = 63, SLOW = 1, DROPPED = 2 };

struct record {
	__u8 bytes[2048];
};

MAP(flows, HASH, __u32, __u64, 1024);
MAP(recent, LRU_HASH, __u32, __u64, 256);
MAP(secrets, ARRAY, __u32, __u64, 2);
MAP(scratch, PERCPU_ARRAY, __u32, struct record, 1);
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
} events SEC(".maps");

__u32 packets;

static __always_inline int kind_of(struct xdp_md *ctx)
{
	__u8 *frame = (void *)(long)ctx->data;

	return frame + KIND < (__u8 *)(long)ctx->data_end ? frame[KIND] : 0;
}

static __always_inline void look_up(void)
{
	for (__u32 i = 0; i < 8; i++)
		bpf_map_lookup_elem(&flows, &(__u32){i});
}

SEC("xdp")
int by_kind(struct xdp_md *ctx)
{
	int kind = kind_of(ctx);

	if (kind == SLOW)
		look_up();
	if (kind == DROPPED)
		return XDP_DROP;
	bpf_map_lookup_elem(&flows, &kind);
	return XDP_TX;
}

/* Only a flow's first packet adds it. */
SEC("xdp")
int by_flow(struct xdp_md *ctx)
{
	__u32 flow = kind_of(ctx);

	if (!bpf_map_lookup_elem(&flows, &flow))
		bpf_map_update_elem(&flows, &flow, &(__u64){1}, BPF_ANY);
	return XDP_PASS;
}

SEC("xdp")
int every_fourth(struct xdp_md *ctx __attribute__((unused)))
{
	if (++packets % 4 == 0)
		look_up();
	return XDP_PASS;
}

/* Each packet is a new flow, as in a SYN flood, so the LRU map fills and must evict. */
SEC("xdp")
int churn(struct xdp_md *ctx __attribute__((unused)))
{
	bpf_map_update_elem(&recent, &(__u32){packets++}, &(__u64){1}, BPF_ANY);
	return XDP_PASS;
}

/* Copies as many words as the packet says. The wake-up sends this CPU an interrupt. */
SEC("xdp")
int copies(struct xdp_md *ctx)
{
	struct record *record = bpf_map_lookup_elem(&scratch, &(__u32){0});
	__u32 words = kind_of(ctx);

	if (record && words > 0 && words < 256)
		bpf_ringbuf_output(&events, record, 8 * words, BPF_RB_FORCE_WAKEUP);
	return XDP_PASS;
}

SEC("xdp")
int first_secret(struct xdp_md *ctx __attribute__((unused)))
{
	volatile __u64 *secret = bpf_map_lookup_elem(&secrets, &(__u32){0});

	return secret && *secret ? XDP_PASS : XDP_DROP;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
