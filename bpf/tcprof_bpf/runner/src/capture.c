// SPDX-License-Identifier: MIT
/*
 * Capturing the packets that enter someone else's program, with programs/capture.bpf.c. The probe
 * is never pinned, so the kernel removes it when the runner ends, even by SIGKILL.
 */
#include "commands.h"
#include "cpu.h"
#include "loads.h"
#include "objects.h"
#include "reply.h"

#define MOST_BYTES (256 << 20)
#define RING_BYTES_IN_ALL (32 << 20)
#define POLL_MS 20

static struct {
	struct bpf_program *probe;
	struct perf_buffer *rings;
	FILE *file;
	uint64_t count, most, bytes, lost;
} capture;

static bool is_full(void)
{
	return capture.count >= capture.most || capture.bytes >= MOST_BYTES;
}

static void keep_packet(void *unused __attribute__((unused)), int cpu __attribute__((unused)),
			void *data, uint32_t size)
{
	if (is_full())
		return;
	fwrite(&size, sizeof(size), 1, capture.file);
	fwrite(data, size, 1, capture.file);
	capture.count++;
	capture.bytes += size;
}

static void count_lost(void *unused __attribute__((unused)), int cpu __attribute__((unused)),
		       __u64 count)
{
	capture.lost += is_full() ? 0 : count;
}

static void refuse_probe(int error)
{
	reply_begin("no_probe");
	reply_number("errno", error);
	reply_text("log", *kernel_log ? kernel_log_tail() : libbpf_log);
	reply_end();
	exit(0);
}

/* load_probe FILE PROBE ID FUNCTION IFINDEX. Attaches nothing. Ends the script if it is refused. */
COMMAND(load_probe, 5)
{
	struct bpf_object *object = open_object(words[0], NULL, 0);
	int target = bpf_prog_get_fd_by_id(number(words[2])), error;
	uint32_t device = number(words[4]);
	struct bpf_program *program;
	size_t pages = 64;

	if (!object || target < 0)
		fail("cannot open the probe, or program %s", words[2]);
	capture.probe = bpf_object__find_program_by_name(object, words[1]);
	bpf_object__for_each_program(program, object)
		bpf_program__set_autoload(program, program == capture.probe);
	error = bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata"), &device,
					   sizeof(device));
	error = error ?: bpf_program__set_attach_target(capture.probe, target, words[3]);
	error = error ?: bpf_object__load(object);
	if (error)
		refuse_probe(-error);
	while (pages < 1024 &&
	       2 * pages * getpagesize() * libbpf_num_possible_cpus() <= RING_BYTES_IN_ALL)
		pages *= 2;
	capture.rings = perf_buffer__new(find_map_fd(object, "packets"), pages, keep_packet,
					 count_lost, NULL, NULL);
	if (!capture.rings)
		refuse_probe(errno);
}

/* capture FILE MILLISECONDS MOST_PACKETS. Writes the probe's records as a file of packets. */
COMMAND(capture, 3)
{
	struct bpf_link *link;
	uint64_t start;

	capture.file = fopen(words[0], "w");
	capture.most = number(words[2]);
	if (!capture.file)
		fail("cannot write the capture");
	link = bpf_program__attach_trace(capture.probe);
	if (!link)
		refuse_probe(errno);
	start = now_ns(CLOCK_MONOTONIC);
	while (!is_full() && now_ns(CLOCK_MONOTONIC) - start < number(words[1]) * 1000000)
		perf_buffer__poll(capture.rings, POLL_MS);
	reply_begin("captured");
	reply_number("milliseconds", (now_ns(CLOCK_MONOTONIC) - start) / 1000000);
	bpf_link__destroy(link);
	perf_buffer__consume(capture.rings);
	reply_number("lost", capture.lost);
	reply_number("full", is_full());
	reply_end();
	if (ferror(capture.file) || fclose(capture.file))
		fail("cannot write the capture");
}
