/* SPDX-License-Identifier: MIT */
/*
 * The runner loads, runs and reads BPF programs where there is no Python.
 * It reads one command a line, with tabs between the words, from the file named by its argument or
 * from stdin. It prints one JSON object a line, each with a "reply" key that says what it is.
 * ../requests.py and ../replies.py have a type for each command and each reply.
 */
#ifndef TCPROF_RUNNER_H
#define TCPROF_RUNNER_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>

/* main.c */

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

/* Prints an "error" reply with errno, and exits. */
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
/* Zeroed memory, or failure. */
void *allocate(size_t size);
uint64_t number(const char *word);
/* A whole file, for the caller to free. */
void *read_file(const char *path, size_t *size);

/* reply.c: reply_begin("kind"), then fields, then reply_end(). */

void reply_begin(const char *kind);
void reply_text(const char *key, const char *text);
void reply_number(const char *key, uint64_t value);
void reply_hex(const char *key, const void *bytes, size_t size);
void reply_end(void);

/* objects.c */

/* The object that the load command gave this handle, or NULL if the kernel rejected it. */
struct bpf_object *find_object(const char *handle);
int find_program_fd(struct bpf_object *object, const char *name);
int find_map_fd(struct bpf_object *object, const char *name);

/* loaded.c */

/* A descriptor of someone else's map, or -1 with errno. */
int open_map_read_only(uint32_t id);

/* dump.c */

/* Prints a "program" reply, and a "function" reply for each of its functions. */
void dump_program(int fd, const char *name);

/* symbols.c */

/* Remembers where this code may branch to, for the symbols command. */
void note_branches(const uint8_t *code, size_t size, uint64_t address);

#endif
