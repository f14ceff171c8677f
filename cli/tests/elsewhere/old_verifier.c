// SPDX-License-Identifier: MIT
/* Preloaded into a runner that is not static: the check of the log's size in Linux up to 5.1. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <linux/bpf.h>
#include <sys/syscall.h>

long syscall(long number, ...)
{
	long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	va_list list;
	long words[6];

	va_start(list, number);
	for (int i = 0; i < 6; i++)
		words[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_bpf && (int)words[0] == BPF_PROG_LOAD) {
		unsigned int size = ((union bpf_attr *)words[1])->log_size;

		if (size)
			fputs("a log was asked for\n", stderr);
		if (size > UINT_MAX >> 8) {
			errno = EINVAL;
			return -1;
		}
	}
	return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
