// SPDX-License-Identifier: MIT
/* The table of commands, and carrying out a line of a script. */
#include "commands.h"
#include "reply.h"
#include "support.h"

#define MAX_WORDS 64

static struct command *commands;

void add_command(struct command *command)
{
	command->next = commands;
	commands = command;
}

/* mark TEXT. Echoes TEXT, so that a script can label the replies that follow. */
COMMAND(mark, 1)
{
	reply_begin("mark");
	reply_text("text", words[0]);
	reply_end();
}

void execute(char *line)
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
		running_command = command->name;
		command->run(words + 1);
		return;
	}
	fail("unknown command %s", words[0]);
}
