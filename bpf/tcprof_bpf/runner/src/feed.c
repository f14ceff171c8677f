// SPDX-License-Identifier: MIT
/*
 * Feeding a program on several CPUs at once, with a process on each. They fill their rings, start
 * together, and keep a step only if all of them ran it side by side and undisturbed.
 */
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include "commands.h"
#include "feeder.h"
#include "reply.h"

/* One step in so many gives the packets to a second empty program, which must then cost nothing. */
#define CONTROL_EVERY 4
/* The CPUs ran side by side if they started within this part of the step. */
#define MOST_SKEW 0.1
#define LEAST_SPIN_NS 500000
#define NAP_US 100
#define COLD_STEPS 4
/*
 * A busy machine may never leave the caches warm. After so many times the job's length, cold steps
 * count, but for the first after another task's turn. Those wait for three times as long.
 */
#define COLD_TIMEOUT 30
#define GIVE_UP_NS 30000000000ull

struct step_report {
	uint64_t start_ns, end_ns, cpu_ns;
	bool interrupted, cold, coldest, stale, done;
};

static struct team {
	atomic_uint arrived;
	struct step_report reports[CPU_SETSIZE];
} * team;

/* The most CPU time that a step has taken anywhere, for which the others may have to wait. */
static uint64_t longest_step_ns;
static long naps;

struct job {
	bool shared;
	uint64_t seed, ns;
	/* Whether to keep disturbed steps, as under emulation, where all of them are. */
	bool tolerant;
};

/* Sums over the steps that were kept. The time and the counts have the empty program's taken out.
 */
struct totals {
	uint64_t packets, control_packets, batches, cold_batches, discarded, spent_ns, since_ns;
	double ns, feeder_ns, control_ns, counts[GROUP_SIZE];
	bool uncounted[GROUP_SIZE];
	struct returns returns;
};

/* Waits for every CPU. It spins, so that all start at once, and sleeps once one of them is very
 * late. */
static void await_team(void)
{
	uint64_t spin_until = now_ns(CLOCK_MONOTONIC) + LEAST_SPIN_NS + 2 * longest_step_ns;
	static unsigned int expected;

	expected += feeder_cpu_count;
	team->arrived++;
	while ((int)(team->arrived - expected) < 0) {
		if (now_ns(CLOCK_MONOTONIC) < spin_until)
			continue;
		usleep(NAP_US);
		naps++;
	}
}

/* Publishes this CPU's report, and returns one for all. It is interrupted if they were not in step.
 */
static struct step_report agree(uint32_t cpu, struct step_report own)
{
	struct step_report all = own;
	uint64_t last_start = own.start_ns;

	team->reports[cpu] = own;
	await_team();
	for (struct step_report *other = team->reports; other < team->reports + feeder_cpu_count;
	     other++) {
		all.interrupted |= other->interrupted;
		all.cold |= other->cold;
		all.coldest |= other->coldest;
		all.stale |= other->stale;
		all.done &= other->done;
		all.start_ns = MIN(all.start_ns, other->start_ns);
		all.end_ns = MAX(all.end_ns, other->end_ns);
		last_start = MAX(last_start, other->start_ns);
		longest_step_ns = MAX(longest_step_ns, other->cpu_ns);
	}
	all.interrupted |= last_start - all.start_ns > MOST_SKEW * (all.end_ns - all.start_ns);
	return all;
}

static void add_returns(struct returns *sum, const struct returns *more)
{
	for (size_t i = 0; i < TALLIES; i++)
		if (more->tallies[i].count)
			tally(sum, more->tallies[i].value, more->tallies[i].count);
	sum->untold += more->untold;
}

/* Single test runs take far longer, and a step must fit between two interruptions. */
static uint32_t refill(struct ring *ring, struct cursor *cursor)
{
	return fill_ring(ring, cursor, singly ? RING_PACKETS / 8 : RING_PACKETS);
}

/* Runs packets until the maps and the caches are as they will stay, and settles on `singly`. */
static struct cursor warm_up(uint32_t cpu, const struct job *job)
{
	struct cursor first = start_cursor(cpu, feeder_cpu_count, job->shared, job->seed);
	struct cursor cursor = first;
	struct ring *ring = feeder_ring(cpu);

