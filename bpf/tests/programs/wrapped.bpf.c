// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Sites behind inlined wrappers. With -DNEXT_BUILD, two trade kinds and all move. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

int last(struct __sk_buff *skb);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 8);
	__uint(key_size, sizeof(__u32));
	__array(values, int(struct __sk_buff *));
} jumps SEC(".maps") = {.values = {[2] = last}};

const volatile int enabled = 0;

static __always_inline void go(struct __sk_buff *skb, const __u32 slot)
{
	bpf_tail_call_static(skb, &jumps, slot);
}

static __always_inline void drop(struct __sk_buff *skb, __u32 why)
{
#pragma unroll
	for (int i = 0; i < 5; i++)
		skb->cb[i] = skb->len * why + bpf_get_prandom_u32();
	go(skb, 7);
}

static __always_inline void mark_and_go(struct __sk_buff *skb, __u32 slot)
{
	if (slot == 3)
		skb->mark = bpf_get_prandom_u32();
	else
		skb->priority = skb->len;
	bpf_tail_call(skb, &jumps, slot);
}

SEC("tc") int first(struct __sk_buff *skb)
{
#ifdef NEXT_BUILD
	go(skb, 6); /* added */
#endif
	go(skb, 1); /* empty */
	if (enabled)
		drop(skb, 11); /* dead */
	if (skb->mark)
		drop(skb, 13); /* live */
	go(skb, 2);	       /* taken */
	return 0;
}

SEC("?tc") int trading(struct __sk_buff *skb)
{
#ifdef NEXT_BUILD
	bpf_tail_call(skb, &jumps, skb->mark); /* turned indirect */
	bpf_tail_call(skb, &jumps, 5);
#else
	bpf_tail_call(skb, &jumps, 4);
	bpf_tail_call(skb, &jumps, skb->mark);
#endif
	return 0;
}

SEC("classifier") int merged(struct __sk_buff *skb)
{
	if (skb->len > 100)
		mark_and_go(skb, 3); /* one */
	else
		mark_and_go(skb, 4); /* other */
	return 0;
}

SEC("tc") int last(struct __sk_buff *skb __attribute__((unused)))
{
	return 2;
}

#ifdef UNSAFE
SEC("tc") int unsafe(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &jumps, *(__u8 *)(long)skb->data);
	return 0;
}
#endif

char LICENSE[] SEC("license") = "Dual MIT/GPL";
