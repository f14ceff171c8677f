// SPDX-License-Identifier: MIT
/*
 * Timing batches of BPF_PROG_TEST_RUN. The kernel's own figure is rounded down to whole
 * nanoseconds, so this times the system call, and takes out what a batch of two runs costs.
 */
#include <fcntl.h>
#include <linux/if_link.h>
#include <sys/param.h>
#include <sys/resource.h>
#include "commands.h"
#include "reply.h"
#include "test_run.h"
#include "timing.h"

/* Not 1, for which the kernel skips the XDP dispatcher. */
#define FIXED_REPEATS 2
#define FIXED_SAMPLES 3
#define MIN_REPEATS 16
#define MAX_REPEATS (1 << 24)
#define MAX_STEPS 8
#define LOOPBACK_INDEX 1

static struct counter_group group;
static const struct event *group_events;

/*
 * A test run of an XDP program adds it to the dispatcher and takes it out again, and sleeps for an
 * RCU grace period each time. Neither happens if it is in there already. So attach it to the
 * loopback device, which is down, of a namespace that nothing else can reach.
 * Where that fails (before Linux 5.9), run_batch() leaves the sleep out by using CPU time.
 */
void park_in_dispatcher(int fd)
{
	LIBBPF_OPTS(bpf_link_create_opts, options, .flags = XDP_FLAGS_SKB_MODE);
	static int link = -1, private = -1;
	struct bpf_prog_info info = {};
	uint32_t size = sizeof(info);
	int home;

	if (bpf_obj_get_info_by_fd(fd, &info, &size) || info.type != BPF_PROG_TYPE_XDP)
		return;
	if (link >= 0 && !bpf_link_update(link, fd, NULL))
		return;
	home = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	if (home >= 0 && private < 0 && !unshare(CLONE_NEWNET)) {
		private = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
		link = bpf_link_create(fd, LOOPBACK_INDEX, BPF_XDP, &options);
		if (setns(home, CLONE_NEWNET))
			fail("cannot return to the network namespace");
	}
	close(home);
}

struct batch measure_batch(int (*work)(void *, struct batch *), void *argument, uint32_t repeats)
{
	struct batch batch = {.repeats = repeats};
	struct counter_reading first, last;
	struct rusage before, after;
	uint64_t wall, cpu;
	bool readable;
	int error;

	getrusage(RUSAGE_THREAD, &before);
	readable = read_counters(&group, &first);
	cpu = now_ns(CLOCK_THREAD_CPUTIME_ID);
	wall = now_ns(CLOCK_MONOTONIC);
	error = work(argument, &batch);
	wall = now_ns(CLOCK_MONOTONIC) - wall;
	cpu = now_ns(CLOCK_THREAD_CPUTIME_ID) - cpu;
	if (!read_counters(&group, &last) || !readable)
		fail("cannot read the counters");
	getrusage(RUSAGE_THREAD, &after);
	errno = error;
	if (error && error != EINTR)
		fail("the kernel cannot test-run this program with this packet");

	batch.interrupted = error || after.ru_nivcsw != before.ru_nivcsw;
	if (after.ru_nvcsw != before.ru_nvcsw) {
		batch.ns = cpu;
	} else {
		batch.ns = wall;
		/* Time that a hypervisor took, where the kernel accounts for it. */
		batch.interrupted |= wall > cpu + cpu / 20;
	}
	for (size_t i = 0; i < group.count; i++)
		batch.counts[i] = counted(&first, &last, i);
	return batch;
}

static int repeat_packet(void *argument, struct batch *batch)
{
	struct subject *subject = argument;
	LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = subject->packet,
		    .data_size_in = subject->packet_size, .repeat = batch->repeats);
	int error = test_run(subject->load, subject->program, &options);

	batch->retval = options.retval;
	return error;
}

struct batch run_batch(struct subject *subject, uint32_t repeats)
{
	return measure_batch(repeat_packet, subject, repeats);
}

struct batch clean_batch(struct subject *subject)
{
	for (int attempt = 1; attempt <= MAX_ATTEMPTS; attempt++) {
		struct batch batch = run_batch(subject, subject->repeats);

		if (!batch.interrupted)
			return batch;
		subject->discarded++;
		/* The batch may be longer than the turns that the scheduler gives out. */
		if (attempt % 10 == 0 && subject->repeats >= 2 * MIN_REPEATS)
			subject->repeats /= 2;
	}
	errno = EBUSY;
	fail("%d batches in a row were interrupted", MAX_ATTEMPTS);
}

/* Noise only adds, so the cheapest of a few short batches is the fixed cost. */
static void measure_fixed_cost(struct subject *subject)
{
	for (int i = 0; i < FIXED_SAMPLES; i++) {
		struct batch batch = run_batch(subject, FIXED_REPEATS);

		if (i && batch.ns >= subject->fixed_ns)
			continue;
		subject->fixed_ns = batch.ns;
		memcpy(subject->fixed_counts, batch.counts, sizeof(batch.counts));
	}
}