	while (cursor.unsettled || !cursor.fair) {
		run_ring(ring, refill(ring, &cursor), TARGET_ENTRY);
		if (ring->stale) {
			singly = true;
			cursor = first;
		}
	}
	singly = agree(cpu, (struct step_report){.stale = singly}).stale;
	return cursor;
}

static void add_step(struct totals *totals, const struct batch *full, const struct batch *empty)
{
	totals->batches++;
	totals->packets += full->repeats;
	totals->ns += full->ns - empty->ns;
	totals->feeder_ns += empty->ns;
	for (size_t i = 0; i < GROUP_SIZE; i++) {
		totals->counts[i] += full->counts[i] - empty->counts[i];
		totals->uncounted[i] |= full->counts[i] < 0 || empty->counts[i] < 0;
	}
}

/* Call it once a step. The steps after another task's turn are slow, since it used the caches. */
static long steps_since_switch(void)
{
	static long switches, steps_since;
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	steps_since = usage.ru_nivcsw + naps == switches ? steps_since + 1 : 0;
	switches = usage.ru_nivcsw + naps;
	return steps_since;
}

/* Gives one ring to the target and then to the empty program. Returns what the team agreed on. */
static struct step_report step(uint32_t cpu, const struct job *job, struct cursor *cursor,
			       enum target target, struct totals *totals, bool done)
{
	struct step_report report = {.done = done};
	struct ring *ring = feeder_ring(cpu);
	uint32_t count = refill(ring, cursor);
	struct batch full, empty;
	uint64_t waited_ns;
	long warm_steps;

	await_team();
	report.cpu_ns = now_ns(CLOCK_THREAD_CPUTIME_ID);
	report.start_ns = now_ns(CLOCK_MONOTONIC);
	full = run_ring(ring, count, target);
	report.end_ns = now_ns(CLOCK_MONOTONIC);
	report.stale = ring->stale;
	if (target == TARGET_ENTRY)
		add_returns(&totals->returns, &ring->returns);
	empty = run_ring(ring, count, TARGET_EMPTY);
	report.cpu_ns = now_ns(CLOCK_THREAD_CPUTIME_ID) - report.cpu_ns;
	warm_steps = steps_since_switch();
	report.cold = warm_steps <= COLD_STEPS;
	report.coldest = warm_steps <= 1;
	report.interrupted = full.interrupted || empty.interrupted;
	report = agree(cpu, report);
	totals->since_ns = totals->since_ns ?: report.start_ns;
	waited_ns = report.end_ns - totals->since_ns;
	report.interrupted |= report.cold && waited_ns < COLD_TIMEOUT * job->ns;
	report.interrupted |= report.coldest && waited_ns < 3 * COLD_TIMEOUT * job->ns;
	if (report.interrupted && !job->tolerant) {
		totals->discarded += target == TARGET_ENTRY;
	} else if (target == TARGET_ENTRY) {
		add_step(totals, &full, &empty);
		totals->cold_batches += report.cold;
		totals->spent_ns += report.end_ns - report.start_ns;
	} else {
		totals->control_packets += count;
		totals->control_ns += full.ns - empty.ns;
	}
	return report;
}

/* Takes steps until every CPU has a fair sample that is long enough, and returns this CPU's. */
static struct totals time_steps(uint32_t cpu, const struct job *job, struct cursor *cursor)
{
	uint64_t progress_ns = now_ns(CLOCK_MONOTONIC);
	struct totals totals = {}, fair = {};

	for (uint64_t count = 0;; count++) {
		bool is_control = count % CONTROL_EVERY == 1;
		bool done = fair.control_packets && fair.spent_ns >= job->ns;
		struct cursor copy = *cursor;
		struct step_report report =
			step(cpu, job, is_control ? &copy : cursor,
			     is_control ? TARGET_CONTROL : TARGET_ENTRY, &totals, done);

		if (report.stale) {
			singly = true;
			totals = fair = (struct totals){};
			continue;
		}
		if (report.done)
			return fair;
		if (cursor->fair)
			fair = totals;
		if (!report.interrupted || job->tolerant)
			progress_ns = report.end_ns;
		errno = EBUSY;
		if (report.end_ns - progress_ns > GIVE_UP_NS)
			fail("other work interrupted every batch on %u CPUs", feeder_cpu_count);
	}
}

