/* SPDX-License-Identifier: MIT */
#pragma once

struct command {
	const char *name;
	int min_words;
	void (*run)(char **words);
	struct command *next;
};

void add_command(struct command *command);

/*
 * Defines a command. `words` holds its arguments, at least `min_words` of them, and then NULL.
 * Its symbol is global, so that two commands of one name do not link.
 */
#define COMMAND(name, min_words)                                                                   \
	static void run_##name(char **words);                                                      \
	struct command command_##name = {#name, min_words, run_##name, NULL};                      \
	__attribute__((constructor)) static void add_##name(void)                                  \
	{                                                                                          \
		add_command(&command_##name);                                                      \
	}                                                                                          \
	static void run_##name(char **words __attribute__((unused)))

/* Carries out one line of a script. */
void execute(char *line);
