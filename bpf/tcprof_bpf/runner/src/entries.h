/* SPDX-License-Identifier: MIT */
#pragma once

#include "support.h"

/* Some entries of a map, laid out as the kernel's batch operations want them. */
struct batch {
	uint32_t key_size, value_size, count, room;
	/* An entry has `copies` values, each `stride` bytes after the one before. */
	size_t copies, stride;
	uint8_t *keys, *values;
};

struct batch new_batch(enum bpf_map_type type, uint32_t key_size, uint32_t value_size);
void free_batch(struct batch *batch);

static inline uint8_t *batch_key(const struct batch *batch, size_t index)
{
	return batch->keys + index * batch->key_size;
}

static inline uint8_t *batch_value(const struct batch *batch, size_t index)
{
	return batch->values + index * batch->copies * batch->stride;
}
