// SPDX-License-Identifier: MIT
/*
 * The process that holds the rig's namespaces from one runner to the next, so that a whole run
 * needs only one pair. It ends with the work folder, or with the process that starts the runners.
 */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <sys/stat.h>
#include "commands.h"
#include "reply.h"
#include "rig_holder.h"
#include "support.h"

/* The holder's descriptor of the client's namespace. The server's is the next. */
#define FIRST_FD 100
#define POLL_US 200000

static int open_process(pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d", pid);
	return open(path, O_PATH | O_CLOEXEC);
}

static void hold(int starter)
{
	int nothing = open("/dev/null", O_RDWR);
	char folder[PATH_MAX];

	setsid();
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(nothing, fd);
	/* A zombie has no exe. */
	while (!faccessat(starter, "exe", F_OK, 0) && getcwd(folder, sizeof(folder)))
		usleep(POLL_US);
	_exit(0);
}

/* hold. Makes the namespaces, and replies with the id of their holder. */
COMMAND(hold, 0)
{
	int starter = open_process(getppid());
	pid_t holder;

	if (starter < 0)
		fail("cannot watch the runner's parent");
	for (enum side side = CLIENT; side <= SERVER; side++) {
		if (unshare(CLONE_NEWNET))
			fail("cannot make a network namespace");
		if (dup2(open("/proc/self/ns/net", O_RDONLY), FIRST_FD + side) < 0)
			fail("cannot open a network namespace");
	}
	holder = fork();
	if (holder < 0)
		fail("cannot start a process");
	if (!holder)
		hold(starter);
	reply_begin("held");
	reply_number("holder", holder);
	reply_end();
}

int held_namespace(pid_t holder, enum side side)
{
	int process = open_process(holder), fd = -1;
	struct stat ours, its;
	char name[16];

	snprintf(name, sizeof(name), "fd/%d", FIRST_FD + side);
	/* A process that has the id of a holder that died would be in another folder. */
	if (!stat(".", &ours) && !fstatat(process, "cwd", &its, 0) && ours.st_dev == its.st_dev &&
	    ours.st_ino == its.st_ino)
		fd = openat(process, name, O_RDONLY | O_CLOEXEC);
	if (fd < 0) {
		errno = ESRCH;
		fail("the process that held the rig's namespaces was killed");
	}
	close(process);
	return fd;
}
