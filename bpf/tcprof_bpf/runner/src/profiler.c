// SPDX-License-Identifier: MIT
/* A batch under `bpftool prog profile`. */
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include "timing.h"

#define MAX_METRICS 4
#define ATTACH_TIMEOUT_MS 120000

static pid_t start_profiler(int program_fd, char **metrics, int output)
{
	char id[16], *argv[7 + MAX_METRICS] = {"bpftool", "-j", "prog", "profile", "id", id};
	struct bpf_prog_info info = {};
	uint32_t size = sizeof(info);
	pid_t child;

	if (bpf_obj_get_info_by_fd(program_fd, &info, &size))
		fail("cannot read a program's information");
	snprintf(id, sizeof(id), "%u", info.id);
	for (int i = 0; i < MAX_METRICS && metrics[i]; i++)
		argv[6 + i] = metrics[i];
	child = fork();
	if (child < 0)
		fail("cannot start bpftool");
	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(output, STDOUT_FILENO);
	execvp(argv[0], argv);
	perror(argv[0]);
	_exit(127);
}

/* SigCgt:<TAB>0000000000000002 */
static bool catches_interrupt(pid_t process)
{
	unsigned long long caught = 0;
	char line[256];
	FILE *status;

	snprintf(line, sizeof(line), "/proc/%d/status", process);
	status = fopen(line, "r");
	if (!status)
		fail("cannot see whether bpftool has attached");
	while (fgets(line, sizeof(line), status))
		sscanf(line, "SigCgt: %llx", &caught);
	fclose(status);
	return caught & 1 << (SIGINT - 1);
}

/* bpftool prints nothing when it is ready, but its last step is to catch SIGINT. False if it ends.
 */
static bool await_attachment(pid_t child)
{
	for (int waited = 0; waited < ATTACH_TIMEOUT_MS; waited++) {
		if (waitpid(child, NULL, WNOHANG))
			return false;
		if (catches_interrupt(child))
			return true;
		usleep(1000);
	}
	errno = ETIMEDOUT;
	fail("bpftool did not attach");
}

/*
 * profile HANDLE PROGRAM PACKET_FILE BATCH_NS METRIC... One "batch", if bpftool attaches, and a
 * "profile" with what it printed. Its counts are of the program alone, so interruptions do no harm.
 */
COMMAND(profile, 5)
{
	char output[8192] = "";
	struct subject subject;
	int ends[2];
	FILE *reader;
	pid_t child;

	if (!begin_timing(&subject, words))
		return;
	if (pipe2(ends, O_CLOEXEC) || !(reader = fdopen(ends[0], "r")))
		fail("cannot make a pipe");
	child = start_profiler(subject.program->fd, words + 4, ends[1]);
	close(ends[1]);
	if (await_attachment(child)) {
		struct batch batch = run_batch(&subject, subject.repeats);

		kill(child, SIGINT);
		waitpid(child, NULL, 0);
		reply_batch(&subject, &batch);
		reply_end();
	}
	output[fread(output, 1, sizeof(output) - 1, reader)] = 0;
	fclose(reader);
	reply_begin("profile");
	reply_text("output", output);
	reply_end();
	end_timing(&subject);
}
