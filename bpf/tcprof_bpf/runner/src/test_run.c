// SPDX-License-Identifier: MIT
/* Running a loaded program on a packet, with BPF_PROG_TEST_RUN. */
#include <linux/if_ether.h>
#include <stddef.h>
#include "bytecode.h"
#include "commands.h"
#include "exact.h"
#include "loads.h"
#include "reply.h"
#include "test_run.h"

/* These are newer than some of the headers that the runner is built with, or are not in them. */
enum { PROG_TYPE_NETFILTER = 32, HOOK_PRE_ROUTING = 0, FAMILY_IPV4 = 2, FAMILY_IPV6 = 10 };

/*
 * By default a netfilter program runs at LOCAL_OUT, where the kernel takes the Ethernet header for
 * the start of an IP packet. The context is the start of a struct nf_hook_state.
 */
static void choose_netfilter_hook(struct bpf_test_run_opts *options)
{
	static uint8_t state[2] = {HOOK_PRE_ROUTING};
	const uint8_t *frame = options->data_in;
	bool is_ipv6 =
		options->data_size_in >= ETH_HLEN && (frame[12] << 8 | frame[13]) == ETH_P_IPV6;

	state[1] = is_ipv6 ? FAMILY_IPV6 : FAMILY_IPV4;
	options->ctx_in = state;
	options->ctx_size_in = sizeof(state);
}

int test_run(struct load *load, const struct program *program, struct bpf_test_run_opts *options)
{
	options->ctx_in = load->context_size ? load->context : NULL;
	options->ctx_size_in = load->context_size;
	/* The kernel takes an XDP context only if it spans the packet. */
	if (program->type == BPF_PROG_TYPE_XDP)
		memcpy(load->context + offsetof(struct xdp_md, data_end), &options->data_size_in,
		       sizeof(options->data_size_in));
	if ((int)program->type == PROG_TYPE_NETFILTER)
		choose_netfilter_hook(options);
	fit_test_run(program, options);
	read_events(load);
	return -bpf_prog_test_run_opts(program->fd, options);
}

static bool takes_frame(int fd, const uint8_t *frame, uint32_t size)
{
	LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = frame, .data_size_in = size);

	return !bpf_prog_test_run_opts(fd, &options);
}

/* An empty program of the same type is asked, so that no map of the user's changes. */
uint32_t exceeded_frame_limit(const struct program *like, uint32_t size)
{
	int fd = load_empty(like);
	uint32_t taken = 0, refused = size;
	uint8_t *frame;

	if (fd < 0)
		return 0;
	frame = allocate(size);
	if (size > ETH_ZLEN && takes_frame(fd, frame, ETH_ZLEN) && !takes_frame(fd, frame, size))
		taken = ETH_ZLEN;
	while (taken && refused - taken > 1) {
		uint32_t middle = taken + (refused - taken) / 2;

		if (takes_frame(fd, frame, middle))
			taken = middle;
		else
			refused = middle;
	}
	free(frame);
	close(fd);
	return taken;
}

/* once HANDLE PROGRAM PACKET_FILE */
COMMAND(once, 3)
{
	LIBBPF_OPTS(bpf_test_run_opts, options, .repeat = 1);
	struct load *load = find_load(words[0]);
	size_t size;
	void *packet;
	int error;

	if (!load)
		return;
	options.data_in = packet = read_file(words[2], &size);
	options.data_size_in = size;
	error = test_run(load, find_program(load, words[1]), &options);
	free(packet);
	reply_begin("once");
	reply_text("handle", words[0]);
	reply_number(error ? "errno" : "retval", error ? (uint32_t)error : options.retval);
	reply_end();
}
