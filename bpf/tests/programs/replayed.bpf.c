// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Paths that are hard to replay in user mode. Each entry program is one. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#define UNUSED __attribute__((unused))

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 64);
	__type(key, __u32);
	__type(value, __u64);
} table SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 4);
	__type(key, __u32);
	__type(value, __u64);
} numbers SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 20);
} events SEC(".maps");

int second(struct xdp_md *ctx);
int third(struct xdp_md *ctx);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 2);
	__type(key, __u32);
	__array(values, int(struct xdp_md *));
} stages SEC(".maps") = {.values = {second, third}};

__u32 first_stage;

static __always_inline __u8 *last_byte(struct xdp_md *ctx)
{
	__u8 *data = (void *)(long)ctx->data;

	return data + 64 <= (__u8 *)(long)ctx->data_end ? data + 63 : 0;
}

/* Reads the clock, and takes locks with interrupts off. */
SEC("xdp")
int stamp(struct xdp_md *ctx UNUSED)
{
	__u64 now = bpf_ktime_get_ns();
	__u32 key = 1;

	bpf_map_update_elem(&table, &key, &now, BPF_ANY);
	bpf_map_delete_elem(&table, &key);
	bpf_ringbuf_output(&events, &now, sizeof(now), BPF_RB_NO_WAKEUP);
	return bpf_ktime_get_ns() - now < 3600000000000 ? XDP_PASS : XDP_ABORTED;
}

/* A second run on the same packet would take the other branch. */
SEC("xdp")
int rewrite(struct xdp_md *ctx)
{
	__u8 *byte = last_byte(ctx);

	if (!byte || *byte == 0xff)
		return XDP_ABORTED;
	if (*byte == 2 && bpf_get_prandom_u32() == 0)
		return XDP_DROP;
	*byte = 0xff;
	return bpf_xdp_adjust_head(ctx, 14) ? XDP_ABORTED : XDP_TX;
}

static long add(void *map UNUSED, __u32 *key UNUSED, __u64 *value, __u64 *sum)
{
	*sum += *value + 1;
	return 0;
}

/* The kernel calls back into the program. */
SEC("xdp")
int visit(struct xdp_md *ctx UNUSED)
{
	__u64 sum = 0;

	bpf_for_each_map_elem(&numbers, add, &sum, 0);
	return sum == 4 ? XDP_PASS : XDP_ABORTED;
}

/* Indirect tail calls, the second from a subprogram. */
SEC("xdp")
int first(struct xdp_md *ctx)
{
	bpf_tail_call(ctx, &stages, first_stage);
	return XDP_ABORTED;
}

static __noinline int onward(struct xdp_md *ctx)
{
	volatile int failed = XDP_ABORTED;

	bpf_tail_call(ctx, &stages, first_stage + 1);
	return failed;
}

SEC("xdp")
int second(struct xdp_md *ctx)
{
	return onward(ctx);
}

SEC("xdp")
int third(struct xdp_md *ctx UNUSED)
{
	__u32 key = 0;

	return bpf_map_lookup_elem(&table, &key) ? XDP_DROP : XDP_PASS;
}

/* Makes the kernel give the packet a new buffer, and free the old one. */
SEC("tc")
int encapsulate(struct __sk_buff *skb)
{
	__u8 header[16] = {};

	if (bpf_skb_change_head(skb, 512, 0))
		return 2;
	return bpf_skb_store_bytes(skb, 0, header, sizeof(header), BPF_F_RECOMPUTE_CSUM) ? 2 : 0;
}

SEC("tc")
int translate(struct __sk_buff *skb)
{
	__u32 old, address = 0x0100000a;

	if (bpf_skb_load_bytes(skb, 26, &old, 4) || bpf_skb_store_bytes(skb, 26, &address, 4, 0) ||
	    bpf_l3_csum_replace(skb, 24, old, address, 4))
		return 2;
	return bpf_skb_adjust_room(skb, 20, BPF_ADJ_ROOM_MAC, 0) ? 2 : bpf_redirect(1, 0);
}

SEC("xdp")
int peek(struct xdp_md *ctx)
{
	__u64 word;

	return bpf_probe_read_kernel(&word, sizeof(word), ctx) ? XDP_ABORTED : XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