static void calibrate(struct subject *subject, double batch_ns)
{
	measure_fixed_cost(subject);
	/* A long fixed cost varies by more, and needs a longer batch to drown it. */
	if (batch_ns < 20 * subject->fixed_ns)
		batch_ns = 20 * subject->fixed_ns;
	subject->repeats = MIN_REPEATS;
	for (int step = 0; step < MAX_STEPS; step++) {
		double spent = clean_batch(subject).ns - subject->fixed_ns;
		double repeats = subject->repeats * (spent > batch_ns / 16 ? batch_ns / spent : 16);

		subject->repeats = MAX(MIN_REPEATS, MIN(repeats, MAX_REPEATS));
		if (spent > batch_ns / 2)
			return;
	}
}

bool begin_timing(struct subject *subject, char **words)
{
	struct load *load = find_load(words[0]);

	if (!load)
		return false;
	*subject = (struct subject){.load = load, .program = find_program(load, words[1])};
	subject->packet = read_file(words[2], &subject->packet_size);
	park_in_dispatcher(subject->program->fd);
	calibrate(subject, number(words[3]));
	subject->discarded = 0;
	return true;
}

void end_timing(struct subject *subject)
{
	free(subject->packet);
	reply_begin("timing");
	reply_number("discarded", subject->discarded);
	reply_end();
}

static double per_run(const struct batch *batch, double total, double fixed)
{
	return (total - fixed) / (batch->repeats - FIXED_REPEATS);
}

void reply_counters(const double counts[GROUP_SIZE])
{
	const char *comma = "";

	printf(",\"counters\":{");
	for (size_t i = 0; i < group.count; i++) {
		if (isnan(counts[i]))
			continue;
		printf("%s\"%s\":%.7g", comma, group.names[i], counts[i]);
		comma = ",";
	}
	putchar('}');
}

void reply_batch(const struct subject *subject, const struct batch *batch)
{
	double counts[GROUP_SIZE];

	for (size_t i = 0; i < GROUP_SIZE; i++)
		counts[i] = batch->counts[i] < 0 || subject->fixed_counts[i] < 0
				    ? NAN
				    : per_run(batch, batch->counts[i], subject->fixed_counts[i]);
	reply_begin("batch");
	reply_number("repeats", batch->repeats);
	reply_number("retval", batch->retval);
	printf(",\"ns\":%.7g", per_run(batch, batch->ns, subject->fixed_ns));
	reply_counters(counts);
}

/* time HANDLE PROGRAM PACKET_FILE BATCH_NS COUNT. Prints COUNT "batch" replies, then a "timing". */
COMMAND(time, 5)
{
	size_t count = number(words[4]);
	struct batch *batches = allocate(count * sizeof(*batches));
	struct subject subject;

	if (begin_timing(&subject, words)) {
		for (size_t i = 0; i < count; i++)
			batches[i] = clean_batch(&subject);
		for (size_t i = 0; i < count; i++) {
			reply_batch(&subject, &batches[i]);
			reply_end();
		}
		end_timing(&subject);
	}
	free(batches);
}

/* pin [CPU]. Pins the runner to that CPU, or to the best one. Ends the script if it cannot. */
COMMAND(pin, 0)
{
	int cpu = pin_to_cpu(words[0] ? (int)number(words[0]) : -1);

	reply_begin("pinned");
	reply_number(cpu < 0 ? "errno" : "cpu", cpu < 0 ? errno : cpu);
	reply_text("asked", words[0] ?: "");
	reply_end();
	if (cpu < 0)
		exit(0);
}

/* clock. Measures the core's clock, and the reference loop that shows a busy SMT sibling. */
COMMAND(clock, 0)
{
	double control = control_ns(), ghz = core_clock_ghz();

	reply_begin("clock");
	printf(",\"ghz\":%.4f,\"control_ns\":%.4f", ghz, control);
	reply_end();
}

void count_this_process(void)
{
	if (!group.count)
		return;
	group = (struct counter_group){};
	if (!open_counters(&group, group_events, false))
		fail("cannot count events on CPU %d", sched_getcpu());
}

/* count hardware|software. From now on, each batch is counted too. */
COMMAND(count, 1)
{
	struct counter_reading before, after;
	int error;

	group_events = strcmp(words[0], "software") ? HARDWARE_EVENTS : SOFTWARE_EVENTS;
	error = open_counters(&group, group_events, false) ? 0 : errno;
	/* Some hypervisors offer counters that never count. */
	read_counters(&group, &before);
	core_clock_ghz();
	read_counters(&group, &after);
	reply_begin("counting");
	reply_number("errno", error ?: counted(&before, &after, 0) > 0 ? 0 : ENODATA);
	reply_end();
}
