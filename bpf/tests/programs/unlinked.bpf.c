// SPDX-License-Identifier: GPL-2.0 OR MIT
/* One program uses symbols that the object does not define. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

extern int elsewhere(struct xdp_md *ctx);
extern int limit;
extern int LINUX_KERNEL_VERSION __kconfig;

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 4);
	__type(key, __u32);
	__type(value, __u32);
} calls SEC(".maps");

SEC("xdp") int whole(struct xdp_md *ctx)
{
	bpf_tail_call_static(ctx, &calls, 1);
	return LINUX_KERNEL_VERSION > 0;
}

SEC("xdp") int partial(struct xdp_md *ctx)
{
	if (elsewhere(ctx) > limit)
		bpf_tail_call_static(ctx, &calls, 2);
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
