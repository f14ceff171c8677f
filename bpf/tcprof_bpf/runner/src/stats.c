// SPDX-License-Identifier: MIT
/*
 * The kernel's own run_time_ns and run_cnt. They slow every BPF program on the machine down, so
 * they are on only while they are being read.
 */
#include <fcntl.h>
#include "commands.h"
#include "reply.h"
#include "timing.h"

#define SYSCTL "/proc/sys/kernel/bpf_stats_enabled"

struct stats {
	int fd;
	/* What to write back to the sysctl, or 0 if the descriptor is from BPF_ENABLE_STATS. */
	char before;
};

/* The descriptor (Linux 5.8) goes with the runner. The sysctl (5.1) would not: it is for guests. */
static struct stats enable_stats(const char *fallback)
{
	struct stats stats = {.fd = bpf_enable_stats(BPF_STATS_RUN_TIME)};

	if (stats.fd < 0 && errno == EINVAL && !strcmp(fallback, "sysctl")) {
		stats.fd = open(SYSCTL, O_RDWR);
		if (stats.fd >= 0 &&
		    (read(stats.fd, &stats.before, 1) != 1 || pwrite(stats.fd, "1", 1, 0) != 1))
			stats.fd = -1;
	}
	if (stats.fd < 0)
		fail("cannot switch BPF statistics on (that takes Linux 5.8, or 5.1 in a guest)");
	return stats;
}

static void disable_stats(struct stats stats)
{
	if (stats.before && pwrite(stats.fd, &stats.before, 1, 0) != 1)
		fail("cannot restore %s", SYSCTL);
	close(stats.fd);
}

static void reply_stats(const struct bpf_prog_info *before, const struct bpf_prog_info *after)
{
	reply_number("run_cnt", after->run_cnt - before->run_cnt);
	reply_number("run_time_ns", after->run_time_ns - before->run_time_ns);
	reply_end();
}

/* stats HANDLE PROGRAM PACKET_FILE BATCH_NS COUNT sysctl|none. As time, with statistics on. */
COMMAND(stats, 6)
{
	struct stats stats = enable_stats(words[5]);
	struct subject subject;

	if (begin_timing(&subject, words)) {
		for (uint64_t left = number(words[4]); left;) {
			struct bpf_prog_info before = program_info(subject.program->fd), after;
			uint32_t discarded = subject.discarded;
			struct batch batch = clean_batch(&subject);

			/* The statistics would hold the interrupted attempts too. */
			if (subject.discarded != discarded && subject.discarded < MAX_ATTEMPTS)
				continue;
			after = program_info(subject.program->fd);
			reply_batch(&subject, &batch);
			reply_stats(&before, &after);
			left--;
		}
		end_timing(&subject);
	}
	disable_stats(stats);
}

/* watch ID MILLISECONDS COUNT sysctl|none. A "window" for each of COUNT spans of that length. */
COMMAND(watch, 4)
{
	int fd = bpf_prog_get_fd_by_id(number(words[0]));
	uint64_t span = number(words[1]);
	struct timespec pause = {span / 1000, span % 1000 * 1000000};
	struct bpf_prog_info before, after;
	struct stats stats;

	if (fd < 0)
		fail("cannot open program %s", words[0]);
	stats = enable_stats(words[3]);
	before = program_info(fd);
	for (uint64_t left = number(words[2]); left; left--, before = after) {
		nanosleep(&pause, NULL);
		after = program_info(fd);
		reply_begin("window");
		reply_text("name", after.name);
		reply_stats(&before, &after);
	}
	disable_stats(stats);
	close(fd);
}
