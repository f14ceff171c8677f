// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Two prog arrays, which the object fills itself. No helper but the tail call, so it replays. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

int ipv4(struct xdp_md *ctx), ipv6(struct xdp_md *ctx), tcp(struct xdp_md *ctx);
int udp(struct xdp_md *ctx), accept(struct xdp_md *ctx);

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 32);
	__uint(key_size, sizeof(__u32));
	__array(values, int(struct xdp_md *));
} protocols SEC(".maps") = {.values = {[6] = tcp, [17] = udp}};

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 4);
	__uint(key_size, sizeof(__u32));
	__array(values, int(struct xdp_md *));
} stages SEC(".maps") = {.values = {accept, ipv6, ipv4}};

static __always_inline int byte_at(struct xdp_md *ctx, int offset)
{
	__u8 *byte = (__u8 *)(long)ctx->data + offset;

	return byte + 1 > (__u8 *)(long)ctx->data_end ? 0 : *byte;
}

SEC("xdp") int ethernet(struct xdp_md *ctx)
{
	int type = byte_at(ctx, 12);

	if (type == 0x08)
		bpf_tail_call_static(ctx, &stages, 2);
	if (type == 0x86)
		bpf_tail_call_static(ctx, &stages, 1);
	return 10;
}

SEC("xdp") int ipv4(struct xdp_md *ctx)
{
	bpf_tail_call(ctx, &protocols, byte_at(ctx, 23));
	return 11;
}

SEC("xdp") int ipv6(struct xdp_md *ctx __attribute__((unused)))
{
	return XDP_DROP;
}

SEC("xdp") int tcp(struct xdp_md *ctx __attribute__((unused)))
{
	return XDP_DROP;
}

SEC("xdp") int udp(struct xdp_md *ctx)
{
	bpf_tail_call(ctx, &stages, 0);
	return 12;
}

SEC("xdp") int accept(struct xdp_md *ctx __attribute__((unused)))
{
	return XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
