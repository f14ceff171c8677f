// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The reference chain's work without tail calls: one program of 34 stages, where stage N goes on
 * to stage N + 1, or else returns N. The packet's mark names the stage that returns.
 *
 * Build one object per shape:
 *   clang -O2 -g -target bpf -mcpu=v1 -DSHAPE_STATIC_CALL -c alternatives.bpf.c
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

/* clang-format off */
#define STAGES(X)                                                                                  \
	X(1)  X(2)  X(3)  X(4)  X(5)  X(6)  X(7)  X(8)  X(9)  X(10) X(11)                          \
	X(12) X(13) X(14) X(15) X(16) X(17) X(18) X(19) X(20) X(21) X(22)                          \
	X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31) X(32) X(33)

#if defined(SHAPE_STATIC_CALL) || defined(SHAPE_GLOBAL_CALL)

#ifdef SHAPE_STATIC_CALL
#define LINKAGE static
#else
#define LINKAGE
#endif

/* Calls nest only eight deep, so each stage returns, and says whether the next one is to run. */
#define STAGE(n)                                                                                   \
	LINKAGE __noinline long stage##n(struct __sk_buff *skb)                                    \
	{                                                                                          \
		return (long)*(volatile __u32 *)&skb->mark - n;                                    \
	}
#define CALL(n)                                                                                    \
	if (!stage##n(skb))                                                                        \
		return n;

STAGES(STAGE)

SEC("tc") int stages(struct __sk_buff *skb)
{
	if (!skb->mark)
		return 0;
	STAGES(CALL)
	return -1;
}

#elif defined(SHAPE_JUMP_TABLE)

/*
 * In assembly, since older compilers lack gotox. The runner's jumps.c makes the table, whose entries
 * are the instructions after each exit, and puts its address for each `0 ll`. As in the indirect
 * shape, the key is hidden from the verifier: the mark has no bits above its lowest byte.
 */
#define JUMP_TO(n)                                                                                 \
	"r2 = *(u32 *)(r1 + %[mark])\n"                                                            \
	"if r2 == " #n " - 1 goto stop" #n "\n"                                                    \
	"r2 >>= 8\n"                                                                               \
	"r2 += " #n " - 1\n"                                                                       \
	"if r2 > 32 goto stop" #n "\n"                                                             \
	"r2 <<= 3\n"                                                                               \
	"r4 = 0 ll\n"                                                                              \
	"r4 += r2\n"                                                                               \
	"r4 = *(u64 *)(r4 + 0)\n"                                                                  \
	".byte 0x0d, 4, 0, 0, 0, 0, 0, 0\n" /* gotox r4 */                                         \
	"stop" #n ": r0 = " #n " - 1\n"                                                            \
	"exit\n"

SEC("tc") __attribute__((naked)) int stages(void)
{
	asm volatile(STAGES(JUMP_TO)
		     "r0 = 33\n"
		     "exit\n"
		     :: [mark] "i"(__builtin_offsetof(struct __sk_buff, mark)));
}

#else
#error "define SHAPE_STATIC_CALL, SHAPE_GLOBAL_CALL or SHAPE_JUMP_TABLE"
#endif

char LICENSE[] SEC("license") = "Dual MIT/GPL";
