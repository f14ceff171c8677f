// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Legacy map definitions inside wrapper types, with BTF, as Rust's aya lays them out. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

struct definition {
	__u32 type_, key_size, value_size, max_entries, map_flags, id, pinning;
};

struct marker {
};

struct cell {
	struct definition value;
};

struct {
	struct cell def;
	struct marker key, value;
} trie SEC("maps") = {.def = {{BPF_MAP_TYPE_LPM_TRIE, 8, 4, 1024, BPF_F_NO_PREALLOC, 0, 0}}};

/* The flags are not the fifth word here, and have a wrapper of their own. */
struct {
	struct marker first;
	union {
		struct {
			__u32 type, key_size, value_size, max_entries, pinning;
			struct {
				__u32 bits;
			} flags;
		};
	} def;
} hash SEC("maps") = {.def = {{BPF_MAP_TYPE_HASH, 4, 8, 100, 2, {BPF_F_NO_PREALLOC}}}};

struct {
	__u32 words[7];
} opaque SEC("maps") = {{BPF_MAP_TYPE_HASH, 4, 8, 100, BPF_F_NO_PREALLOC}};

SEC("xdp") int filter(struct xdp_md *ctx __attribute__((unused)))
{
	__u32 key[2] = {32, 1};

	return bpf_map_lookup_elem(&trie, key) ? XDP_DROP : XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
