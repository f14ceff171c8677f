/* SPDX-License-Identifier: MIT */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>

/* The command that is being carried out, for "error" replies. */
extern const char *running_command;

/* Prints an "error" reply with errno, and exits. */
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
/* Returns zeroed memory, or fails. */
void *allocate(size_t size);
uint64_t number(const char *word);
/* Decodes hexadecimal text, and returns the number of bytes. */
size_t read_hex(const char *text, uint8_t *bytes, size_t room);
/* Reads a whole file, for the caller to free. */
void *read_file(const char *path, size_t *size);
/* Makes room for one more element in an array of `count`, whose capacity is a power of two. */
void *grow(void *array, size_t count, size_t size);
/* Fills in the fields that a program's or a map's `info` asks for, or fails. */
void read_info(int fd, void *info, uint32_t size);
struct bpf_prog_info program_info(int fd);
