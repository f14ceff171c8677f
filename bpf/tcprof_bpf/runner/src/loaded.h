/* SPDX-License-Identifier: MIT */
#pragma once

#include <stdint.h>

/* Opens someone else's map. Returns a descriptor, or -1 with errno. */
int open_map_read_only(uint32_t id);
