// SPDX-License-Identifier: MIT
/*
 * Runs that tcprof follows an instruction at a time, from outside an emulated guest. They must do
 * the same on every boot, and tcprof must know where their code and their maps are.
 */
#include <linux/in.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include "bytecode.h"
#include "commands.h"
#include "exact.h"
#include "lines.h"
#include "loads.h"
#include "reply.h"

/* tcprof has a breakpoint here. See trace/announced.py. */
#define SIGNAL_ADDRESS 0x7c700000000
#define RET 0xc3
/* The most arguments that a raw tracepoint has. */
#define TRACEPOINT_ARGUMENTS 12
#define PAGE 4096
/* Holds the largest sample. */
#define PERF_BUFFER_SIZE (16 * PAGE)

/* What reads a ring buffer or a perf event array. */
struct reader {
	uint64_t *consumer, *producer;
	bool has_event;
};

static bool exact;
/* The buffer of the one perf event that all perf event arrays hold. */
static struct perf_event_mmap_page *perf_buffer;

/* exact. Makes all later loads and runs fit for stepping. */
COMMAND(exact, 0)
{
	exact = true;
}

uint32_t seed_flag(enum bpf_map_type type)
{
	switch (type) {
	case BPF_MAP_TYPE_HASH:
	case BPF_MAP_TYPE_PERCPU_HASH:
	case BPF_MAP_TYPE_LRU_HASH:
	case BPF_MAP_TYPE_LRU_PERCPU_HASH:
	case BPF_MAP_TYPE_HASH_OF_MAPS:
	case BPF_MAP_TYPE_BLOOM_FILTER:
		return exact ? BPF_F_ZERO_SEED : 0;
	default:
		return 0;
	}
}

bool is_exact(void)
{
	return exact;
}

void fit_test_run(const struct program *program, struct bpf_test_run_opts *options)
{
	static struct bpf_sk_lookup lookup = {.family = AF_INET, .protocol = IPPROTO_TCP};
	static uint8_t zeroes[CONTEXT_SIZE];

	switch (exact ? program->type : BPF_PROG_TYPE_UNSPEC) {
	case BPF_PROG_TYPE_SK_LOOKUP:
		options->ctx_in = &lookup;
		options->ctx_size_in = sizeof(lookup);
		break;
	case BPF_PROG_TYPE_RAW_TRACEPOINT:
		options->ctx_in = zeroes;
		options->ctx_size_in = TRACEPOINT_ARGUMENTS * sizeof(uint64_t);
		break;
	case BPF_PROG_TYPE_SYSCALL:
		options->ctx_in = memset(zeroes, 0, sizeof(zeroes));
		options->ctx_size_in = sizeof(zeroes);
		break;
	case BPF_PROG_TYPE_TRACING:
		/* Its test run calls bpf_fentry_test1() and the like. A second attempt is refused.
		 */
		bpf_raw_tracepoint_open(NULL, program->fd);
		break;
	default:
		return;
	}
	/* These types take no packet. */
	options->data_in = options->data_out = NULL;
	options->data_size_in = options->data_size_out = options->repeat = 0;
}

/* The kernel wakes a reader that has caught up, so this one stays a header behind. */
static void read_ring(struct reader *ring, const struct map *map)
{
	if (!ring->consumer) {
		ring->consumer = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, map->fd, 0);
		ring->producer = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, map->fd, PAGE);
	}
	if (ring->consumer == MAP_FAILED || ring->producer == MAP_FAILED)
		fail("cannot read the ring buffer %s", map->name);
	*ring->consumer = *ring->producer - BPF_RINGBUF_HDR_SZ;
}

/* An event on the guest's one CPU, with an empty buffer. It replaces the one before. */
static int new_perf_event(void)
{
	static int fd;
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_SW_BPF_OUTPUT,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_RAW,
		.watermark = 1,
		.wakeup_watermark = PERF_BUFFER_SIZE,
	};

	if (perf_buffer) {
		munmap(perf_buffer, PAGE + PERF_BUFFER_SIZE);
		close(fd);
	}
	fd = syscall(SYS_perf_event_open, &attr, -1, 0, -1, 0);
	if (fd < 0)
		fail("cannot open a perf event");
	perf_buffer =
		mmap(NULL, PAGE + PERF_BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (perf_buffer == MAP_FAILED)
		fail("cannot map a perf event's buffer");
	return fd;
}

void read_events(const struct load *load)
{
	/* By the map's index. An exact runner has one load, to which no map is added once it runs.
	 */
	static struct reader *readers;
	static int event = -1;
	bool is_renewed = perf_buffer && perf_buffer->data_head;
	uint32_t cpu = 0;

	if (!exact)
		return;
	if (!readers)
		readers = allocate(load->map_count * sizeof(*readers));
	if (is_renewed)
		event = new_perf_event();
	for (size_t i = 0; i < load->map_count; i++) {
		const struct map *map = &load->maps[i];

		if (map->fd >= 0 && map->type == BPF_MAP_TYPE_RINGBUF)
			read_ring(&readers[i], map);
		if (map->fd < 0 || map->type != BPF_MAP_TYPE_PERF_EVENT_ARRAY ||
		    (readers[i].has_event && !is_renewed))
			continue;
		if (event < 0)
			event = new_perf_event();
		if (bpf_map_update_elem(map->fd, &cpu, &event, BPF_ANY))
			fail("cannot put a perf event in %s", map->name);
		readers[i].has_event = true;
	}
}

