// SPDX-License-Identifier: MIT
/*
 * What the linker's --wrap does, for a libbpf that is a shared library. The program defines each
 * function itself, so the loader binds libbpf's own calls to that too. WRAPPED is a list of
 * INTERPOSE(name).
 */
#include <dlfcn.h>

#define INTERPOSE(name)                                                                            \
	__attribute__((used)) static void *next_##name;                                            \
	__attribute__((constructor)) static void find_##name(void)                                 \
	{                                                                                          \
		next_##name = dlsym(RTLD_NEXT, #name);                                             \
	}                                                                                          \
	__asm__(".pushsection .text; .globl " #name ", __real_" #name ";"                          \
		".type " #name ", @function;" #name ": jmp __wrap_" #name ";"                      \
		"__real_" #name ": jmp *next_" #name "(%rip); .popsection");

WRAPPED
