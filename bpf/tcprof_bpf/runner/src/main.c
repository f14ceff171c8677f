// SPDX-License-Identifier: MIT
/* The command loop. */
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include "runner.h"

#define MAX_WORDS 64

static struct command *commands;
static const char *running = "";

void add_command(struct command *command)
{
	command->next = commands;
	commands = command;
}

void fail(const char *format, ...)
{
	int error = errno;
	char message[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	reply_begin("error");
	reply_text("message", message);
	reply_number("errno", error);
	reply_text("request", running);
	reply_end();
	exit(1);
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size ? size : 1);

	if (!memory)
		fail("cannot allocate %zu bytes", size);
	return memory;
}

uint64_t number(const char *word)
{
	char *end;
	uint64_t value;

	errno = 0;
	value = strtoull(word, &end, 0);
	if (errno || end == word || *end)
		fail("%s is not a number", word);
	return value;
}

void *read_file(const char *path, size_t *size)
{
	FILE *file = fopen(path, "r");
	struct stat status;
	void *data;

	if (!file || fstat(fileno(file), &status))
		fail("cannot open %s", path);
	*size = status.st_size;
	data = allocate(*size);
	if (fread(data, 1, *size, file) != *size)
		fail("cannot read %s", path);
	fclose(file);
	return data;
}

/* mark TEXT. Echoes TEXT, so that a script can label the replies that follow. */
COMMAND(mark, 1)
{
	reply_begin("mark");
	reply_text("text", words[0]);
	reply_end();
}

/* name NAME. A kernel that crashes prints it, which tells how far the script had got. */
COMMAND(name, 1)
{
	prctl(PR_SET_NAME, words[0]);
}

static void execute(char *line)
{
	char *words[MAX_WORDS + 1];
	int count = 0;

	line[strcspn(line, "\n")] = 0;
	if (!*line)
		return;
	while (line && count < MAX_WORDS)
		words[count++] = strsep(&line, "\t");
	words[count] = NULL;
	errno = 0;
	for (struct command *command = commands; command; command = command->next) {
		if (strcmp(command->name, words[0]))
			continue;
		if (line || count <= command->min_words)
			fail("wrong number of arguments for %s", words[0]);
		running = command->name;
		command->run(words + 1);
		return;
	}
	fail("unknown command %s", words[0]);
}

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
