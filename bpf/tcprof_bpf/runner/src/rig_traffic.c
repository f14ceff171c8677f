// SPDX-License-Identifier: MIT
/* iperf3 across the rig, watched through the kernel's own counters. */
#include <dirent.h>
#include <inttypes.h>
#include <sys/wait.h>
#include "commands.h"
#include "reply.h"
#include "rig.h"
#include "support.h"

#define START_LIMIT_NS (60000 * NS_PER_MS)
/* More than iperf3's control connection sends before the test begins. */
#define FLOWING_PACKETS 32
#define FEWEST_PACKETS 8
#define MAX_THREADS 8
/* A reading of the counters that took longer was probably preempted, and its time is uncertain. */
#define PROMPT_READING_NS (NS_PER_MS / 2)

struct reading {
	uint64_t ns, client_cpu_ns, client_waited_ns, packets, ip_packets, ip_bytes, overflowed;
	pid_t threads[MAX_THREADS + 1];
};

/* Reads a file of /proc/net on the runner's side. The text is valid until the next call. */
static char *net_file(const char *name)
{
	static char text[16384];
	char path[64];
	size_t length;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/net/%s", name);
	file = fopen(path, "re");
	if (!file)
		fail("cannot open %s", path);
	length = fread(text, 1, sizeof(text) - 1, file);
	text[length] = 0;
	fclose(file);
	return text;
}

/*
 * Udp: InDatagrams NoPorts InErrors OutDatagrams RcvbufErrors
 * Udp: 52210 0 17 1 17
 */
static uint64_t net_counter(const char *file, const char *group, const char *name)
{
	char *names = strstr(net_file(file), group), *values = names ? strchr(names, '\n') : NULL;

	if (values)
		*values++ = 0;
	while (names && values) {
		char *value = strsep(&values, " ");

		if (!strcmp(strsep(&names, " "), name))
			return strtoull(value, NULL, 10);
	}
	fail("/proc/net/%s has no %s", file, name);
}

static uint64_t packets_received(void)
{
	char *line = strstr(net_file("dev"), "server:");
	uint64_t packets;

	if (!line || sscanf(line, "server: %*u %" SCNu64, &packets) != 1)
		fail("cannot read the counters of the server's veth");
	return packets;
}

/* From version 3.16, iperf3 sends from a thread of its own. `threads` starts as all zeros. */
static void list_threads(pid_t pid, pid_t threads[MAX_THREADS + 1])
{
	struct dirent *entry;
	char path[64];
	DIR *folder;
	int count = 0;

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	folder = opendir(path);
	if (!folder)
		fail("cannot open %s", path);
	while (count < MAX_THREADS && (entry = readdir(folder)))
		if (entry->d_name[0] != '.')
			threads[count++] = atoi(entry->d_name);
	closedir(folder);
}

/* Returns how long the threads waited for a CPU, or 0 where the kernel does not say. */
static uint64_t time_waited(const pid_t *threads)
{
	uint64_t total = 0, ns;
	char path[64];

	for (; *threads; threads++) {
		FILE *file;

		snprintf(path, sizeof(path), "/proc/%d/schedstat", *threads);
		file = fopen(path, "re");
		if (!file)
			continue;
		if (fscanf(file, "%*u %" SCNu64, &ns) == 1)
			total += ns;
		fclose(file);
	}
	return total;
}

static struct reading take_reading(pid_t client)
{
	struct reading reading = {};
	clockid_t clock;

	errno = clock_getcpuclockid(client, &clock);
	if (errno)
		fail("cannot read the client's CPU time");
	for (int attempt = 0; attempt < 5; attempt++) {
		reading.ns = now_ns(CLOCK_MONOTONIC);
		reading.packets = packets_received();
		reading.client_cpu_ns = now_ns(clock);
		reading.ip_packets = net_counter("snmp", "Ip:", "InReceives");
		reading.overflowed = net_counter("snmp", "Udp:", "RcvbufErrors");
		reading.ip_bytes = net_counter("netstat", "IpExt:", "InOctets");
		if (now_ns(CLOCK_MONOTONIC) - reading.ns < PROMPT_READING_NS)
			break;
	}
	list_threads(client, reading.threads);
	reading.client_waited_ns = time_waited(reading.threads);
	return reading;
}

