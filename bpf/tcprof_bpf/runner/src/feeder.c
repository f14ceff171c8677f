// SPDX-License-Identifier: MIT
/*
 * Loading the feeder (programs/feeder.bpf.c) in front of a program, and running its rings. Where it
 * cannot serve, each packet gets a test run of its own, and the kernel's clock times that.
 */
#include <sys/mman.h>
#include "bytecode.h"
#include "commands.h"
#include "feeder.h"
#include "objects.h"
#include "test_run.h"

int feeder_cpus[CPU_SETSIZE];
uint32_t feeder_cpu_count;
bool singly;

static struct load *fed_load;
static struct program feeder, targets[TARGETS];
static struct ring *rings;

static struct program empty_like(const struct program *like)
{
	struct program empty = {.name = "tcprof.empty", .type = like->type, .fd = load_empty(like)};

	if (empty.fd < 0)
		fail("cannot load an empty program of the type of %s", like->name);
	return empty;
}

/* Returns the feeder's rings, or NULL if this kernel or this type of program has no feeder. */
static struct ring *load_feeder(const char *path, const struct program *entry, uint32_t ring_count,
				uint32_t restores_metadata)
{
	bool is_xdp = entry->type == BPF_PROG_TYPE_XDP;
	const char *name = is_xdp ? "tcprof_feed_xdp" : "tcprof_feed_tc";
	struct bpf_program *program;
	struct bpf_object *object;
	void *mapped;
	size_t size;

	if (!is_xdp && entry->type != BPF_PROG_TYPE_SCHED_CLS &&
	    entry->type != BPF_PROG_TYPE_SCHED_ACT)
		return NULL;
	if (!(object = open_object(path, NULL, 0)))
		fail("cannot open %s", path);
	bpf_object__for_each_program(program, object) {
		bpf_program__set_autoload(program, !strcmp(bpf_program__name(program), name));
		bpf_program__set_type(program, entry->type);
		bpf_program__set_expected_attach_type(program, entry->attach_type);
		bpf_program__set_flags(program, entry->flags & BPF_F_XDP_HAS_FRAGS);
	}
	bpf_map__set_max_entries(bpf_object__find_map_by_name(object, "rings"), ring_count);
	*(uint32_t *)bpf_map__initial_value(bpf_object__find_map_by_name(object, ".rodata"),
					    &size) = restores_metadata;
	if (bpf_object__load(object)) {
		bpf_object__close(object);
		return restores_metadata ? load_feeder(path, entry, ring_count, false) : NULL;
	}
	for (uint32_t slot = 0; slot < TARGETS; slot++)
		if (bpf_map_update_elem(find_map_fd(object, "targets"), &slot, &targets[slot].fd,
					0))
			return NULL;
	feeder = (struct program){.type = entry->type, .fd = find_program_fd(object, name)};
	mapped = mmap(NULL, ring_count * sizeof(*rings), PROT_READ | PROT_WRITE, MAP_SHARED,
		      find_map_fd(object, "rings"), 0);
	return mapped == MAP_FAILED ? NULL : mapped;
}

/*
 * feeder HANDLE PROGRAM CPU,CPU... [FEEDER_FILE]. Prepares for `feed`, and adds an empty program to
 * the load as tcprof.empty. Without the file, packets are run singly. Ends the script if the load
 * was rejected.
 */
COMMAND(feeder, 3)
{
	uint32_t ring_count = 0;

	if (!(fed_load = find_load(words[0])))
		exit(0);
	targets[TARGET_ENTRY] = *find_program(fed_load, words[1]);
	targets[TARGET_EMPTY] = empty_like(&targets[TARGET_ENTRY]);
	targets[TARGET_CONTROL] = empty_like(&targets[TARGET_ENTRY]);
	*add_program(fed_load, "") = targets[TARGET_EMPTY];
	for (feeder_cpu_count = 0; words[2] && feeder_cpu_count < CPU_SETSIZE;) {
		uint32_t cpu = feeder_cpus[feeder_cpu_count++] = number(strsep(&words[2], ","));

		ring_count = cpu < ring_count ? ring_count : cpu + 1;
	}
	rings = words[3] ? load_feeder(words[3], &targets[TARGET_ENTRY], ring_count, true) : NULL;
	singly = !rings;
	if (!rings)
		rings = mmap(NULL, ring_count * sizeof(*rings), PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (rings == MAP_FAILED)
		fail("cannot allocate the rings");
}

void park_feeder(void)
{
	if (!singly)
		park_in_dispatcher(feeder.fd);
}

struct ring *feeder_ring(uint32_t index)
{
	return &rings[feeder_cpus[index]];
}

static int run_singly(void *argument, struct batch *batch)
{
	struct ring *ring = argument;

	for (uint32_t index = 0; index < batch->repeats; index++) {
		LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = whole_packet(ring, index),
			    .data_size_in = ring->packets[index].size, .repeat = 1);
		int error = test_run(fed_load, &targets[ring->target], &options);

		if (error)
			return error;
		tally(&ring->returns, options.retval, 1);
		batch->kernel_ns += options.duration;
	}
	return 0;
}

struct batch run_ring(struct ring *ring, uint32_t count, enum target target)
{
	struct subject subject = {.load = fed_load, .program = &feeder};
	uint32_t longest = 0;
	struct batch batch;

	memset(&ring->returns, 0, sizeof(ring->returns));
	ring->target = target;
	ring->next = ring->stale = 0;
	if (singly) {
		batch = measure_batch(run_singly, ring, count);
		batch.ns = batch.kernel_ns;
		return batch;
	}
	/* The kernel makes a buffer for the packet that a batch starts with. */
	for (uint32_t index = 0; index < count; index++)
		if (ring->packets[index].size > ring->packets[longest].size)
			longest = index;
	subject.packet = whole_packet(ring, longest);
	subject.packet_size = ring->packets[longest].size;
	if (subject.packet_size > FRAME_LINES * LINE_SIZE) {
		ring->stale = 1;
		return (struct batch){};
	}
	return run_batch(&subject, count);
}
