/* SPDX-License-Identifier: MIT */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A reply is reply_begin("kind"), then fields, then reply_end(). */

void reply_begin(const char *kind);
void reply_text(const char *key, const char *text);
void reply_number(const char *key, uint64_t value);
void reply_hex(const char *key, const void *bytes, size_t size);
void reply_end(void);
