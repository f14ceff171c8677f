// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Programs that tell, by what they return, what traffic they were fed. */
#include <linux/bpf.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

enum outcome { KNOWN = 10, NEW, OWN_SOURCE, ELSEWHERE, BAD_CHECKSUM, STALE, OUTSIDE, OUT_OF_ORDER };

#define FRAME_SIZE 96
#define IP_AT 14

/* If set, the first byte that every IPv4 source must have. */
const volatile __u8 network = 0;
__u32 last_number;

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 17);
	__type(key, __u16[9]);
	__type(value, __u32);
} seen SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} next SEC(".maps");

static __always_inline __u32 sum(const __u16 *words, int from, int to)
{
	__u32 total = 0;

#pragma unroll
	for (int at = from; at < to; at += 2)
		total += words[at / 2];
	return total;
}

static __always_inline int is_whole(__u32 total)
{
	return total % 0xffff == 0;
}

/* Judges a frame of UDP over IPv4, or of TCP over IPv6, and then spoils it. */
static __always_inline int judge(__u16 *words, void *end)
{
	__u32 cpu = bpf_get_smp_processor_id(), *owner;
	__u16 source[9] = {};

	if ((void *)words + FRAME_SIZE + 1 <= end)
		return STALE;
	if ((void *)words + FRAME_SIZE > end || words[0] == 0xffff)
		return STALE;
	if (words[6] == bpf_htons(0x0800)) {
		if (!is_whole(sum(words, IP_AT, 34)) ||
		    !is_whole(sum(words, 26, FRAME_SIZE) + bpf_htons(17 + FRAME_SIZE - 34)))
			return BAD_CHECKSUM;
		if (network && (words[13] & 0xff) != network)
			return OUTSIDE;
		__builtin_memcpy(source, words + 13, 4);
		source[8] = words[17];
	} else {
		if (!is_whole(sum(words, 22, FRAME_SIZE) + bpf_htons(6 + FRAME_SIZE - 54)))
			return BAD_CHECKSUM;
		__builtin_memcpy(source, words + 11, 16);
		source[8] = words[27];
	}
	words[0] = 0xffff;
	words[FRAME_SIZE / 2 - 1]++;
	/* The port of the packet that the flows are made from. No other flow has so low a one. */
	if (source[8] == bpf_htons(7))
		return OWN_SOURCE;
	if ((owner = bpf_map_lookup_elem(&seen, source)))
		return *owner == cpu ? KNOWN : ELSEWHERE;
	bpf_map_update_elem(&seen, source, &cpu, BPF_ANY);
	return NEW;
}

SEC("xdp") int judge_xdp(struct xdp_md *ctx)
{
	int outcome = judge((void *)(long)ctx->data, (void *)(long)ctx->data_end);

	/* Encapsulate some packets, and decapsulate and truncate the others. */
	if (bpf_get_prandom_u32() % 2)
		return bpf_xdp_adjust_head(ctx, -40) ? STALE : outcome;
	return bpf_xdp_adjust_head(ctx, 50) || bpf_xdp_adjust_tail(ctx, -30) ? STALE : outcome;
}

SEC("tc") int judge_tc(struct __sk_buff *skb)
{
	if (skb->mark++ || skb->cb[2]++)
		return STALE;
	return judge((void *)(long)skb->data, (void *)(long)skb->data_end);
}

SEC("tc") int grows(struct __sk_buff *skb)
{
	int outcome = judge((void *)(long)skb->data, (void *)(long)skb->data_end);

	return bpf_skb_adjust_room(skb, 20, BPF_ADJ_ROOM_MAC, 0) ? STALE : outcome;
}

/* Takes one hop off a packet, as a router does. */
SEC("xdp") int router(struct xdp_md *ctx)
{
	__u8 *frame = (void *)(long)ctx->data;

	if ((void *)frame + 34 > (void *)(long)ctx->data_end || !--frame[22])
		return XDP_DROP;
	bpf_tail_call_static(ctx, &next, 0);
	return XDP_PASS;
}

/* Each frame of the stream has its number in its first byte, and is 64 + 3 * number bytes long. */
static __always_inline int in_order(__u8 *frame, void *end)
{
	__u32 before = last_number;
	long size = end - (void *)frame;

	asm volatile("" : "+r"(size));
	if ((void *)(frame + 1) > end || size != 64 + 3 * *frame)
		return STALE;
	last_number = *frame;
	return *frame == 0 ? NEW : *frame == before + 1 ? KNOWN : OUT_OF_ORDER;
}

SEC("xdp") int ordered_xdp(struct xdp_md *ctx)
{
	return in_order((void *)(long)ctx->data, (void *)(long)ctx->data_end);
}

SEC("tc") int ordered_tc(struct __sk_buff *skb)
{
	return in_order((void *)(long)skb->data, (void *)(long)skb->data_end);
}

SEC("xdp") int nothing(struct xdp_md *ctx __attribute__((unused)))
{
	return XDP_TX;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
