// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Programs whose paths are hard to find, or cannot be timed. The tests fill the slots. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 64);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} jumps SEC(".maps");

__u32 runs;

SEC("tc") int leaf(struct __sk_buff *skb __attribute__((unused)))
{
	return 7;
}

/* Goes through slots 0, 1, 2 ... for as long as they hold `step`. */
SEC("tc") int start(struct __sk_buff *skb)
{
	skb->cb[0] = 0;
	bpf_tail_call(skb, &jumps, 0);
	return 100;
}

SEC("tc") int step(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &jumps, ++skb->cb[0]);
	return skb->cb[0];
}

SEC("tc") int again(struct __sk_buff *skb)
{
	if (++skb->cb[1] % 3)
		bpf_tail_call(skb, &jumps, 0);
	return 3;
}

SEC("tc") int falls_back(struct __sk_buff *skb)
{
	bpf_tail_call_static(skb, &jumps, 0);
	bpf_tail_call_static(skb, &jumps, 1);
	return 4;
}

SEC("tc") int tires(struct __sk_buff *skb)
{
	if (runs++ < 100)
		bpf_tail_call(skb, &jumps, 0);
	return 7;
}

static __noinline int hop(struct __sk_buff *skb)
{
	volatile int result = 0;

	bpf_tail_call(skb, &jumps, 0);
	return result;
}

/* Its return value does not show whether the call was made. */
SEC("tc") int hides(struct __sk_buff *skb)
{
	hop(skb);
	return 5;
}

SEC("tc") int helped(struct __sk_buff *skb)
{
	if (bpf_ktime_get_ns())
		bpf_tail_call(skb, &jumps, 0);
	return 6;
}

SEC("sockops") int unrunnable(struct bpf_sock_ops *ops __attribute__((unused)))
{
	return 1;
}

#ifdef UNSAFE
SEC("xdp") int unsafe(struct xdp_md *ctx)
{
	return *(__u8 *)(long)ctx->data;
}
#endif

#ifdef LEGACY
__u32 legacy[5] SEC("maps") = {BPF_MAP_TYPE_PROG_ARRAY, 4, 4, 8};
#endif

#ifdef ODD_SECTION
SEC("2/1") int odd(void *ctx __attribute__((unused)))
{
	return 0;
}
#endif

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#ifdef FRAGMENTS
struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} fragments SEC(".maps");

SEC("xdp.frags") int first_fragment(struct xdp_md *ctx)
{
	bpf_tail_call(ctx, &fragments, 0);
	return XDP_DROP;
}

SEC("xdp.frags") int last_fragment(struct xdp_md *ctx __attribute__((unused)))
{
	return XDP_PASS;
}
#endif
