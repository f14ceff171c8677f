// SPDX-License-Identifier: MIT
/* JSON output. */
#include <inttypes.h>
#include <stdio.h>
#include "reply.h"

void reply_begin(const char *kind)
{
	printf("{\"reply\":\"%s\"", kind);
}

void reply_text(const char *key, const char *text)
{
	printf(",\"%s\":\"", key);
	for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
		if (*c < ' ' || *c == '"' || *c == '\\')
			printf("\\u%04x", *c);
		else
			putchar_unlocked(*c);
	}
	putchar('"');
}

void reply_number(const char *key, uint64_t value)
{
	printf(",\"%s\":%" PRIu64, key, value);
}

void reply_hex(const char *key, const void *bytes, size_t size)
{
	static const char digits[] = "0123456789abcdef";

	printf(",\"%s\":\"", key);
	for (const uint8_t *byte = bytes; size--; byte++) {
		putchar_unlocked(digits[*byte >> 4]);
		putchar_unlocked(digits[*byte & 15]);
	}
	putchar('"');
}

void reply_end(void)
{
	puts("}");
}
