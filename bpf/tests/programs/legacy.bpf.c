// SPDX-License-Identifier: GPL-2.0 OR MIT
/* For the loader of iproute2: maps in a legacy section, and slots as sections named ID/KEY. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct definition {
	__u32 type, size_key, size_value, max_elem, flags, id, pinning;
};

struct definition hits SEC("maps") = {BPF_MAP_TYPE_HASH, 4, 8, 100, BPF_F_NO_PREALLOC, 0, 2};
static struct definition calls SEC("maps") = {BPF_MAP_TYPE_PROG_ARRAY, 4, 4, 8, 0, 2, 2};

/* Without BTF, only the prog array tells its type. */
SEC("2/7") int last(struct __sk_buff *skb)
{
	__u32 key = 0;

	return bpf_map_lookup_elem(&hits, &key) ? 6 : 7;
}

SEC("2/0x2") int middle(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &calls, 7);
	return 2;
}

/* Without BTF, the helper tells its type. */
SEC("from-wire") int first(struct __sk_buff *skb)
{
	bpf_skb_pull_data(skb, 14);
	bpf_tail_call(skb, &calls, 2);
	return 1;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
