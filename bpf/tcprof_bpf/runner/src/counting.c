// SPDX-License-Identifier: MIT
/*
 * Counting the instructions of every packet. The guest's clock advances one nanosecond for each
 * instruction, so the duration of a single test run is its count, plus a constant.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include "bytecode.h"
#include "commands.h"
#include "digests.h"
#include "exact.h"
#include "packets.h"
#include "reply.h"
#include "test_run.h"

/* The local APIC, and in it the task priority, which holds back every interrupt of a lower one. */
#define APIC_ADDRESS 0xfee00000
#define TASK_PRIORITY (0x80 / sizeof(uint32_t))
#define ABOVE_ALL 0xff
/* This many runs that are all too long are taken to show that the rest would be. */
#define LONG_RUNS 16

/* One run, as trace/counting.py reads it. */
struct record {
	uint32_t error, ticks, retval, digest;
};

static uint8_t packet_out[1 << 20];
static uint32_t size_out;

static volatile uint32_t *map_apic(void)
{
	int fd = open("/dev/mem", O_RDWR | O_SYNC);
	void *apic = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, APIC_ADDRESS);

	if (apic == MAP_FAILED)
		fail("cannot hold back interrupts, which takes CONFIG_DEVMEM=y and no lockdown");
	close(fd);
	return apic;
}

/* Interrupts wait until the run is over, so that none is counted, and none is lost. */
static struct record run(struct load *load, const struct program *program,
			 const struct packets *packet, bool announced)
{
	static volatile uint32_t *apic;
	LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = packet->data,
		    .data_size_in = packet->size, .data_out = packet_out,
		    .data_size_out = sizeof(packet_out), .repeat = 1);
	/* These may sleep, and their test runs are not timed. */
	bool holds =
		program->type != BPF_PROG_TYPE_SYSCALL && program->type != BPF_PROG_TYPE_TRACING;
	struct record record = {};
	uint32_t priority;

	if (!apic)
		apic = map_apic();
	/* This may sleep, so test_run() must find it done. */
	read_events(load);
	priority = apic[TASK_PRIORITY];
	if (holds)
		apic[TASK_PRIORITY] = ABOVE_ALL;
	if (announced)
		announce(program->fd);
	record.error = test_run(load, program, &options);
	apic[TASK_PRIORITY] = priority;
	size_out = record.error ? 0 : options.data_size_out;
	record.ticks = options.duration;
	record.retval = options.retval;
	record.digest = digest_of(packet_out, size_out, 0) >> 32;
	return record;
}

/* The ticks that a `rep` of that many rounds takes. */
static uint64_t rep_ticks(size_t rounds)
{
	void *to = packet_out;
	uint32_t start, end;

	asm volatile("rdtsc; mov %%eax, %0; rep stosb; rdtsc"
		     : "=&r"(start), "=&a"(end), "+c"(rounds), "+D"(to)
		     :
		     : "rdx", "memory");
	return end - start;
}

/* Some QEMUs run a `rep` once more after its last round. The least of a few tries has no interrupt.
 */
static uint64_t ticks_after_last_round(void)
{
	uint64_t none = -1, one = -1;

	for (int i = 0; i < 4; i++) {
		uint64_t of_none = rep_ticks(0), of_one = rep_ticks(1);

		none = MIN(none, of_none);
		one = MIN(one, of_one);
	}
	return one - none;
}

/*
 * Returns the ticks of a program that does nothing, or 0 if test runs of this type are not timed.
 * If they are, one more run is announced, for tcprof to step.
 */
static uint32_t ticks_of_nothing(struct load *load, const struct program *nothing,
				 const struct packets *packet)
{
	uint32_t ticks = nothing->fd < 0 ? 0 : run(load, nothing, packet, false).ticks;

	if (ticks)
		run(load, nothing, packet, true);
	return ticks;
}

/* Lengthens or cuts a packet to a size that every kernel takes. */
static struct packets plain_packet(const struct packets *packet)
{
	static uint8_t frame[64];

	memcpy(frame, packet->data, MIN(packet->size, sizeof(frame)));
	return (struct packets){.data = frame, .size = sizeof(frame)};
}

static void reply_stepped(const struct packets *packet)
{
	reply_begin("stepped");
	reply_hex("packet", packet->data, packet->size);
	reply_hex("packet_out", packet_out, size_out);
	reply_end();
}

/*
 * count_packets HANDLE PROGRAM PACKETS_FILE RECORDS_FILE WARM_UP_RUNS RUNS MOST_TICKS [INDEX...].
 * Goes round the packets, and writes a record of each run after the warm-up. Announces an empty
 * program before the first of those, and then the runs that have these indexes, which must ascend.
 */
COMMAND(count_packets, 7)
{
	struct load *load = find_load(words[0]);
	const struct program *entry = find_program(load, words[1]);
	struct packets packets = open_packets(words[2]), first = packets;
	struct packets plain = plain_packet(cycle_packet(&first));
	struct program nothing = *entry;
	FILE *records = fopen(words[3], "w");
	uint32_t longest_refused = 0, idle_ticks;
	uint64_t most_ticks = number(words[6]);
	bool all_too_long = most_ticks;
	char **chosen = words + 7;

	if (!records)
		fail("cannot write %s", words[3]);
	nothing.fd = load_empty(entry);
	outrank_all();
	for (uint64_t left = number(words[4]); left; left--)
		run(load, entry, cycle_packet(&packets), false);
	idle_ticks = ticks_of_nothing(load, &nothing, &plain);
	for (uint64_t index = 0, runs = number(words[5]); index < runs; index++) {
		bool is_chosen = *chosen && number(*chosen) == index;
		struct record record = run(load, entry, cycle_packet(&packets), is_chosen);

		if (is_chosen) {
			reply_stepped(&packets);
			chosen++;
		}
		if (record.error)
			longest_refused = MAX(longest_refused, packets.size);
		fwrite(&record, sizeof(record), 1, records);
		all_too_long &= record.ticks > idle_ticks + most_ticks;
		if (all_too_long && index == LONG_RUNS)
			break;
	}
	if (ferror(records) || fclose(records))
		fail("cannot write %s", words[3]);
	reply_begin("counted");
	reply_number("idle_ticks", idle_ticks);
	reply_number("ticks_after_rep", ticks_after_last_round());
	reply_number("frame_limit",
		     longest_refused ? exceeded_frame_limit(entry, longest_refused) : 0);
	reply_end();
}
