// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The probe that copies each packet as it enters someone else's XDP or tc program. */
#include <linux/bpf.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

/* A perf sample holds less than 64 KiB. */
#define LONGEST 65000

#define OF_THE_KERNEL __attribute__((preserve_access_index))

struct net_device {
	int ifindex;
} OF_THE_KERNEL;

struct xdp_rxq_info {
	struct net_device *dev;
} OF_THE_KERNEL;

struct xdp_buff {
	void *data, *data_end;
	struct xdp_rxq_info *rxq;
} OF_THE_KERNEL;

struct sk_buff {
	struct net_device *dev;
	unsigned int len, mark;
	int skb_iif;
	__u16 vlan_tci;
	__u8 vlan_present : 1;
} OF_THE_KERNEL;

/* What stands before each packet. snapshot/packets.py reads it. */
struct captured {
	__u64 ns;
	__u32 length, kept, ifindex, ingress_ifindex, mark;
	__u16 cpu, vlan_tci;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, 4);
	__uint(value_size, 4);
} packets SEC(".maps");

/* The one device whose packets are wanted, or 0 for all. */
const volatile __u32 device;

static __always_inline __u64 complete(struct captured *header, __u32 length)
{
	header->ns = bpf_ktime_get_ns();
	header->cpu = bpf_get_smp_processor_id();
	header->length = length;
	header->kept = length < LONGEST ? length : LONGEST;
	return (__u64)header->kept << 32 | BPF_F_CURRENT_CPU;
}

SEC("fentry")
int enters_xdp(struct xdp_buff **arguments)
{
	struct xdp_buff *xdp = arguments[0];
	struct captured header = {};
	__u32 length = (long)xdp->data_end - (long)xdp->data;

	header.ifindex = header.ingress_ifindex = xdp->rxq->dev->ifindex;
	if (device && header.ifindex != device)
		return 0;
	/* Linux 5.18 added packets of several buffers. */
	if (bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_xdp_get_buff_len))
		length = bpf_xdp_get_buff_len((void *)xdp);
	bpf_xdp_output(xdp, &packets, complete(&header, length), &header, sizeof(header));
	return 0;
}

SEC("fentry")
int enters_tc(struct sk_buff **arguments)
{
	struct sk_buff *skb = arguments[0];
	struct captured header = {
		.ifindex = skb->dev->ifindex,
		.ingress_ifindex = skb->skb_iif,
		.mark = skb->mark,
		.vlan_tci = skb->vlan_tci,
	};

	if (device && header.ifindex != device)
		return 0;
	/* Kernels that have this bit leave a stale tag behind. */
	if (bpf_core_field_exists(skb->vlan_present) && !BPF_CORE_READ_BITFIELD(skb, vlan_present))
		header.vlan_tci = 0;
	bpf_skb_output(skb, &packets, complete(&header, skb->len), &header, sizeof(header));
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
