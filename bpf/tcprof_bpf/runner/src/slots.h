/* SPDX-License-Identifier: MIT */
#pragma once

#include "loads.h"

void empty_slots(struct load *load);
/* Returns an errno. */
int put_in_slot(struct map *map, uint32_t index, int fd);
/* Does nothing if the program or the map did not load. */
void fill_slot(struct load *load, struct map *map, uint32_t index, const struct program *program);
