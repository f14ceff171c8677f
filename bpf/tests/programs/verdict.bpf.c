// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A program with no helper and no map, which returns what -DVERDICT names. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

SEC("xdp")
int decide(struct xdp_md *ctx __attribute__((unused)))
{
	return VERDICT;
}
