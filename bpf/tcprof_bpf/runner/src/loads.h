/* SPDX-License-Identifier: MIT */
/* A load: the programs and maps of one or more objects, under one handle. */
#pragma once

#include <sys/types.h>
#include "support.h"

#define NAME_SIZE 512
#define CONTEXT_SIZE 1024
/* The most that kernels before Linux 5.2 take. */
#define LOG_SIZE ((16 << 20) - 1)
#define LOG_TAIL 4096

struct refusal {
	/* An errno, or 0 if nothing was refused. */
	int error;
	/* The end of the verifier's log, and what libbpf or the runner had to say. Either may be
	 * NULL. */
	char *verifier, *libbpf;
	/* Whether the program calls a kfunc that libbpf did not find. */
	bool lacks_kfunc;
};

struct program {
	char name[NAME_SIZE];
	enum bpf_prog_type type;
	enum bpf_attach_type attach_type;
	uint32_t flags;
	/* -1 unless it is loaded. */
	int fd;
	struct refusal refusal;
	/* What libbpf would have given the kernel. */
	struct program_request *request;
};

struct map {
	char name[NAME_SIZE];
	enum bpf_map_type type;
	uint32_t key_size, value_size, max_entries;
	/* In a prog array, no slot from this one on was ever filled. */
	uint32_t slots_used;
	/* -1 unless it is created. */
	int fd;
	int error;
	struct map_request *request;
};

struct load {
	char *handle;
	bool rejected;
	/* Only the load command sets this. */
	struct bpf_object *object;
	struct program *programs;
	struct map *maps;
	size_t program_count, map_count;
	uint8_t context[CONTEXT_SIZE];
	size_t context_size;
	/* The kfuncs that the objects need and the kernel lacks, each after ", ". */
	char missing_kfuncs[NAME_SIZE];
	struct load *next;
};

struct load *new_load(const char *handle);
/* Returns NULL if the kernel rejected the load. */
struct load *find_load(const char *handle);
/* Adding a program or a map invalidates pointers to the others. */
struct program *add_program(struct load *load, const char *name);
struct map *add_map(struct load *load, const char *name);
struct program *find_program(struct load *load, const char *name);
struct map *find_map(struct load *load, const char *name);
/* Opens an object with its pins forgotten, and starts `libbpf_log` again. */
struct bpf_object *open_object(const char *path, const void *data, size_t size);
extern char libbpf_log[], kernel_log[];
char *kernel_log_tail(void);
void reply_refusal(const char *kind, const struct load *load, const char *program,
		   const struct refusal *refusal);