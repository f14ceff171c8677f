// SPDX-License-Identifier: MIT
/*
 * Finding the slots that a packet goes through. A relay is a small program that stands in a slot,
 * writes its number to a log, and tail-calls the program that belongs there.
 */
#include <linux/if_ether.h>
#include <stddef.h>
#include "bytecode.h"
#include "commands.h"
#include "deferred.h"
#include "loads.h"
#include "packets.h"
#include "reply.h"
#include "slots.h"
#include "test_run.h"

/* A power of two, and more than one run can fill. */
#define LOG_ENTRIES 64

struct log {
	uint32_t count;
	uint32_t relays[LOG_ENTRIES];
};

struct relay {
	int fd;
	/* Its slot, and the program that belongs there. */
	struct map *map;
	uint32_t index;
	struct program *program;
	bool leads_on, reached;
};

static struct {
	struct load *load;
	int log_fd, onward_fd;
	struct relay *relays;
	bool fresh;
} tracer;

static int load_relay(const struct program *like, uint32_t relay)
{
	const struct bpf_insn code[] = {
		/* r0 = the log */
		INSN(BPF_ALU64 | BPF_MOV | BPF_X, 6, BPF_REG_1, 0, 0),
		INSN(BPF_ST | BPF_W | BPF_MEM, 10, 0, -4, 0),
		INSN(BPF_ALU64 | BPF_MOV | BPF_X, 2, BPF_REG_10, 0, 0),
		INSN(BPF_ALU64 | BPF_ADD | BPF_K, 2, 0, 0, -4),
		LOAD_MAP(1, tracer.log_fd),
		INSN(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_map_lookup_elem),
		INSN(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 8, 0),
		/* r0->relays[r0->count++ % LOG_ENTRIES] = relay */
		INSN(BPF_LDX | BPF_W | BPF_MEM, 1, BPF_REG_0, 0, 0),
		INSN(BPF_ALU64 | BPF_MOV | BPF_X, 2, BPF_REG_1, 0, 0),
		INSN(BPF_ALU64 | BPF_ADD | BPF_K, 2, 0, 0, 1),
		INSN(BPF_STX | BPF_W | BPF_MEM, 0, BPF_REG_2, 0, 0),
		INSN(BPF_ALU64 | BPF_AND | BPF_K, 1, 0, 0, LOG_ENTRIES - 1),
		INSN(BPF_ALU64 | BPF_LSH | BPF_K, 1, 0, 0, 2),
		INSN(BPF_ALU64 | BPF_ADD | BPF_X, 0, BPF_REG_1, 0, 0),
		INSN(BPF_ST | BPF_W | BPF_MEM, 0, 0, offsetof(struct log, relays), relay),
		/* bpf_tail_call(ctx, onward, relay) */
		INSN(BPF_ALU64 | BPF_MOV | BPF_X, 1, BPF_REG_6, 0, 0),
		LOAD_MAP(2, tracer.onward_fd),
		INSN(BPF_ALU64 | BPF_MOV | BPF_K, 3, 0, 0, relay),
		INSN(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_tail_call),
		INSN(BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, 0),
		INSN(BPF_JMP | BPF_EXIT, 0, 0, 0, 0),
	};

	return load_like(like, "tcprof_relay", code, sizeof(code) / sizeof(*code));
}

/* relays HANDLE COUNT. Prepares for relays 0 .. COUNT - 1 in that object. */
COMMAND(relays, 2)
{
	uint32_t count = number(words[1]);

	tracer.load = find_load(words[0]);
	tracer.relays = allocate(count * sizeof(*tracer.relays));
	tracer.log_fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, sizeof(struct log), 1, NULL);
	tracer.onward_fd = bpf_map_create(BPF_MAP_TYPE_PROG_ARRAY, NULL, 4, 4, count + 1, NULL);
	if (tracer.log_fd < 0 || tracer.onward_fd < 0)
		fail("cannot create BPF maps");
}

/* fresh_repeats. From now on, each repeat of the trace command gets the packet as it was. */
COMMAND(fresh_repeats, 0)
{
	tracer.fresh = true;
}

/*
 * relay NUMBER MAP INDEX PROGRAM. Fills a slot, by way of that relay, where a run ends if the
 * program is not loaded. Ends the script if it cannot.
 */
COMMAND(relay, 4)
{
	uint32_t key = number(words[0]);
	struct relay *relay = &tracer.relays[key];
	int error = 0;

	if (!tracer.load)
		return;
	if (!relay->fd) {
		relay->map = find_map(tracer.load, words[1]);
		relay->index = number(words[2]);
		relay->program = find_program(tracer.load, words[3]);
		if (!create_map(tracer.load, relay->map))
			return;
		relay->fd = load_relay(relay->program, key);
		error = relay->fd < 0 ? relay->fd : 0;
	}
	if (!error && !relay->leads_on && relay->program->fd >= 0) {
		error = bpf_map_update_elem(tracer.onward_fd, &key, &relay->program->fd, BPF_ANY);
		relay->leads_on = true;
	}
	if (!error)
		error = -put_in_slot(relay->map, relay->index, relay->fd);
	if (error) {
		reply_begin("no_relay");
		reply_number("errno", -error);
		reply_end();
		exit(0);
	}
}

