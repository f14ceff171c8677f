// SPDX-License-Identifier: MIT
/*
 * Times the sample balancer over many flows with plain libbpf, as a check on `tcprof run --flows`.
 * It shares no code with tcprof, and no method: flows are drawn inside the kernel, threads run
 * freely, and the time is the kernel's own.
 *
 * Usage: flows_harness BALANCER.o HARNESS.o MAP_SIZE FLOWS CPU...
 * Prints the ns per packet, or nothing if other work left too few undisturbed batches.
 */
#include <arpa/inet.h>
#include <err.h>
#include <net/if.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>
#include <linux/if_link.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include "flows_harness.h"

#define REPEATS 1500
#define WANTED 20
#define MOST_BATCHES 40000
#define MOST_THREADS 8
#define BLOCKED_PREFIXES 1000
/* The one among them that is left out, 10.3.200.0/24. */
#define SAMPLE_PREFIX 968

struct batch {
	double start, end, ns;
	int undisturbed;
};

static struct thread {
	pthread_t id;
	int cpu;
	unsigned int flows;
	_Atomic int count;
	struct batch batches[MOST_BATCHES];
} threads[MOST_THREADS];

static int thread_count, program;
static _Atomic int finished;

/* UDP to 198.51.100.1:53. */
static const unsigned char packet[64] = {2,  0, 0,   0,	 0,   1, 2, 0, 0,  0,  0, 2, 8, 0,
					 69, 0, 0,   50, 0,   0, 0, 0, 64, 17, 0, 0, 0, 0,
					 0,  0, 198, 51, 100, 1, 0, 0, 0,  53, 0, 30};

static void must(int succeeded, const char *what)
{
	if (!succeeded)
		err(1, "cannot %s", what);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static struct batch run(unsigned int repeats)
{
	LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = packet, .data_size_in = sizeof(packet),
		    .repeat = repeats);
	struct rusage before, after;
	struct batch batch;

	getrusage(RUSAGE_THREAD, &before);
	batch.start = now();
	must(!bpf_prog_test_run_opts(program, &options), "make a test run");
	batch.end = now();
	getrusage(RUSAGE_THREAD, &after);
	/* A few of a million sources are blocked. */
	must(options.retval == XDP_TX || options.retval == XDP_DROP, "get a packet through");
	batch.ns = options.duration;
	batch.undisturbed =
		after.ru_nivcsw == before.ru_nivcsw && after.ru_nvcsw == before.ru_nvcsw;
	return batch;
}

static void *keep_running(void *argument)
{
	struct thread *thread = argument;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(thread->cpu, &cpus);
	must(!sched_setaffinity(0, sizeof(cpus), &cpus), "move to a CPU");
	run(thread->flows + (thread->flows < 200000 ? 2 * thread->flows + REPEATS : 400000));
	while (!finished && thread->count < MOST_BATCHES) {
		thread->batches[thread->count] = run(REPEATS);
		thread->count++;
	}
	return NULL;
}

/* Tells whether every other thread was running undisturbed for nine tenths of a batch. */
static int has_company(const struct thread *own, const struct batch *batch)
{
	for (struct thread *other = threads; other < threads + thread_count; other++) {
		double shared = 0;

		for (int i = other->count - 1; i >= 0 && other->batches[i].end > batch->start;
		     i--) {
			const struct batch *beside = &other->batches[i];
			double start = beside->start > batch->start ? beside->start : batch->start;
			double end = beside->end < batch->end ? beside->end : batch->end;

			shared += beside->undisturbed && end > start ? end - start : 0;
		}
		if (other != own && shared < 0.9 * (batch->end - batch->start))
			return 0;
	}
	return 1;
}

/* Returns the mean ns of the batches that count, or 0 if a thread has too few of them so far. */
static double mean_so_far(void)
{
	double mean = 0;

	for (struct thread *thread = threads; thread < threads + thread_count; thread++) {
		double sum = 0;
		int kept = 0;

		for (int i = 1; i < thread->count; i++) {
			/* After another task, the caches take a batch to fill again. */
			if (!thread->batches[i - 1].undisturbed ||
			    !thread->batches[i].undisturbed ||
			    !has_company(thread, &thread->batches[i]))
				continue;
			sum += thread->batches[i].ns;
			kept++;
		}
		if (kept < WANTED)
			return 0;
		mean += sum / kept / thread_count;
	}
	return mean;
}

