// SPDX-License-Identifier: MIT
/*
 * The runner loads, runs and reads BPF programs where there is no Python.
 * It reads one command a line, with tabs between the words, from the file named by its argument or
 * from stdin. It prints one JSON object a line, each with a "reply" key that says what it is.
 * ../requests.py and ../replies.py have a type for each command and each reply.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include "commands.h"
#include "support.h"

static void raise_limits(void)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};

	/* Before Linux 5.11, BPF memory counts against this limit. */
	setrlimit(RLIMIT_MEMLOCK, &limit);
	/* Each loaded program is a descriptor. */
	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

int main(int argc, char **argv)
{
	FILE *script = argc > 1 ? fopen(argv[1], "r") : stdin;
	char *line = NULL;
	size_t capacity = 0;

	if (!script)
		fail("cannot open %s", argv[1]);
	/* Whatever is loaded goes with the runner, and the runner goes with its parent. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	raise_limits();
	while (getline(&line, &capacity, script) > 0)
		execute(line);
	free(line);
	return 0;
}
