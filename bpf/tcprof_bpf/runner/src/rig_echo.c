// SPDX-License-Identifier: MIT
/* ICMP echoes across the rig, which the server's kernel answers: for proofs, and for latency. */
#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include "commands.h"
#include "reply.h"
#include "rig.h"
#include "support.h"

#define JOB_LIMIT_NS (60000 * NS_PER_MS)
#define ANSWER_LIMIT_S 5

/* Sends an echo request. A filter may refuse it, which is no error. */
static void send_echo(int fd, const char *address, uint16_t sequence)
{
	struct sockaddr_in to = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address)};
	struct icmphdr request = {.type = ICMP_ECHO, .un.echo.sequence = htons(sequence)};
	uint32_t sum = (ICMP_ECHO << 8) + sequence;

	request.checksum = htons(~(sum + (sum >> 16)));
	sendto(fd, &request, sizeof(request), 0, (struct sockaddr *)&to, sizeof(to));
}

/* Returns the sequence number of the next answer, or -1 if none comes. */
static int receive_echo(int fd)
{
	struct {
		struct iphdr ip;
		struct icmphdr icmp;
	} answer;

	while (recv(fd, &answer, sizeof(answer), 0) == sizeof(answer))
		if (answer.icmp.type == ICMP_ECHOREPLY)
			return ntohs(answer.icmp.un.echo.sequence);
	return -1;
}

/* Runs `job` with an ICMP socket, in a child that is placed just as the iperf3 client is. */
static void as_client(void (*job)(int fd, char **words), char **words)
{
	struct timeval limit = {ANSWER_LIMIT_S, 0};
	struct child child;

	if (fork_child(&child, CLIENT)) {
		int fd = socket(AF_INET, SOCK_RAW, IPPROTO_ICMP);

		if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)))
			fail("cannot open an ICMP socket");
		job(fd, words);
		exit(0);
	}
	if (!child_ended(&child, JOB_LIMIT_NS) || child.status)
		fail("the echo requests did not finish");
	stop_child(&child);
}

static void reach(int fd, char **words)
{
	uint64_t start = now_ns(CLOCK_MONOTONIC);
	char answer;

	do {
		send_echo(fd, words[0], UINT16_MAX);
		if (recv(fd, &answer, 1, MSG_DONTWAIT) > 0)
			return;
	} while (keep_waiting(start, JOB_LIMIT_NS / 2));
	errno = ETIMEDOUT;
	fail("the veth pair carries nothing");
}

/* reach ADDRESS. Waits for an answer. A new veth drops packets until a kernel thread has seen it.
 */
COMMAND(reach, 1)
{
	as_client(reach, words);
}

static void probe(int fd, char **addresses)
{
	int count = 0, answered = 0, answer;

	for (; addresses[count]; count++)
		send_echo(fd, addresses[count], count);
	reply_begin("probed");
	printf(",\"answered\":[");
	/* Packets keep their order, so nothing more can come after the last one's answer. */
	do {
		answer = receive_echo(fd);
		if (answer >= 0 && answer < count)
			printf("%s\"%s\"", answered++ ? "," : "", addresses[answer]);
	} while (answer >= 0 && answer != count - 1);
	putchar(']');
	reply_end();
}

/* probe ADDRESS... Replies with those that answered. The last should be one that does. */
COMMAND(probe, 1)
{
	as_client(probe, words);
}

static void time_round_trips(int fd, char **words)
{
	uint64_t start = 0, trips = 0, window = number(words[1]) * NS_PER_MS, ns;

	/* The first trip is cold, and is not counted. */
	for (;; trips++) {
		send_echo(fd, words[0], trips);
		if (receive_echo(fd) != (uint16_t)trips)
			fail("%s did not answer an echo request", words[0]);
		if (!trips)
			start = now_ns(CLOCK_MONOTONIC);
		else if ((ns = now_ns(CLOCK_MONOTONIC) - start) >= window)
			break;
	}
	reply_begin("round_trips");
	reply_number("trips", trips);
	reply_number("ns", ns);
	reply_end();
}

/* round_trips ADDRESS WINDOW_MS. Sends echo requests, each after the answer to the one before. */
COMMAND(round_trips, 2)
{
	as_client(time_round_trips, words);
}
