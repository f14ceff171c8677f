// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The programs of `tcprof verify`. Each has a slot of its own to call, so the slots' contents make
 * any chain or loop of them. A run returns how many programs it entered, and a flag for what did
 * not survive. Programs stop by themselves at MOST_PROGRAMS, so that a kernel with no limit does
 * not hang.
 *
 * Without -DSUBPROGRAMS, this loads before Linux 5.10 too. record/behaviour.py has the same
 * constants.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#define MOST_PROGRAMS 41
#define PACKET_SIZE 64
#define LOST_REGISTERS (1 << 8)
#define LOST_STACK (1 << 9)
#define LOST_CONTEXT (1 << 10)

/* The first slot and the last are both in use, and the last one's key does not fit a byte. */
enum {
	DIRECT,
	FRAMED,
	FRAMED_INDIRECT,
	HELPER,
	WIDE,
	LARGE_INDIRECT,
	AGAIN,
	R7,
	R7_INDIRECT,
	R78,
	R78_INDIRECT,
	R9,
	R9_INDIRECT,
	SUBPROG,
	SUBPROG_INDIRECT,
	NESTED,
	ODD,
	TWICE,
	LARGE_SUBPROG,
	INDIRECT = 300,
	SLOTS
};

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, SLOTS);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} slots SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__uint(key_size, 40);
	__uint(value_size, 40);
} hash SEC(".maps");

#define ENTERED (*(volatile __u32 *)&skb->cb[0])
/* The mark is 0, but the verifier does not know that. */
#define HIDDEN(key) (skb->mark + (key))

#define ENTER()                                                                                    \
	do {                                                                                       \
		if (skb->len != PACKET_SIZE)                                                       \
			return LOST_CONTEXT;                                                       \
		if (++ENTERED >= MOST_PROGRAMS)                                                    \
			return MOST_PROGRAMS;                                                      \
	} while (0)

/* With no branch, which the verifier would remove, since it takes for granted that these values
 * survive. */
static __always_inline int any_bit(__u64 bits)
{
	bits |= -bits;
	asm volatile("" : "+r"(bits));
	bits >>= 63;
	asm volatile("" : "+r"(bits));
	return bits;
}

/* Evaluates `call` with values of this function's own in r6 to r9, and at both ends of a stack
 * area. */
#define GUARDED(seed, words, call)                                                                 \
	({                                                                                         \
		register long r6 asm("r6") = seed + 6, r7 asm("r7") = seed + 7;                    \
		register long r8 asm("r8") = seed + 8, r9 asm("r9") = seed + 9;                    \
		volatile long area[words];                                                         \
		int result;                                                                        \
                                                                                                   \
		area[0] = area[words - 1] = seed;                                                  \
		asm volatile("" : "+r"(r6), "+r"(r7), "+r"(r8), "+r"(r9) : "r"(area) : "memory");  \
		result = call;                                                                     \
		asm volatile("" : "+r"(r6), "+r"(r7), "+r"(r8), "+r"(r9) : : "memory");            \
		result |= LOST_REGISTERS * any_bit((r6 ^ (seed + 6)) | (r7 ^ (seed + 7)) |         \
						   (r8 ^ (seed + 8)) | (r9 ^ (seed + 9)));         \
		result | any_bit((area[0] ^ seed) | (area[words - 1] ^ seed)) * LOST_STACK;        \
	})

static __always_inline int call_slot(struct __sk_buff *skb, __u32 key)
{
	bpf_tail_call(skb, &slots, key);
	return ENTERED;
}

SEC("tc") int direct(struct __sk_buff *skb)
{
	ENTER();
	return call_slot(skb, DIRECT);
}

SEC("tc") int indirect(struct __sk_buff *skb)
{
	ENTER();
	return call_slot(skb, HIDDEN(INDIRECT));
}

/* A frame of 40 words needs a 32-bit displacement, and one of 2 does not. */
SEC("tc") int framed(struct __sk_buff *skb)
{
	ENTER();
	return GUARDED(0x100, 40, call_slot(skb, FRAMED));
}

SEC("tc") int framed_indirect(struct __sk_buff *skb)
{
	ENTER();
	return GUARDED(0x200, 2, call_slot(skb, HIDDEN(FRAMED_INDIRECT)));
}

SEC("tc") int large_indirect(struct __sk_buff *skb)
{
	ENTER();
	return GUARDED(0x800, 40, call_slot(skb, HIDDEN(LARGE_INDIRECT)));
}

/* Helpers, a division and a shift use the scratch registers, where a JIT might keep the count.
 * Which of them a helper uses is up to the kernel's compiler, so there are several. */
