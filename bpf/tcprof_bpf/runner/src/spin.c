// SPDX-License-Identifier: MIT
/* Keeping a program running for a sampler, and telling it when those runs took place. */
#include "commands.h"
#include "reply.h"
#include "timing.h"

/* Long enough that the system call around a batch takes next to none of the samples. */
#define BATCH_NS 20e6
#define MAX_REPEATS (1 << 28)

/* now. The clock is the one that perf record is told to stamp samples with. */
COMMAND(now, 0)
{
	reply_begin("now");
	reply_number("ns", now_ns(CLOCK_MONOTONIC));
	reply_number("cpu_ns", now_ns(CLOCK_THREAD_CPUTIME_ID));
	reply_end();
}

/*
 * spin HANDLE PROGRAM PACKET_FILE MILLISECONDS. Test runs for that much CPU time. Unlike time, it
 * counts every run. It stops at the first batch that returns something new.
 */
COMMAND(spin, 4)
{
	uint64_t until = now_ns(CLOCK_THREAD_CPUTIME_ID) + number(words[3]) * 1000000, runs = 0;
	struct subject subject = {.load = find_load(words[0]), .repeats = 256};
	struct batch first = {}, batch;

	if (!subject.load)
		return;
	subject.program = find_program(subject.load, words[1]);
	subject.packet = read_file(words[2], &subject.packet_size);
	do {
		batch = run_batch(&subject, subject.repeats);
		if (!runs)
			first = batch;
		runs += batch.repeats;
		if (batch.ns < BATCH_NS && subject.repeats < MAX_REPEATS)
			subject.repeats *= 2;
	} while (batch.retval == first.retval && now_ns(CLOCK_THREAD_CPUTIME_ID) < until);
	free(subject.packet);
	reply_begin("spun");
	reply_number("runs", runs);
	reply_number("first_retval", first.retval);
	reply_number("last_retval", batch.retval);
	reply_end();
}