/* Prints the "fed" reply but for its end. */
static void reply_fed(const struct totals *totals, const struct cursor *cursor)
{
	const char *comma = "";

	reply_begin("fed");
	reply_number("packets", totals->packets);
	reply_number("weight", cursor_weight(cursor));
	reply_number("singly", singly);
	reply_number("untold", totals->returns.untold);
	printf(",\"returned\":{");
	for (size_t i = 0; i < TALLIES; i++) {
		if (!totals->returns.tallies[i].count)
			continue;
		printf("%s\"%llu\":%llu", comma, totals->returns.tallies[i].value,
		       totals->returns.tallies[i].count);
		comma = ",";
	}
	putchar('}');
}

static void time_cpu(uint32_t cpu, const struct job *job)
{
	struct cursor cursor = warm_up(cpu, job);
	struct totals totals = time_steps(cpu, job, &cursor);
	double counts[GROUP_SIZE];

	for (size_t i = 0; i < GROUP_SIZE; i++)
		counts[i] = totals.uncounted[i] ? NAN : totals.counts[i] / totals.packets;
	reply_fed(&totals, &cursor);
	reply_number("batches", totals.batches);
	reply_number("cold_batches", totals.cold_batches);
	reply_number("discarded", totals.discarded);
	printf(",\"ns\":%.7g,\"feeder_ns\":%.7g,\"control_ns\":%.7g", totals.ns / totals.packets,
	       totals.feeder_ns / totals.packets, totals.control_ns / totals.control_packets);
	reply_counters(counts);
	reply_end();
}

static void spin_cpu(uint32_t cpu, const struct job *job)
{
	struct cursor cursor = warm_up(cpu, job);
	uint64_t start = now_ns(CLOCK_MONOTONIC), cpu_start = now_ns(CLOCK_THREAD_CPUTIME_ID);
	struct ring *ring = feeder_ring(cpu);
	struct totals totals = {};

	while (now_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_start < job->ns || !cursor.fair) {
		uint32_t count = refill(ring, &cursor);

		run_ring(ring, count, TARGET_ENTRY);
		totals.packets += singly ? count : ring->next;
		add_returns(&totals.returns, &ring->returns);
		singly |= ring->stale;
	}
	reply_fed(&totals, &cursor);
	reply_number("start_ns", start);
	reply_number("end_ns", now_ns(CLOCK_MONOTONIC));
	reply_number("cpu_ns", now_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_start);
	reply_end();
}

/* Reads SHARED SEED MILLISECONDS TOLERANT, and does the work on each CPU. */
static void on_each_cpu(void (*work)(uint32_t, const struct job *), char **words)
{
	struct job job = {number(words[0]), number(words[1]), number(words[2]) * 1000000,
			  words[3] && number(words[3])};
	int status;

	team = mmap(NULL, sizeof(*team), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (team == MAP_FAILED)
		fail("cannot allocate shared memory");
	park_feeder();
	fflush(stdout);
	for (uint32_t cpu = 0; cpu < feeder_cpu_count; cpu++) {
		pid_t child = fork();

		if (child < 0)
			fail("cannot start a process for CPU %d", feeder_cpus[cpu]);
		if (child)
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		/* Or else exit() would move the parent's place in its script. */
		close(STDIN_FILENO);
		if (pin_to_cpu(feeder_cpus[cpu]) < 0)
			fail("cannot run on CPU %d", feeder_cpus[cpu]);
		count_this_process();
		work(cpu, &job);
		fflush(stdout);
		_exit(0);
	}
	/* The others would wait for ever for one that failed, so they go with this process. */
	while (wait(&status) > 0)
		if (status)
			exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : 1);
	munmap(team, sizeof(*team));
}

/* feed SHARED SEED MILLISECONDS TOLERANT. Times what is offered. A "fed" reply for each CPU. */
COMMAND(feed, 4)
{
	on_each_cpu(time_cpu, words);
}

/* spin_fed SHARED SEED MILLISECONDS. As feed, but for a sampler: it runs only the program. */
COMMAND(spin_fed, 3)
{
	on_each_cpu(spin_cpu, words);
}
