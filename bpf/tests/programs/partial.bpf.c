// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Programs that load, beside some that cannot. `entry` calls the slot that the packet's mark names.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

int leaf(struct __sk_buff *skb), unsafe(struct __sk_buff *skb), other(struct __sk_buff *skb);
extern int no_such_kfunc(void) __ksym;

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 8);
	__uint(key_size, sizeof(__u32));
	__array(values, int(struct __sk_buff *));
} jumps SEC(".maps") = {.values = {leaf, unsafe, other}};

/* No kernel takes an array with keys of two bytes. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 2);
	__uint(value_size, 8);
} impossible SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} table SEC(".maps");

SEC("tc") int entry(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &jumps, skb->mark);
	return 1;
}

SEC("tc") int leaf(struct __sk_buff *skb __attribute__((unused)))
{
	return 7;
}

SEC("tc") int other(struct __sk_buff *skb __attribute__((unused)))
{
	return 8;
}

SEC("tc") int unsafe(struct __sk_buff *skb)
{
	if (*(__u8 *)(long)skb->data)
		bpf_tail_call_static(skb, &jumps, 0);
	bpf_tail_call(skb, &jumps, skb->len);
	return 0;
}

SEC("tc") int uses_impossible(struct __sk_buff *skb)
{
	__u16 key = 0;

	if (bpf_map_lookup_elem(&impossible, &key))
		bpf_tail_call_static(skb, &jumps, 0);
	return 0;
}

SEC("tc") int uses_kfunc(struct __sk_buff *skb __attribute__((unused)))
{
	return no_such_kfunc();
}

struct no_such_type {
	int field;
} __attribute__((preserve_access_index));

SEC("tc") int uses_type(struct __sk_buff *skb __attribute__((unused)))
{
	return __builtin_preserve_field_info(((struct no_such_type *)0)->field, 0);
}

/* Leaves a value for another object to find. */
SEC("tc") int uses_table(struct __sk_buff *skb)
{
	__u32 key = 0;
	__u64 *value = bpf_map_lookup_elem(&table, &key);

	if (value)
		*value = 40;
	bpf_tail_call_static(skb, &jumps, 3);
	return 2;
}

/* Writes into the packet what it may then look for. Its mark says whether it does. */
SEC("tc") int rewrites(struct __sk_buff *skb)
{
	__u8 *data = (__u8 *)(long)skb->data;

	if (data + 1 > (__u8 *)(long)skb->data_end)
		return 0;
	if (skb->mark && *data == 0xfe)
		return 7;
	*data = 0xfe;
	bpf_tail_call_static(skb, &jumps, 0);
	return 3;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
