/* SPDX-License-Identifier: MIT */
/* Files of many packets, each after its length in four bytes. */
#pragma once

#include "support.h"

struct packets {
	uint8_t *file;
	size_t file_size, offset;
	/* The packet that next_packet() last moved to. */
	const uint8_t *data;
	uint32_t size;
};

struct packets open_packets(const char *path);
/* Moves to the next packet. After the last one, it frees the file and returns false. */
bool next_packet(struct packets *packets);
/* Moves to the next packet, or after the last one to the first. Returns its argument. */
const struct packets *cycle_packet(struct packets *packets);
