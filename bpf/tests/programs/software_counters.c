// SPDX-License-Identifier: MIT
/* Preloaded into bpftool where there are no counters: the software clock stands in for each. */
#include <dlfcn.h>
#include <stdarg.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

long syscall(long number, ...)
{
	long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	struct perf_event_attr attr;
	va_list list;
	long words[6];

	va_start(list, number);
	for (int i = 0; i < 6; i++)
		words[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_perf_event_open) {
		attr = (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE,
						.config = PERF_COUNT_SW_CPU_CLOCK};
		words[0] = (long)&attr;
	}
	return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
