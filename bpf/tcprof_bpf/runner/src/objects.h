/* SPDX-License-Identifier: MIT */
#pragma once

#include <bpf/libbpf.h>

/* Finds the object of a load command. If the kernel rejected it, the script ends. */
struct bpf_object *loaded_object(const char *handle);
int find_program_fd(struct bpf_object *object, const char *name);
int find_map_fd(struct bpf_object *object, const char *name);
