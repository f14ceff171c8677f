/* SPDX-License-Identifier: MIT */
#pragma once

#include <stdint.h>

/* The bytes that this process may still take, by the machine's memory and by its cgroups. */
uint64_t available_memory(void);