static void require_alive(struct child *child, const char *role)
{
	if (!child_ended(child, 0))
		return;
	errno = 0;
	if (WIFSIGNALED(child->status))
		fail("the iperf3 %s died of signal %d", role, WTERMSIG(child->status));
	fail("the iperf3 %s ended early: %s", role, child_output(child));
}

static void time_out(const char *what)
{
	errno = ETIMEDOUT;
	fail("%s", what);
}

static void await_listener(struct child *server, int port)
{
	uint64_t start = now_ns(CLOCK_MONOTONIC);
	char listening[32];

	snprintf(listening, sizeof(listening), ":%04X 00000000:0000 0A", port);
	while (!strstr(net_file("tcp"), listening)) {
		require_alive(server, "server");
		if (!keep_waiting(start, START_LIMIT_NS))
			time_out("the iperf3 server did not start");
	}
}

/* Waits until the server's veth has received this many packets in all. */
static void await_packets(struct child *client, struct child *server, uint64_t packets)
{
	uint64_t start = now_ns(CLOCK_MONOTONIC);

	do {
		/* When one end crashes, the other gives up. Name the one that crashed. */
		if (child_ended(server, 0) && !WIFSIGNALED(server->status))
			require_alive(client, "client");
		require_alive(server, "server");
		require_alive(client, "client");
		if (packets_received() >= packets)
			return;
	} while (keep_waiting(start, START_LIMIT_NS));
	time_out("no traffic reaches the iperf3 server");
}

/*
 * traffic WARM_UP_MS WINDOW_MS ADDRESS PORT CLIENT_OPTION...
 * Runs iperf3 at both ends, and replies with what reached the server in a window of the steady
 * flow. iperf3's own report would include its start, and it counts only in whole seconds.
 */
COMMAND(traffic, 4)
{
	char *serve[] = {"iperf3", "-s", "-1", "-i0", "-B", words[2], "-p", words[3], NULL};
	char *send[80] = {"iperf3", "-i0", "-c", words[2], "-p", words[3]};
	uint64_t before;
	struct child server, client;
	struct reading start, end;

	for (int i = 0; words[4 + i]; i++)
		send[6 + i] = words[4 + i];
	start_child(&server, SERVER, -1, serve);
	await_listener(&server, number(words[3]));
	before = packets_received();
	start_child(&client, CLIENT, -1, send);
	enter_side(SERVER);
	await_packets(&client, &server, before + FLOWING_PACKETS);

	rig_sleep(number(words[0]) * NS_PER_MS);
	start = take_reading(client.pid);
	rig_sleep(number(words[1]) * NS_PER_MS);
	/* A slow filter may pass next to nothing in the window that was asked for. */
	await_packets(&client, &server, start.packets + FEWEST_PACKETS);
	end = take_reading(client.pid);
	stop_child(&client);
	stop_child(&server);

	reply_begin("traffic");
	reply_number("ns", end.ns - start.ns);
	reply_number("client_cpu_ns", end.client_cpu_ns - start.client_cpu_ns);
	reply_number("client_waited_ns", end.client_waited_ns - start.client_waited_ns);
	reply_number("packets", end.packets - start.packets);
	reply_number("ip_packets", end.ip_packets - start.ip_packets);
	reply_number("ip_bytes", end.ip_bytes - start.ip_bytes);
	reply_number("overflowed", end.overflowed - start.overflowed);
	reply_hex("client_threads", end.threads, sizeof(end.threads));
	reply_end();
}
