// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A program whose JIT image holds addresses of many kinds. It is loaded and never attached. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} jumps SEC(".maps");

__u64 seen;

static long add(__u32 index, void *sum)
{
	*(__u64 *)sum += index;
	return 0;
}

SEC("tc") int start(struct __sk_buff *skb)
{
	__u64 sum = bpf_jiffies64() + bpf_get_smp_processor_id();

	bpf_loop(TURNS, add, &sum, 0);
	seen += sum;
	bpf_tail_call(skb, &jumps, 0);
	return 0;
}
