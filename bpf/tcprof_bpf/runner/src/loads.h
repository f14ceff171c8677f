/* SPDX-License-Identifier: MIT */
/* A load: the programs and maps of one or more objects, under one handle. */
#ifndef TCPROF_LOADS_H
#define TCPROF_LOADS_H

#include <sys/types.h>
#include "runner.h"

#define NAME_SIZE 512
#define CONTEXT_SIZE 1024
/* The most that kernels before Linux 5.2 take. */
#define LOG_SIZE ((16 << 20) - 1)
#define LOG_TAIL 4096

#define INSN(code, dst, src, off, imm)                                                             \
	{                                                                                          \
		code, BPF_REG_##dst, src, off, imm                                                 \
	}
#define LOAD_MAP(dst, fd)                                                                          \
	INSN(BPF_LD | BPF_DW | BPF_IMM, dst, BPF_PSEUDO_MAP_FD, 0, fd), INSN(0, 0, 0, 0, 0)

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
	/* Only from the load command. */
	struct bpf_object *object;
	struct program *programs;
	struct map *maps;
	size_t program_count, map_count;
	uint8_t context[CONTEXT_SIZE];
	size_t context_size;
	/* Those that its objects need and the kernel lacks, each after ", ". */
	char missing_kfuncs[NAME_SIZE];
	struct load *next;
};

/* objects.c */

struct load *new_load(const char *handle);
/* NULL if the kernel rejected it. */
struct load *find_load(const char *handle);
/* Adding one moves the others. */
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
void empty_slots(struct load *load);
/* Returns an errno. */
int put_in_slot(struct map *map, uint32_t index, int fd);
/* Does nothing if the program or the map did not load. */
void fill_slot(struct load *load, struct map *map, uint32_t index, const struct program *program);
/* A test run with the load's context. Returns an errno. */
int test_run(struct load *load, const struct program *program, struct bpf_test_run_opts *options);

/* deferred.c */

/* Makes libbpf relocate an object, and keeps what it asks of the kernel for later. Returns an
 * errno. */
int defer_object(struct load *load, struct bpf_object *object);
/* Each returns whether it is now in the kernel, and tries only once. */
bool create_map(struct load *load, struct map *map);
bool verify_program(struct load *load, struct program *program);

/* exact.c: each does nothing before the exact command. */

/* The flag that takes the random seed out of a map of this type. */
uint32_t seed_flag(enum bpf_map_type type);
/* Replaces the line records of a load. Returns them, for the caller to free. */
void *number_lines(const struct bpf_insn *code, size_t length, struct bpf_prog_load_opts *options);
/* Gives a program whose type takes no packet what it does take. */
void fit_test_run(const struct program *program, struct bpf_test_run_opts *options);
/* Leaves room in each ring buffer and perf event array, as a reader that keeps up does. */
void read_events(const struct load *load);

/* opening.c */

/* What the load calls a program or a map of the object that is being opened. */
const char *alias_of(const char *name);

#endif
