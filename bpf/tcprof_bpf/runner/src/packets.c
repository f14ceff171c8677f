// SPDX-License-Identifier: MIT
/* Files of many packets, and what a program says to each. */
#include "commands.h"
#include "loads.h"
#include "packets.h"
#include "reply.h"
#include "test_run.h"

#define REFUSED 0xff

struct packets open_packets(const char *path)
{
	struct packets packets = {};

	packets.file = read_file(path, &packets.file_size);
	return packets;
}

bool next_packet(struct packets *packets)
{
	if (packets->offset >= packets->file_size) {
		free(packets->file);
		return false;
	}
	memcpy(&packets->size, packets->file + packets->offset, sizeof(packets->size));
	packets->data = packets->file + packets->offset + sizeof(packets->size);
	packets->offset += sizeof(packets->size) + packets->size;
	return true;
}

const struct packets *cycle_packet(struct packets *packets)
{
	if (packets->offset >= packets->file_size)
		packets->offset = 0;
	next_packet(packets);
	return packets;
}

/* verdicts HANDLE PROGRAM PACKETS_FILE. One byte for each packet. */
COMMAND(verdicts, 3)
{
	struct load *load = find_load(words[0]);
	struct program *program;
	struct packets packets;
	uint8_t *verdicts;
	size_t count = 0;

	if (!load)
		return;
	program = find_program(load, words[1]);
	packets = open_packets(words[2]);
	verdicts = allocate(packets.file_size / sizeof(packets.size));
	while (next_packet(&packets)) {
		LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = packets.data,
			    .data_size_in = packets.size, .repeat = 1);

		verdicts[count++] = test_run(load, program, &options) ? REFUSED : options.retval;
	}
	reply_begin("verdicts");
	reply_hex("verdicts", verdicts, count);
	reply_end();
	free(verdicts);
}

/* unpack PACKETS_FILE PREFIX INDEX... Writes those packets to PREFIX0, PREFIX1 and so on. */
COMMAND(unpack, 3)
{
	struct packets packets = open_packets(words[0]);
	size_t wanted[64], count = 0;
	char path[256];

	for (char **word = words + 2; *word; word++)
		wanted[count++] = number(*word);
	for (size_t index = 0; next_packet(&packets); index++) {
		for (size_t i = 0; i < count; i++) {
			FILE *file;

			if (wanted[i] != index)
				continue;
			snprintf(path, sizeof(path), "%s%zu", words[1], i);
			file = fopen(path, "w");
			if (!file || !fwrite(packets.data, packets.size, 1, file) || fclose(file))
				fail("cannot write %s", path);
		}
	}
}
