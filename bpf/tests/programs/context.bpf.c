// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Entry programs that replay must rebuild a context for, or refuse. The tests fill slot 0. */
#include <linux/bpf.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} jumps SEC(".maps");

__u32 runs;

SEC("tc") int leaf(struct __sk_buff *skb __attribute__((unused)))
{
	return 7;
}

/* Reads the packet, its length and its protocol. The helper is off the path. */
SEC("tc") int parses(struct __sk_buff *skb)
{
	__u8 *data = (__u8 *)(long)skb->data;

	if (data + 24 > (__u8 *)(long)skb->data_end || skb->protocol != bpf_htons(0x0800))
		return bpf_get_prandom_u32();
	if (skb->len == 64 && data[23] == 17)
		bpf_tail_call(skb, &jumps, 0);
	return 1;
}

/* Returns the same whichever way it takes the length. */
SEC("tc") int wavers(struct __sk_buff *skb)
{
	if (skb->len > 20)
		skb->cb[0] = 1;
	bpf_tail_call(skb, &jumps, 0);
	return 2;
}

SEC("tc") int counts(struct __sk_buff *skb)
{
	runs++;
	bpf_tail_call(skb, &jumps, 0);
	return 3;
}

/* Calls a helper only when its slot is empty. */
SEC("tc") int falls_back(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &jumps, 0);
	return bpf_get_prandom_u32() == 1 && bpf_get_prandom_u32() == 2;
}

/* Writes half of a slot, and reads all of it. */
SEC("tc") int stalls(struct __sk_buff *skb)
{
	volatile union {
		__u64 whole;
		__u16 parts[4];
	} slot;

	slot.whole = 0x1122334455667788;
	slot.parts[1] = 0xabcd;
	if (slot.whole == 0x11223344abcd7788)
		bpf_tail_call(skb, &jumps, 0);
	return 4;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
