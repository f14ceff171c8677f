/* SPDX-License-Identifier: MIT */
#pragma once

#include "loads.h"

/*
 * Makes libbpf relocate an object, and keeps what it asks of the kernel for later. `alias` gives
 * the load's name for each of the object's programs and maps. Returns an errno.
 */
int defer_object(struct load *load, struct bpf_object *object, const char *(*alias)(const char *));
/* Adds a map like the template of `outer`, for `create_map`. Pointers to other maps go stale. */
struct map *add_inner_map(struct load *load, const struct map *outer, const char *name,
			  uint32_t max_entries);
/* These two return whether the map or program is now in the kernel. They try only once. */
bool create_map(struct load *load, struct map *map);
bool verify_program(struct load *load, struct program *program);
