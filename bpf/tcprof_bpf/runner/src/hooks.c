// SPDX-License-Identifier: MIT
/*
 * Attaching a program to a hook of the whole kernel, and firing that with the user's command. This
 * is only for guests. See trace/events.py.
 */
#include <fcntl.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include "commands.h"
#include "exact.h"
#include "loads.h"
#include "packets.h"
#include "reply.h"

/* Each kind of hook returns a descriptor that detaches when it is closed, or else -1 with errno. */
struct hook_kind {
	const char *name;
	int (*attach)(const struct program *program, const char *target, uint64_t offset);
};

static bool read_number(const char *path, uint32_t *value)
{
	FILE *file = fopen(path, "r");
	bool has_number = file && fscanf(file, "%u", value) == 1;

	if (file)
		fclose(file);
	return has_number;
}

static int on_perf_event(const struct program *program, struct perf_event_attr *attr)
{
	int fd;

	attr->size = sizeof(*attr);
	fd = syscall(SYS_perf_event_open, attr, -1, 0, -1, PERF_FLAG_FD_CLOEXEC);
	return fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_BPF, program->fd) ? -1 : fd;
}

static int on_probe(const struct program *program, const char *function, uint64_t offset,
		    bool at_return)
{
	struct perf_event_attr attr = {
		.config = at_return, .kprobe_func = (uintptr_t)function, .probe_offset = offset};

	if (read_number("/sys/bus/event_source/devices/kprobe/type", &attr.type))
		return on_perf_event(program, &attr);
	errno = EOPNOTSUPP;
	return -1;
}

static int on_kprobe(const struct program *program, const char *function, uint64_t offset)
{
	return on_probe(program, function, offset, false);
}

static int on_kretprobe(const struct program *program, const char *function, uint64_t offset)
{
	return on_probe(program, function, offset, true);
}

#define UNUSED __attribute__((unused))

static int on_tracepoint(const struct program *program, const char *name, uint64_t offset UNUSED)
{
	struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT};
	char path[PATH_MAX];
	uint32_t id;

	snprintf(path, sizeof(path), "/sys/kernel/tracing/events/%s/id", name);
	if (!read_number(path, &id))
		return -1;
	attr.config = id;
	return on_perf_event(program, &attr);
}

static int on_raw_tracepoint(const struct program *program, const char *name,
			     uint64_t offset UNUSED)
{
	return bpf_raw_tracepoint_open(name, program->fd);
}

/* The program was verified for its hook, which the kernel therefore knows. */
static int on_btf(const struct program *program, const char *name UNUSED, uint64_t offset UNUSED)
{
	return bpf_raw_tracepoint_open(NULL, program->fd);
}

/* The target is a cgroup or a network namespace. */
static int on_file(const struct program *program, const char *path, uint64_t offset UNUSED)
{
	int target = open(path, O_RDONLY | O_CLOEXEC);

	return target < 0 ? -1 : bpf_link_create(program->fd, target, program->attach_type, NULL);
}

static int attach(const struct program *program, char **words)
{
	static const struct hook_kind kinds[] = {
		{"kprobe", on_kprobe},
		{"kretprobe", on_kretprobe},
		{"tracepoint", on_tracepoint},
		{"raw_tracepoint", on_raw_tracepoint},
		{"btf", on_btf},
		{"file", on_file},
	};

	for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++)
		if (!strcmp(words[0], kinds[i].name))
			return kinds[i].attach(program, words[1], number(words[2]));
	fail("there is no hook of the kind %s", words[0]);
}

/* Reads a list of arguments, in the format of a file of packets. */
static char **read_words(const char *path)
{
	struct packets file = open_packets(path);
	char **words = NULL;
	size_t count = 0;

	for (bool more = true; more; count++) {
		more = next_packet(&file);
		words = grow(words, count, sizeof(*words));
		words[count] = more ? strndup((const char *)file.data, file.size) : NULL;
	}
	return words;
}

/* Every system call from the second signal on may be an event, so only the exec comes after it. */
static void become_command(const struct program *program, char **words, const char *output_path)
{
	int output = open(output_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int input = open("/dev/null", O_RDONLY | O_CLOEXEC);

	if (output >= 0 && input >= 0 && dup2(input, 0) == 0 && dup2(output, 1) == 1 &&
	    dup2(output, 2) == 2 && !chdir("/tmp")) {
		announce(program->fd);
		execv(words[0], words + 1);
	}
	perror(words[1]);
	_exit(127);
}

/*
 * trigger HANDLE PROGRAM KIND TARGET OFFSET COMMAND_FILE OUTPUT_FILE. Attaches the program, runs
 * the command, and detaches. The file has the path of the command's program, and then its words.
 * This process announces the program first, so that tcprof can leave its events out. The child
 * announces it again just before it runs the command.
 */
COMMAND(trigger, 7)
{
	struct load *load = find_load(words[0]);
	struct program *program = load ? find_program(load, words[1]) : NULL;
	char **command = read_words(words[5]);
	int hook, error, status = 0;
	pid_t child;

	if (!program || program->fd < 0)
		return;
	read_events(load);
	announce(program->fd);
	fflush(stdout);
	hook = attach(program, words + 2);
	error = hook < 0 ? errno : 0;
	if (!error) {
		child = fork();
		if (!child)
			become_command(program, command, words[6]);
		if (child < 0 || waitpid(child, &status, 0) < 0)
			fail("cannot run the command of --trigger");
		close(hook);
	}
	reply_begin("triggered");
	reply_number("errno", error);
	reply_number("status", WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
	reply_end();
}
