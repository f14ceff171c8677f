// SPDX-License-Identifier: MIT
/* The rig's namespaces, and the processes that run in them. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include "commands.h"
#include "reply.h"
#include "rig.h"
#include "rig_cgroup.h"
#include "rig_denylist.h"
#include "support.h"

#define MAX_CHILDREN 4
#define OUTPUT_TAIL 1024
#define CONFIGURE_LIMIT_NS (120000 * NS_PER_MS)
/* Children reach the server's namespace as /proc/self/fd/9. */
#define SERVER_NAMESPACE_FD 9

static int namespaces[2] = {-1, -1}, cpus[2];
static volatile pid_t owner, children[MAX_CHILDREN];

void rig_sleep(uint64_t ns)
{
	struct timespec time = {ns / (1000 * NS_PER_MS), ns % (1000 * NS_PER_MS)};

	while (nanosleep(&time, &time) && errno == EINTR)
		;
}

/* Each look takes CPU time, much of it under emulation, so they get rarer as the wait goes on. */
bool keep_waiting(uint64_t start, uint64_t limit_ns)
{
	uint64_t waited = now_ns(CLOCK_MONOTONIC) - start;

	if (waited >= limit_ns)
		return false;
	rig_sleep(MIN(NS_PER_MS + waited / 8, 10 * NS_PER_MS));
	return true;
}

void enter_side(enum side side)
{
	errno = 0;
	if (namespaces[side] < 0 || setns(namespaces[side], CLONE_NEWNET))
		fail("cannot enter the rig");
}

static void pin_to(enum side side)
{
	if (pin_to_cpu(cpus[side]) < 0)
		fail("cannot run on CPU %d", cpus[side]);
}

static void replace_child(pid_t old, pid_t new)
{
	for (int i = 0; i < MAX_CHILDREN; i++) {
		if (children[i] == old) {
			children[i] = new;
			return;
		}
	}
}

bool fork_child(struct child *child, enum side side)
{
	enter_side(side);
	fflush(stdout);
	child->log = memfd_create("log", MFD_CLOEXEC);
	child->pid = child->log < 0 ? -1 : fork();
	if (child->pid < 0)
		fail("cannot start a process");
	if (child->pid) {
		replace_child(0, child->pid);
		return false;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != owner)
		_exit(1);
	/* On exit, libc would wind a script file back to the line that the runner is at. */
	dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
	if (side == CLIENT)
		join_cgroup();
	pin_to(side);
	return true;
}

void start_child(struct child *child, enum side side, int input, char **argv)
{
	if (!fork_child(child, side))
		return;
	if (input >= 0)
		dup2(input, STDIN_FILENO);
	dup2(child->log, STDOUT_FILENO);
	dup2(child->log, STDERR_FILENO);
	dup2(namespaces[SERVER], SERVER_NAMESPACE_FD);
	fcntl(SERVER_NAMESPACE_FD, F_SETFD, 0);
	execvp(argv[0], argv);
	perror(argv[0]);
	_exit(127);
}

bool child_ended(struct child *child, uint64_t limit_ns)
{
	uint64_t start = now_ns(CLOCK_MONOTONIC);

	while (child->pid && waitpid(child->pid, &child->status, WNOHANG) <= 0)
		if (!keep_waiting(start, limit_ns))
			return false;
	replace_child(child->pid, 0);
	child->pid = 0;
	return true;
}

void stop_child(struct child *child)
{
	if (child->pid) {
		kill(child->pid, SIGKILL);
		waitpid(child->pid, &child->status, 0);
		replace_child(child->pid, 0);
	}
	close(child->log);
}

const char *child_output(const struct child *child)
{
	static char text[OUTPUT_TAIL + 1];
	off_t size = lseek(child->log, 0, SEEK_END);
	ssize_t length =
		pread(child->log, text, OUTPUT_TAIL, size > OUTPUT_TAIL ? size - OUTPUT_TAIL : 0);

	text[length > 0 ? length : 0] = 0;
	return text;
}

/* The kernel would see to all but the cgroup, which can go only after its processes. */
static void tear_down(void)
{
	if (getpid() != owner)
		return;
	for (int i = 0; i < MAX_CHILDREN; i++)
		if (children[i] && !kill(children[i], SIGKILL))
			waitpid(children[i], NULL, 0);
	remove_cgroup();
	empty_trie();
}

static void on_signal(int signal)
{
	tear_down();
	_exit(128 + signal);
}

static void tear_down_at_end(void)
{
	static const int signals[] = {SIGTERM, SIGINT, SIGHUP, SIGPIPE};
	struct sigaction action = {.sa_handler = on_signal};

	owner = getpid();
	atexit(tear_down);
	sigfillset(&action.sa_mask);
	for (size_t i = 0; i < sizeof(signals) / sizeof(*signals); i++)
		sigaction(signals[i], &action, NULL);
	/* Unlike SIGKILL, this lets the runner tidy up after a parent that was killed. */
	prctl(PR_SET_PDEATHSIG, SIGTERM);
}

/* The server gets a CPU on another core than the client's, if there is one. */
static void choose_cpus(int wanted)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		fail("cannot list the CPUs");
	cpus[CLIENT] = pin_to_cpu(wanted);
	if (cpus[CLIENT] < 0) {
		reply_begin("pinned");
		reply_number("asked", wanted);
		reply_number("errno", errno);
		reply_end();
		exit(0);
	}
	cpus[SERVER] = cpu_apart_from(cpus[CLIENT], &allowed, false);
}

/* rig HOLDER [CLIENT_CPU]. The runner never returns to the namespace that it came from. */
COMMAND(rig, 1)
{
	for (enum side side = CLIENT; side <= SERVER; side++)
		namespaces[side] = held_namespace(number(words[0]), side);
	enter_side(SERVER);
	tear_down_at_end();
	sweep_cgroups();
	choose_cpus(words[1] ? (int)number(words[1]) : -1);
	/* The runner only looks on, so it keeps off the client's CPU. */
	pin_to(SERVER);
	reply_begin("pinned");
	reply_number("cpu", cpus[CLIENT]);
	reply_number("server_cpu", cpus[SERVER]);
	reply_end();
}

/* configure client|server LINE... Gives the lines to `ip -batch` on that side. */
COMMAND(configure, 2)
{
	enum side side = strcmp(words[0], "server") ? CLIENT : SERVER;
	int input = memfd_create("batch", MFD_CLOEXEC);
	struct child ip;

	for (char **line = words + 1; *line; line++)
		if (dprintf(input, "%s\n", *line) < 0)
			fail("cannot write the commands for ip");
	lseek(input, 0, SEEK_SET);
	start_child(&ip, side, input, (char *[]){"ip", "-batch", "-", NULL});
	if (!child_ended(&ip, CONFIGURE_LIMIT_NS) || ip.status) {
		const char *output = child_output(&ip);

		errno = 0;
		fail("cannot set up the veth pair: %.*s", (int)strcspn(output, "\n"), output);
	}
	stop_child(&ip);
	close(input);
}

/* inside LIMIT_MS PROGRAM ARGUMENT... Runs it on the client's side. If it fails, the script ends.
 */
COMMAND(inside, 2)
{
	struct child child;

	start_child(&child, CLIENT, -1, words + 1);
	if (!child_ended(&child, number(words[0]) * NS_PER_MS) || child.status) {
		reply_begin("gave_up");
		reply_number("timed_out", child.pid != 0);
		reply_text("output", child_output(&child));
		reply_end();
		exit(0);
	}
	stop_child(&child);
}
