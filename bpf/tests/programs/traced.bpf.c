// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Programs to trace: loops, several paths, a callback, random numbers, and types without packets.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

const volatile __u32 rounds = 1;

int again(struct __sk_buff *skb);
int odd(struct __sk_buff *skb);
int unsafe(struct __sk_buff *skb);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 4);
	__type(key, __u32);
	__array(values, int(struct __sk_buff *));
} jumps SEC(".maps") = {
	.values = {[0] = again, [1] = odd, [3] = unsafe},
};

struct inner {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 64);
	__type(key, __u32);
	__type(value, __u32);
} seen SEC(".maps"), nested SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, struct inner);
} outer SEC(".maps") = {
	.values = {&nested},
};

/* Calls itself until the kernel's limit. */
SEC("tc")
int again(struct __sk_buff *skb)
{
	bpf_tail_call_static(skb, &jumps, 0);
	return 7;
}

SEC("tc")
int odd(struct __sk_buff *skb __attribute__((unused)))
{
	__u32 zero = 0;
	void *map = bpf_map_lookup_elem(&outer, &zero);

	return map && bpf_map_lookup_elem(map, &zero) ? 1 : 2;
}

SEC("tc")
int unsafe(struct __sk_buff *skb)
{
	return *(int *)(long)skb->data;
}

/* The packet's last byte is the slot. */
SEC("tc")
int dispatch(struct __sk_buff *skb)
{
	__u8 slot = 0;

	bpf_skb_load_bytes(skb, skb->len - 1, &slot, 1);
	bpf_tail_call(skb, &jumps, slot);
	return 0;
}

static long look_up(__u32 index, void *found)
{
	*(int *)found += !!bpf_map_lookup_elem(&seen, &index);
	return 0;
}

SEC("xdp")
int lookups(struct xdp_md *ctx __attribute__((unused)))
{
	int found = 0;

	bpf_loop(rounds, look_up, &found, 0);
	return found ? XDP_DROP : XDP_PASS;
}

/* What it runs and returns depends on the seeds of a map, of random numbers and of the flow hash.
 */
SEC("tc")
int chance(struct __sk_buff *skb)
{
	__u32 key = 0;

	for (int i = 0; i < 4; i++) {
		key = bpf_get_prandom_u32();
		bpf_map_update_elem(&seen, &key, &key, BPF_ANY);
	}
	return bpf_ktime_get_ns() ? key ^ bpf_get_hash_recalc(skb) : 0;
}

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} ring SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} samples SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_DEVMAP);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} ports SEC(".maps");

struct guarded {
	struct bpf_spin_lock lock;
	__u32 sent;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct guarded);
} totals SEC(".maps");

static __noinline int count_event(void)
{
	struct guarded *total = bpf_map_lookup_elem(&totals, &(__u32){0});

	if (!total)
		return XDP_ABORTED;
	bpf_spin_lock(&total->lock);
	total->sent++;
	bpf_spin_unlock(&total->lock);
	return XDP_PASS;
}

/* Passes only if both its events find room, and the ring holds just one. Three calls fail. */
SEC("xdp")
int notify(struct xdp_md *ctx)
{
	struct bpf_fib_lookup route = {.family = 2, .ifindex = 1};
	void *record = bpf_ringbuf_reserve(&ring, 3000, 0);

	if (!record)
		return XDP_DROP;
	bpf_ringbuf_submit(record, 0);
	if (bpf_perf_event_output(ctx, &samples, BPF_F_CURRENT_CPU, &route, sizeof(route)))
		return XDP_DROP;
	bpf_fib_lookup(ctx, &route, sizeof(route), 0);
	bpf_map_delete_elem(&nested, &route.ifindex);
	bpf_redirect_map(&ports, 0, 0);
	return count_event();
}

SEC("raw_tp")
int tracepoint(__u64 *arguments)
{
	return arguments[1] + 11;
}

SEC("sk_lookup")
int lookup(struct bpf_sk_lookup *ctx)
{
	return ctx->family ? SK_PASS : SK_DROP;
}

SEC("syscall")
int system_call(int *argument)
{
	return *argument + 13;
}

SEC("flow_dissector")
int dissector(struct __sk_buff *skb __attribute__((unused)))
{
	return BPF_DROP;
}

SEC("fentry/bpf_fentry_test1")
int on_entry(void *ctx __attribute__((unused)))
{
	return 0;
}

SEC("kprobe")
int probe(void *ctx __attribute__((unused)))
{
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
