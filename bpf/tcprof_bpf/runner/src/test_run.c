// SPDX-License-Identifier: MIT
/* Running a loaded program on a packet, with BPF_PROG_TEST_RUN. */
#include <stddef.h>
#include "commands.h"
#include "exact.h"
#include "loads.h"
#include "reply.h"
#include "test_run.h"

int test_run(struct load *load, const struct program *program, struct bpf_test_run_opts *options)
{
	options->ctx_in = load->context_size ? load->context : NULL;
	options->ctx_size_in = load->context_size;
	/* The kernel takes an XDP context only if it spans the packet. */
	if (program->type == BPF_PROG_TYPE_XDP)
		memcpy(load->context + offsetof(struct xdp_md, data_end), &options->data_size_in,
		       sizeof(options->data_size_in));
	fit_test_run(program, options);
	read_events(load);
	return -bpf_prog_test_run_opts(program->fd, options);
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
