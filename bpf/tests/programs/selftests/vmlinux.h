/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* All that the kernel's tail call selftests need from the header that bpftool generates. */
#include <linux/bpf.h>

struct sk_buff;