/* add_lines() has numbered the lines. Those that it gave a program without BTF name no source. */
static void reply_places(const struct program *program)
{
	struct placed_lines placed = read_placed_lines(program->fd);
	uint32_t count = program_info(program->fd).nr_func_info ? placed.count : 0;
	uint32_t *indexes = allocate(count * sizeof(*indexes));

	for (uint32_t i = 0; i < count; i++)
		indexes[i] = placed.lines[i].line_col;
	reply_begin("places");
	reply_text("program", program->name);
	reply_hex("addresses", placed.addresses, count * sizeof(*placed.addresses));
	reply_hex("indexes", indexes, count * sizeof(*indexes));
	reply_end();
	free(placed.lines);
	free(placed.addresses);
	free(indexes);
}

void outrank_all(void)
{
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 99}))
		fail("cannot take a real-time priority");
}

void announce(int program_fd)
{
	static uint8_t *signal_page;
	uint64_t address = 0;
	struct bpf_prog_info info = {.nr_jited_ksyms = 1, .jited_ksyms = (uintptr_t)&address};

	if (!signal_page) {
		signal_page = mmap((void *)SIGNAL_ADDRESS, 1, PROT_READ | PROT_WRITE | PROT_EXEC,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
		if (signal_page == MAP_FAILED)
			fail("cannot map a page for the tracer");
		*signal_page = RET;
	}
	read_info(program_fd, &info, sizeof(info));
	/* A pending reschedule changes what preempt_enable() runs. */
	outrank_all();
	((void (*)(uint64_t))signal_page)(address);
}

/* As a tc program, unless it must be `like` another. */
static bool run_code(const struct bpf_insn *code, size_t length, const struct program *like,
		     bool announced)
{
	static const struct program tc = {.type = BPF_PROG_TYPE_SCHED_CLS};
	uint8_t packet[64] = {};
	LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = packet, .data_size_in = sizeof(packet));
	int fd = load_like(like ? like : &tc, "tcprof_probe", code, length);
	bool ran;

	if (fd < 0)
		return false;
	if (announced)
		announce(fd);
	ran = !bpf_prog_test_run_opts(fd, &options);
	close(fd);
	return ran;
}

/* Root may leak pointers, so a program can say where a map is. 0 if it cannot. */
static uint64_t map_address(int map_fd, int answer_fd, const struct program *like)
{
	const struct bpf_insn code[] = {
		INSN(BPF_ST | BPF_W | BPF_MEM, 10, 0, -4, 0),
		INSN(BPF_ALU64 | BPF_MOV | BPF_X, 2, BPF_REG_10, 0, 0),
		INSN(BPF_ALU64 | BPF_ADD | BPF_K, 2, 0, 0, -4),
		LOAD_MAP(1, answer_fd),
		INSN(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_map_lookup_elem),
		INSN(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 3, 0),
		LOAD_MAP(1, map_fd),
		INSN(BPF_STX | BPF_DW | BPF_MEM, 0, BPF_REG_1, 0, 0),
		INSN(BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, 0),
		INSN(BPF_JMP | BPF_EXIT, 0, 0, 0, 0),
	};
	uint64_t address = 0;
	uint32_t key = 0;

	if (run_code(code, sizeof(code) / sizeof(*code), like, false))
		bpf_map_lookup_elem(answer_fd, &key, &address);
	return address;
}

#define HELPER_NAME(name) "bpf_" #name

/* places HANDLE. Where the loaded programs' instructions and the maps are, and helpers' names. */
COMMAND(places, 1)
{
	static const char *const helpers[] = {__BPF_FUNC_MAPPER(HELPER_NAME)};
	int answer_fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, sizeof(uint64_t), 1, NULL);
	struct load *load = find_load(words[0]);
	/* Only programs of one kind may use a devmap or a cpumap. */
	const struct program *xdp = NULL;

	for (size_t i = 0; load && i < load->program_count; i++) {
		if (load->programs[i].fd < 0)
			continue;
		reply_places(&load->programs[i]);
		if (load->programs[i].type == BPF_PROG_TYPE_XDP)
			xdp = &load->programs[i];
	}
	for (size_t i = 0; load && i < load->map_count; i++) {
		if (load->maps[i].fd < 0 || load->maps[i].type == BPF_MAP_TYPE_PROG_ARRAY)
			continue;
		reply_begin("map_address");
		reply_text("map", load->maps[i].name);
		reply_number("address", map_address(load->maps[i].fd, answer_fd, xdp));
		reply_end();
	}
	reply_begin("helpers");
	for (size_t i = 0; i < sizeof(helpers) / sizeof(*helpers); i++)
		printf("%s\"%s\"", i ? "," : ",\"names\":[", helpers[i]);
	putchar(']');
	reply_end();
	close(answer_fd);
}

/* announce_helper ID. Announces and runs a call of that helper, for tcprof to seed what it uses. */
COMMAND(announce_helper, 1)
{
	const struct bpf_insn code[] = {
		INSN(BPF_JMP | BPF_CALL, 0, 0, 0, number(words[0])),
		INSN(BPF_JMP | BPF_EXIT, 0, 0, 0, 0),
	};

	/* The kernel draws a secret when it is first used. */
	run_code(code, sizeof(code) / sizeof(*code), NULL, false);
	run_code(code, sizeof(code) / sizeof(*code), NULL, true);
}
