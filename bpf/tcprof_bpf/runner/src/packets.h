/* SPDX-License-Identifier: MIT */
/* Files of many packets, each after its length in four bytes. */
#ifndef TCPROF_PACKETS_H
#define TCPROF_PACKETS_H

#include "runner.h"

struct packets {
	uint8_t *file;
	size_t file_size, offset;
	/* The packet that next_packet() last moved to. */
	const uint8_t *data;
	uint32_t size;
};

struct packets open_packets(const char *path);
/* False after the last one, when it frees the file. */
bool next_packet(struct packets *packets);

#endif
