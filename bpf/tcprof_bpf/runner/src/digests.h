/* SPDX-License-Identifier: MIT */
#pragma once

#include "support.h"

/* A quick hash, for telling whether two builds left the same bytes. */
uint64_t digest_of(const uint8_t *bytes, size_t size, uint64_t seed);
