// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Steps that programs take around their tail calls. The test defines PROGRAMS, which strings them
 * together. The verifier can prove none of the conditions, so it removes no call.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#define MAP(name, kind, value_type)                                                                \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_##kind);                                                 \
		__uint(max_entries, 64);                                                           \
		__type(key, __u32);                                                                \
		__type(value, value_type);                                                         \
	} name SEC(".maps")

struct totals {
	__u64 packets, bytes;
	__u32 more[12];
};

MAP(array, ARRAY, struct totals);
MAP(per_cpu, PERCPU_ARRAY, struct totals);
MAP(hash, HASH, struct totals);
MAP(per_cpu_hash, PERCPU_HASH, struct totals);
MAP(jumps, PROG_ARRAY, __u32);
MAP(others, PROG_ARRAY, __u32);

volatile __u64 global;
#define UNKNOWN ((__u32)global)

#define LOOKUP(map, statement)                                                                     \
	{                                                                                          \
		__u32 key = 0;                                                                     \
		struct totals *value = bpf_map_lookup_elem(&map, &key);                            \
		if (value) {                                                                       \
			statement;                                                                 \
		}                                                                                  \
	}

#define COUNT(map) LOOKUP(map, value->packets++)
#define COUNT_BYTES(map) LOOKUP(map, value->packets++; value->bytes += ctx->len)
#define COUNT_LOCKED(map) LOOKUP(map, __sync_fetch_and_add(&value->packets, 1))
#define COUNT_TO_LIMIT(map) LOOKUP(map, if (value->packets >= 33) return 2; value->packets++)
#define COUNT_AND_RETURN(map) LOOKUP(map, if (ctx->mark) return ++value->packets)
/* The JIT puts its epilogue at the first exit, which clang would move to the end. */
#define COUNT_AND_EXIT(map)                                                                        \
	LOOKUP(map, asm volatile("if %0 == 0 goto +2; r0 = 2; exit" ::"r"(value->packets++)        \
				 : "r"                                                             \
				   "0"))
#define STORE_FIELDS(map) LOOKUP(map, value->more[0] = 1; value->more[5] = ctx->len)
#define COUNT_GLOBAL global++;
#define DIVIDE global = global / ctx->len + global % ctx->mark;
#define SHIFT global = global << (ctx->len & 7);
#define SET_MARK ctx->mark = UNKNOWN;
#define HELPER global = bpf_get_prandom_u32();
#define BLIND_BRANCH                                                                               \
	if (global == 0x123456789a)                                                                \
		return 3;
#define USE_STACK(words)                                                                           \
	{                                                                                          \
		volatile __u64 stack[words];                                                       \
		stack[0] = global;                                                                 \
		stack[0]++;                                                                        \
	}
#define LOOP _Pragma("nounroll") for (int i = 0; i < 3; i++) global += i;
#define EDIT_PACKET                                                                                \
	{                                                                                          \
		__u8 *data = (void *)(long)ctx->data;                                              \
		if (data + 24 <= (__u8 *)(long)ctx->data_end)                                      \
			data[22]--;                                                                \
	}

#define CALL(slot) bpf_tail_call(ctx, &jumps, slot);
#define CALL_STATIC(slot) bpf_tail_call_static(ctx, &jumps, slot);
#define CALL_ANY bpf_tail_call(ctx, &jumps, UNKNOWN);
#define CALL_CHECKED                                                                               \
	{                                                                                          \
		__u32 slot = UNKNOWN;                                                              \
		if (slot < 33)                                                                     \
			bpf_tail_call(ctx, &jumps, slot);                                          \
	}
#define CALL_EITHER bpf_tail_call(ctx, UNKNOWN ? (void *)&jumps : (void *)&others, UNKNOWN);
#define CALL_ON_CPU                                                                                \
	if (bpf_get_smp_processor_id() < 33)                                                       \
	CALL(0)
#define CALL_IF_FOUND(map) LOOKUP(map, CALL(0))
#define CALL_LOOKED_UP(map) LOOKUP(map, bpf_tail_call(ctx, &jumps, value->packets++))

#define MAYBE(steps)                                                                               \
	if (UNKNOWN > 32) {                                                                        \
		steps                                                                              \
	}
#define SUBPROGRAM(name, steps)                                                                    \
	static __noinline int name(struct __sk_buff *ctx)                                          \
	{                                                                                          \
		steps return ctx->len;                                                             \
	}
#define ENTER(name) global += name(ctx);
#define PROGRAM(name, steps)                                                                       \
	SEC("tc") int name(struct __sk_buff *ctx __attribute__((unused)))                          \
	{                                                                                          \
		steps return 0;                                                                    \
	}

PROGRAM(leaf, )
PROGRAM(bare_direct, CALL(0))
PROGRAM(bare_indirect, CALL_ANY)
PROGRAMS

char LICENSE[] SEC("license") = "Dual MIT/GPL";
