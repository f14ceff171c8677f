// SPDX-License-Identifier: MIT
/* A batch under `bpftool prog profile`. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include "commands.h"
#include "reply.h"
#include "timing.h"

#define MAX_METRICS 4
/* bpftool attaches one fentry and one fexit program. */
#define PROFILER_LINKS 2
#define ATTACH_TIMEOUT_NS 120000000000ull

static pid_t start_profiler(int program_fd, char **metrics, int output)
{
	char id[16], *argv[7 + MAX_METRICS] = {"bpftool", "-j", "prog", "profile", "id", id};
	pid_t child;

	snprintf(id, sizeof(id), "%u", program_info(program_fd).id);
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
		return false;
	while (fgets(line, sizeof(line), status))
		sscanf(line, "SigCgt: %llx", &caught);
	fclose(status);
	return caught & 1 << (SIGINT - 1);
}

/* A link's descriptor appears once its program is attached, as in "anon_inode:bpf_link". */
static int count_links(pid_t process)
{
	struct dirent *entry;
	char path[64];
	int count = 0;
	DIR *folder;

	snprintf(path, sizeof(path), "/proc/%d/fd", process);
	folder = opendir(path);
	while (folder && (entry = readdir(folder))) {
		char target[64] = "";

		if (readlinkat(dirfd(folder), entry->d_name, target, sizeof(target) - 1) > 0)
			count += strstr(target, "anon_inode:bpf") && strstr(target, "link");
	}
	if (folder)
		closedir(folder);
	return count;
}

/*
 * The process, of this one and its descendants, that has attached the profiler. 0 if none has yet.
 * A wrapper script catches SIGINT from its start, but bpftool only just after it has attached, and
 * until then the signal would end it without a result.
 */
static pid_t find_profiler(pid_t process)
{
	pid_t child, profiler = 0;
	FILE *children;
	char path[64];

	if (count_links(process) >= PROFILER_LINKS && catches_interrupt(process))
		return process;
	snprintf(path, sizeof(path), "/proc/%d/task/%d/children", process, process);
	children = fopen(path, "re");
	while (children && !profiler && fscanf(children, "%d", &child) == 1)
		profiler = find_profiler(child);
	if (children)
		fclose(children);
	return profiler;
}

/* bpftool prints nothing when it is ready. Returns its process, or 0 if it ends. */
static pid_t await_attachment(pid_t child)
{
	uint64_t deadline = now_ns(CLOCK_MONOTONIC) + ATTACH_TIMEOUT_NS;

	while (!waitpid(child, NULL, WNOHANG)) {
		pid_t profiler = find_profiler(child);

		if (profiler)
			return profiler;
		errno = ETIMEDOUT;
		if (now_ns(CLOCK_MONOTONIC) > deadline)
			fail("bpftool did not attach");
		usleep(5000);
	}
	return 0;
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
	pid_t child, profiler;

	if (!begin_timing(&subject, words))
		return;
	if (pipe2(ends, O_CLOEXEC) || !(reader = fdopen(ends[0], "r")))
		fail("cannot make a pipe");
	child = start_profiler(subject.program->fd, words + 4, ends[1]);
	close(ends[1]);
	profiler = await_attachment(child);
	if (profiler) {
		struct batch batch = run_batch(&subject, subject.repeats);

		kill(profiler, SIGINT);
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
