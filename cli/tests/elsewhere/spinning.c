// SPDX-License-Identifier: MIT
/* Preloaded into an iperf3 that waits for its next paced packet: it does not wait, as 3.16 does
 * not. */
#include <dlfcn.h>
#include <stddef.h>
#include <sys/select.h>

int select(int count, fd_set *readable, fd_set *writable, fd_set *failed, struct timeval *timeout)
{
	__typeof__(select) *real = dlsym(RTLD_NEXT, "select");

	return real(count, readable, writable, failed, timeout ? &(struct timeval){} : NULL);
}