static double measure(struct bpf_object *harness, const char *name, unsigned int flows)
{
	LIBBPF_OPTS(bpf_link_create_opts, generic, .flags = XDP_FLAGS_SKB_MODE);
	struct generator *generators = calloc(libbpf_num_possible_cpus(), sizeof(*generators));
	unsigned int zero = 0, share = flows / thread_count;
	double mean = 0;
	int link;

	/* A program that is attached stays in the XDP dispatcher, so its test runs do not sleep. */
	program = bpf_program__fd(bpf_object__find_program_by_name(harness, name));
	link = bpf_link_create(program, if_nametoindex("lo"), BPF_XDP, &generic);
	must(link >= 0, "attach in the private namespace");
	for (int i = 0; i < thread_count; i++) {
		threads[i].flows = share ?: 1;
		threads[i].count = 0;
		generators[threads[i].cpu] =
			(struct generator){(__u64)now() * (2 * i + 3), i * share, threads[i].flows,
					   threads[i].flows, 0};
	}
	must(!bpf_map_update_elem(bpf_object__find_map_fd_by_name(harness, "generators"), &zero,
				  generators, 0),
	     "set the generators");
	finished = 0;
	for (int i = 0; i < thread_count; i++)
		must(!pthread_create(&threads[i].id, NULL, keep_running, &threads[i]),
		     "start a thread");
	while (!mean && threads[0].count < MOST_BATCHES) {
		usleep(50000);
		mean = mean_so_far();
	}
	finished = 1;
	for (int i = 0; i < thread_count; i++)
		pthread_join(threads[i].id, NULL);
	close(link);
	free(generators);
	return mean;
}

/* Gives the balancer the state of balancer.toml. */
static struct bpf_object *load_balancer(const char *path, unsigned int map_size)
{
	struct bpf_object *balancer = bpf_object__open(path);
	__u32 one = 1, service[2] = {inet_addr("198.51.100.1"), htons(53)};
	size_t size;

	must(!!balancer, "open the balancer");
	*(__u32 *)bpf_map__initial_value(bpf_object__find_map_by_name(balancer, ".rodata"), &size) =
		1;
	bpf_map__set_max_entries(bpf_object__find_map_by_name(balancer, "flows"), map_size);
	must(!bpf_object__load(balancer), "load the balancer");
	must(!bpf_map_update_elem(bpf_object__find_map_fd_by_name(balancer, "services"), service,
				  &one, 0),
	     "add the service");
	for (__u32 i = 0; i < BLOCKED_PREFIXES; i++) {
		__u32 prefix[2] = {24, htonl(10 << 24 | i << 8)};

		must(i == SAMPLE_PREFIX || !bpf_map_update_elem(bpf_object__find_map_fd_by_name(
									balancer, "blocked"),
								prefix, &one, 0),
		     "block a prefix");
	}
	return balancer;
}

static void put_onward(struct bpf_object *harness, __u32 slot, struct bpf_object *from,
		       const char *name)
{
	int fd = bpf_program__fd(bpf_object__find_program_by_name(from, name));

	must(!bpf_map_update_elem(bpf_object__find_map_fd_by_name(harness, "onward"), &slot, &fd,
				  0),
	     "fill a slot");
}

int main(int argc, char **argv)
{
	struct bpf_object *harness;
	double full, empty;

	if (argc < 6 || argc > 5 + MOST_THREADS)
		errx(2, "usage: flows_harness BALANCER.o HARNESS.o MAP_SIZE FLOWS CPU...");
	for (; thread_count < argc - 5; thread_count++)
		threads[thread_count].cpu = atoi(argv[5 + thread_count]);
	libbpf_set_print(NULL);
	must(!unshare(CLONE_NEWNET), "make a network namespace");
	harness = bpf_object__open(argv[2]);
	must(harness && !bpf_object__load(harness), "load the harness");
	put_onward(harness, 0, load_balancer(argv[1], atoi(argv[3])), "ingress");
	put_onward(harness, 1, harness, "nothing");
	full = measure(harness, "to_balancer", atoi(argv[4]));
	empty = measure(harness, "to_nothing", 1000);
	if (full && empty)
		printf("%.2f\n", full - empty);
	return 0;
}
