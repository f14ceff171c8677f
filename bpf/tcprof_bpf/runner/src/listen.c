// SPDX-License-Identifier: MIT
/* Listening sockets for a script of --prepare. Busybox has none for UDP. */
#include <arpa/inet.h>
#include <err.h>
#include <sys/socket.h>
#include "commands.h"
#include "support.h"

/*
 * listen tcp|udp ADDRESS PORT. The socket is bound on return, and a child holds it until the guest
 * ends. The user reads the errors, in the script's output.
 */
COMMAND(listen, 0)
{
	struct sockaddr_in v4 = {.sin_family = AF_INET};
	struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};
	char *end = "";
	long port = words[0] && words[1] && words[2] && !words[3] ? strtol(words[2], &end, 10) : 0;
	bool tcp, is_v4;
	pid_t holder;
	int fd;

	if (*end || port < 1 || port > UINT16_MAX ||
	    (strcmp(words[0], "tcp") && strcmp(words[0], "udp")))
		errx(1, "usage: listen tcp|udp ADDRESS PORT");
	tcp = !strcmp(words[0], "tcp");
	is_v4 = inet_pton(AF_INET, words[1], &v4.sin_addr);
	if (!is_v4 && !inet_pton(AF_INET6, words[1], &v6.sin6_addr))
		errx(1, "listen: %s is not an IP address", words[1]);
	v4.sin_port = v6.sin6_port = htons(port);
	fd = socket(is_v4 ? AF_INET : AF_INET6, tcp ? SOCK_STREAM : SOCK_DGRAM, 0);
	if (fd < 0 ||
	    bind(fd, is_v4 ? (void *)&v4 : (void *)&v6, is_v4 ? sizeof(v4) : sizeof(v6)) ||
	    (tcp && listen(fd, SOMAXCONN)) || (holder = fork()) < 0)
		err(1, "cannot listen on %s port %ld", words[1], port);
	while (!holder)
		pause();
}
