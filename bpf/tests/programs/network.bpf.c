// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Programs that need something of the guest's network, which network.sh makes, or of a module. */
#include <linux/bpf.h>
#include <linux/in.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
	__uint(type, BPF_MAP_TYPE_DEVMAP);
	__type(key, __u32);
	__type(value, __u32);
	__uint(max_entries, 1);
} ports SEC(".maps");

/* XDP_TX if the kernel has a route and a neighbour for 198.51.100.7. */
SEC("xdp")
int route(struct xdp_md *ctx)
{
	struct bpf_fib_lookup query = {
		.family = 2,
		.ifindex = 1,
		.tot_len = 50,
		.l4_protocol = IPPROTO_UDP,
		.ipv4_src = bpf_htonl(0xc0000201),
		.ipv4_dst = bpf_htonl(0xc6336407),
	};

	return bpf_fib_lookup(ctx, &query, sizeof(query), 0) ? XDP_PASS : XDP_TX;
}

SEC("xdp")
int redirect(struct xdp_md *ctx)
{
	return ctx->ingress_ifindex == 7 ? bpf_redirect_map(&ports, 0, 0) : XDP_DROP;
}

/* 1 for a socket on TCP port 80, 2 for one on UDP port 53, and 4 for a packet of device 7. */
SEC("tc")
int sockets(struct __sk_buff *skb)
{
	struct bpf_sock_tuple tuple = {
		.ipv4 = {.daddr = bpf_htonl(0xc6336401), .dport = bpf_htons(80)}};
	struct bpf_sock *socket = bpf_sk_lookup_tcp(skb, &tuple, sizeof(tuple.ipv4), -1, 0);
	int seen = skb->ifindex == 7 ? 4 : 0;

	if (socket) {
		bpf_sk_release(socket);
		seen += 1;
	}
	tuple.ipv4.dport = bpf_htons(53);
	socket = bpf_sk_lookup_udp(skb, &tuple, sizeof(tuple.ipv4), -1, 0);
	if (socket) {
		bpf_sk_release(socket);
		seen += 2;
	}
	return seen;
}

#ifdef MODULES
struct nf_conn {
	int unused;
} __attribute__((preserve_access_index));

struct bpf_ct_opts___local {
	int netns_id, error;
	__u8 l4proto, reserved[3];
};

extern struct nf_conn *bpf_xdp_ct_lookup(struct xdp_md *, struct bpf_sock_tuple *, __u32,
					 struct bpf_ct_opts___local *, __u32) __ksym;
extern void bpf_ct_release(struct nf_conn *) __ksym;

/* Debian's kernels keep these kfuncs in the module nf_conntrack. */
SEC("xdp")
int tracked(struct xdp_md *ctx)
{
	struct bpf_ct_opts___local options = {.netns_id = -1, .l4proto = IPPROTO_UDP};
	struct bpf_sock_tuple tuple = {};
	struct nf_conn *known =
		bpf_xdp_ct_lookup(ctx, &tuple, sizeof(tuple.ipv4), &options, sizeof(options));

	if (!known)
		return XDP_DROP;
	bpf_ct_release(known);
	return XDP_PASS;
}

struct ovl_inode___local {
	unsigned long flags;
} __attribute__((preserve_access_index));

/* This type is only in the module overlay. */
SEC("xdp")
int typed(void)
{
	return __builtin_preserve_field_info(((struct ovl_inode___local *)0)->flags,
					     1 /* its size */);
}
#endif