struct trace {
	int error;
	uint32_t retval, logged;
	/* Whether the packet came out other than it went in. */
	bool rewritten;
	struct log log;
};

static bool is_rewritten(enum bpf_prog_type type, const struct bpf_test_run_opts *run)
{
	/* For the other types the kernel blanks the Ethernet header itself. */
	bool whole = type == BPF_PROG_TYPE_XDP || type == BPF_PROG_TYPE_SCHED_CLS ||
		     type == BPF_PROG_TYPE_SCHED_ACT;
	size_t from = whole ? 0 : ETH_HLEN;

	if (run->data_size_out != run->data_size_in)
		return run->data_size_out;
	return run->data_size_in > from &&
	       memcmp(run->data_in + from, run->data_out + from, run->data_size_in - from);
}

static struct trace trace_packet(const struct program *entry, const struct packets *packet,
				 uint32_t repeats)
{
	static uint8_t result[1 << 20];
	uint32_t per_call = tracer.fresh ? 1 : repeats;
	LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = packet->data,
		    .data_size_in = packet->size, .data_out = result, .repeat = per_call);
	struct trace trace = {};
	uint32_t key = 0;

	if (bpf_map_update_elem(tracer.log_fd, &key, &trace.log, BPF_ANY))
		fail("cannot clear the trace");
	for (uint32_t runs = 0; runs < repeats && !trace.error; runs += per_call) {
		options.data_size_out = sizeof(result);
		trace.error = test_run(tracer.load, entry, &options);
	}
	trace.retval = options.retval;
	trace.rewritten = !trace.error && is_rewritten(entry->type, &options);
	if (bpf_map_lookup_elem(tracer.log_fd, &key, &trace.log))
		fail("cannot read the trace");
	trace.logged = trace.log.count < LOG_ENTRIES ? trace.log.count : LOG_ENTRIES;
	return trace;
}

/* trace PROGRAM PACKETS_FILE REPEATS [INDEX]. Runs each packet of the file, or that one alone. */
COMMAND(trace, 3)
{
	struct packets packets;

	if (!tracer.load)
		return;
	packets = open_packets(words[1]);
	for (size_t i = 0; next_packet(&packets); i++) {
		struct program *entry = find_program(tracer.load, words[0]);
		struct trace trace;

		if (words[3] && number(words[3]) != i)
			continue;
		trace = trace_packet(entry, &packets, number(words[2]));
		reply_begin("trace");
		if (trace.error)
			reply_number("frame_limit", exceeded_frame_limit(entry, packets.size));
		reply_number(trace.error ? "errno" : "retval",
			     trace.error ? (uint32_t)trace.error : trace.retval);
		reply_number("rewritten", trace.rewritten);
		reply_number("count", trace.log.count);
		reply_hex("relays", trace.log.relays, trace.logged * sizeof(*trace.log.relays));
		reply_end();
	}
}

/* Loads the programs of the slots that a run newly got to. Returns false if there were none. */
static bool extend(const struct trace *trace)
{
	bool further = false;

	for (uint32_t i = 0; i < trace->logged; i++) {
		struct relay *relay = &tracer.relays[trace->log.relays[i]];

		if (relay->reached)
			continue;
		relay->reached = further = true;
		if (verify_program(tracer.load, relay->program))
			fill_slot(tracer.load, relay->map, relay->index, relay->program);
		else
			reply_refusal("not_loaded", tracer.load, relay->program->name,
				      &relay->program->refusal);
	}
	return further;
}

/*
 * explore PROGRAM PACKETS_FILE [RUNS]. With a relay in each slot, loads the programs that the
 * packets get to, and puts them in the place of their relays. Then names each program that is
 * "loaded". With RUNS, it goes round the packets that many runs far.
 */
COMMAND(explore, 2)
{
	struct packets packets;

	if (!tracer.load)
		return;
	packets = open_packets(words[1]);
	for (uint64_t run = 0;
	     words[2] ? run < number(words[2]) && cycle_packet(&packets) : next_packet(&packets);
	     run++) {
		struct trace trace;

		do
			trace = trace_packet(find_program(tracer.load, words[0]), &packets, 1);
		while (extend(&trace));
	}
	for (size_t i = 0; i < tracer.load->program_count; i++) {
		if (tracer.load->programs[i].fd < 0)
			continue;
		reply_begin("loaded");
		reply_text("program", tracer.load->programs[i].name);
		reply_end();
	}
}

/* relayed. Names the relays that runs have passed, unless `trace` or `explore` made them. */
COMMAND(relayed, 0)
{
	struct log log;
	uint32_t key = 0;

	if (bpf_map_lookup_elem(tracer.log_fd, &key, &log))
		fail("cannot read the trace");
	reply_begin("relayed");
	reply_hex("relays", log.relays,
		  (log.count < LOG_ENTRIES ? log.count : LOG_ENTRIES) * sizeof(*log.relays));
	reply_end();
}