SEC("tc") int helper(struct __sk_buff *skb)
{
	__u64 bytes[5];
	volatile __u64 sink;

	ENTER();
	bpf_skb_load_bytes(skb, 0, bytes, sizeof(bytes));
	bpf_map_update_elem(&hash, bytes, bytes, BPF_ANY);
	bpf_csum_diff((void *)bytes, 16, (void *)&bytes[2], 24, bpf_get_prandom_u32());
	bpf_ktime_get_ns();
	sink = bytes[0] / (bytes[1] | 1) << (bytes[2] & 7);
	(void)sink;
	return call_slot(skb, HELPER);
}

/* A call that the limit has stopped must leave the next one stopped too. */
SEC("tc") int again(struct __sk_buff *skb)
{
	ENTER();
	call_slot(skb, AGAIN);
	call_slot(skb, HIDDEN(AGAIN));
	call_slot(skb, HIDDEN(AGAIN));
	return call_slot(skb, AGAIN);
}

/* A JIT saves only the registers that a program uses. These use r6, for the context, and a few
 * more. */
#define USING(name, key, code, ...)                                                                \
	SEC("tc") int name(struct __sk_buff *skb)                                                  \
	{                                                                                          \
		ENTER();                                                                           \
		asm volatile(code : : : __VA_ARGS__);                                              \
		return call_slot(skb, key);                                                        \
	}

USING(with_r7, R7, "r7 = 7", "r7")
USING(with_r7_indirect, HIDDEN(R7_INDIRECT), "r7 = 7", "r7")
USING(with_r7_r8, R78, "r7 = 7; r8 = 8", "r7", "r8")
USING(with_r7_r8_indirect, HIDDEN(R78_INDIRECT), "r7 = 7; r8 = 8", "r7", "r8")
USING(with_r9, R9, "r9 = 9", "r9")
USING(with_r9_indirect, HIDDEN(R9_INDIRECT), "r9 = 9", "r9")

/* With no tail call of its own, it may have another prologue. */
SEC("tc") int leaf(struct __sk_buff *skb)
{
	ENTER();
	return GUARDED(0x300, 8, ENTERED);
}

SEC("tc") int beyond(struct __sk_buff *skb)
{
	ENTER();
	bpf_tail_call(skb, &slots, SLOTS);
	bpf_tail_call(skb, &slots, HIDDEN(SLOTS));
	bpf_tail_call(skb, &slots, HIDDEN(1 << 16));
	bpf_tail_call(skb, &slots, HIDDEN(1u << 31));
	return call_slot(skb, HIDDEN(~0u));
}

/* Only the low 32 bits of a key count. */
SEC("tc") int wide(struct __sk_buff *skb)
{
	long (*tail_call)(void *, void *, __u64) = (void *)BPF_FUNC_tail_call;

	ENTER();
	tail_call(skb, &slots, HIDDEN((1ull << 32) + WIDE));
	return ENTERED;
}

#ifdef SUBPROGRAMS
static __noinline int hop(struct __sk_buff *skb)
{
	return GUARDED(0x400, 17, call_slot(skb, SUBPROG));
}

SEC("tc") int subprog(struct __sk_buff *skb)
{
	ENTER();
	return GUARDED(0x500, 2, hop(skb));
}

static __noinline int no_hop(struct __sk_buff *skb)
{
	return skb->mark;
}

static __noinline int hop_indirect(struct __sk_buff *skb)
{
	return GUARDED(0x600, 1, call_slot(skb, no_hop(skb) + SUBPROG_INDIRECT));
}

SEC("tc") int subprog_indirect(struct __sk_buff *skb)
{
	ENTER();
	return GUARDED(0x700, 1, hop_indirect(skb));
}

#define HOP(name, key)                                                                             \
	static __noinline int name(struct __sk_buff *skb)                                          \
	{                                                                                          \
		return call_slot(skb, key);                                                        \
	}

HOP(inner, NESTED)
HOP(hop_odd, ODD)
HOP(hop_twice, TWICE)
HOP(hop_large, LARGE_SUBPROG)

static __noinline int outer(struct __sk_buff *skb)
{
	return inner(skb);
}

SEC("tc") int nested(struct __sk_buff *skb)
{
	ENTER();
	return outer(skb);
}

/* The verifier allows a caller less than 256 bytes of stack. */
SEC("tc") int large_subprog(struct __sk_buff *skb)
{
	ENTER();
	return GUARDED(0x900, 24, hop_large(skb));
}

/* Its stack is not a multiple of 8 bytes. */
SEC("tc") int odd(struct __sk_buff *skb)
{
	volatile int result = 0;

	ENTER();
	return hop_odd(skb) + result;
}

SEC("tc") int twice(struct __sk_buff *skb)
{
	int first;

	ENTER();
	first = hop_twice(skb);
	return (first & ~0xff) | hop_twice(skb);
}
#endif

char LICENSE[] SEC("license") = "Dual MIT/GPL";
