// SPDX-License-Identifier: MIT
/*
 * The names of what dumped code branches to, and the bodies of the thunks among them.
 * The runner has no decoder, so it takes any byte that could start a branch for one.
 * tcprof decodes the code, and keeps only the true targets.
 */
#include <elf.h>
#include "commands.h"
#include "reply.h"
#include "support.h"
#include "symbols.h"

/* The longest thunk, that of call depth tracking, has about 140 bytes. */
#define BODY_SIZE 160
/* A thunk may end in a jump to a return thunk, which may call a further sequence. */
#define THUNK_NESTING 3
/* Modules and JIT images lie at or above this, with or without KASLR. */
#define MODULES_START 0xffffffffa0000000
#define INT3 0xcc

struct target {
	uint64_t address;
	bool is_thunk;
};

struct function {
	uint64_t address;
	size_t size;
};

struct kcore {
	FILE *file;
	Elf64_Phdr *segments;
	size_t count;
};

static struct target *targets;
static struct function *functions;
static size_t count, function_count;

static void note_target(uint64_t address, bool is_thunk)
{
	targets = grow(targets, count, sizeof(*targets));
	targets[count++] = (struct target){address, is_thunk};
}

static void scan(const uint8_t *code, size_t size, uint64_t address, bool in_thunk)
{
	for (size_t i = 0; address && i + 5 <= size; i++) {
		bool is_jump = code[i] == 0xe9, is_call = code[i] == 0xe8;
		int32_t distance;
		uint64_t target;

		if (!is_jump && !is_call)
			continue;
		memcpy(&distance, code + i + 1, sizeof(distance));
		target = address + i + 5 + distance;
		if (target - address >= size)
			note_target(target, is_jump || in_thunk);
	}
}

void note_branches(const uint8_t *code, size_t size, uint64_t address)
{
	functions = grow(functions, function_count, sizeof(*functions));
	functions[function_count++] = (struct function){address, size};
	scan(code, size, address, false);
}

static bool was_dumped(uint64_t address)
{
	for (size_t i = 0; i < function_count; i++)
		if (address - functions[i].address < functions[i].size)
			return true;
	return false;
}

static void drop_dumped_targets(void)
{
	size_t kept = 0;

	for (size_t i = 0; i < count; i++)
		if (!was_dumped(targets[i].address))
			targets[kept++] = targets[i];
	count = kept;
}

static int by_address(const void *left, const void *right)
{
	uint64_t a = ((const struct target *)left)->address;
	uint64_t b = ((const struct target *)right)->address;

	return (a > b) - (a < b);
}

/* Opens /proc/kcore. If that cannot be read, the result has no segments. */
static struct kcore open_kcore(void)
{
	struct kcore kcore = {.file = fopen("/proc/kcore", "r")};
	Elf64_Ehdr header;

	if (!kcore.file || fread(&header, sizeof(header), 1, kcore.file) != 1 ||
	    fseek(kcore.file, header.e_phoff, SEEK_SET))
		return kcore;
	kcore.segments = allocate(header.e_phnum * sizeof(Elf64_Phdr));
	kcore.count = fread(kcore.segments, sizeof(Elf64_Phdr), header.e_phnum, kcore.file);
	return kcore;
}

static bool read_kernel(const struct kcore *kcore, uint64_t address, uint8_t *body)
{
	for (size_t i = 0; i < kcore->count; i++) {
		const Elf64_Phdr *segment = &kcore->segments[i];
		uint64_t offset = address - segment->p_vaddr;

		if (segment->p_type == PT_LOAD && offset < segment->p_filesz)
			return pread(fileno(kcore->file), body, BODY_SIZE,
				     segment->p_offset + offset) == BODY_SIZE;
	}
	return false;
}

static bool seen_before(size_t index)
{
	for (size_t i = 0; i < index; i++)
		if (targets[i].address == targets[index].address && targets[i].is_thunk)
			return true;
	return false;
}

static void dump_bodies(const struct kcore *kcore)
{
	uint8_t body[BODY_SIZE];
	size_t next = 0;

	for (int level = 0; level < THUNK_NESTING; level++) {
		for (size_t end = count; next < end; next++) {
			uint64_t address = targets[next].address;

			if (!targets[next].is_thunk || seen_before(next) ||
			    !read_kernel(kcore, address, body))
				continue;
			reply_begin("body");
			reply_number("address", address);
			reply_hex("code", body, sizeof(body));
			reply_end();
			scan(body, sizeof(body), address, true);
		}
	}
}

/* Whether a target may be code outside the kernel's own text. Unused memory reads as 0 or int3. */
static bool may_reach_modules(const struct kcore *kcore)
{
	uint8_t body[BODY_SIZE];

	for (size_t i = 0; i < count; i++) {
		if (targets[i].address < MODULES_START)
			continue;
		if (!kcore->count ||
		    (read_kernel(kcore, targets[i].address, body) && body[0] && body[0] != INT3))
			return true;
	}
	return false;
}

/* ffffffff81e02a40 T __x86_indirect_thunk_rcx */
static void dump_names(const struct kcore *kcore)
{
	FILE *kallsyms = count ? fopen("/proc/kallsyms", "r") : NULL;
	char line[1024], buffer[1 << 16], *rest;

	if (!kallsyms)
		return;
	/* Under emulation, reading this file is the slowest step of a recording. */
	setvbuf(kallsyms, buffer, _IOFBF, sizeof(buffer));
	qsort(targets, count, sizeof(*targets), by_address);
	while (fgets(line, sizeof(line), kallsyms)) {
		struct target key = {.address = strtoull(line, &rest, 16)};

		/* The other half of the file is data, then modules and BPF programs. */
		if (!strcmp(rest, " T _etext\n") && !may_reach_modules(kcore))
			break;
		if (strlen(rest) < 4 || !bsearch(&key, targets, count, sizeof(key), by_address))
			continue;
		rest += 3;
		rest[strcspn(rest, "\t\n")] = 0;
		reply_begin("name");
		reply_number("address", key.address);
		reply_text("name", rest);
		reply_end();
	}
	fclose(kallsyms);
}

/* symbols. Covers all that was dumped since the last such command. */
COMMAND(symbols, 0)
{
	struct kcore kcore = open_kcore();

	drop_dumped_targets();
	dump_bodies(&kcore);
	dump_names(&kcore);
	if (kcore.file)
		fclose(kcore.file);
	free(kcore.segments);
	count = function_count = 0;
}
