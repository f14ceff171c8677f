/* SPDX-License-Identifier: MIT */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Remembers where this code may branch to, for the symbols command. */
void note_branches(const uint8_t *code, size_t size, uint64_t address);
