/* SPDX-License-Identifier: MIT */
#pragma once

#include <linux/types.h>

/* One CPU's flows. It goes through `unseen` of them in turn, and from then on draws at random. */
struct generator {
	__u64 state;
	__u32 first, count, unseen, padding;
};
