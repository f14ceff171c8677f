// SPDX-License-Identifier: MIT
/*
 * The loader of ../router.bpf.c, which knows nothing of tcprof.
 *   load OBJECT PINS FLOWS   attaches it to eth0, with that many flows, and `classify` to eth1
 *   send COUNT               sends packets from peer0, one every 2 ms
 *   verdicts PINS            empties the queue, as lines of an IP id and a verdict
 */
#include <arpa/inet.h>
#include <err.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netpacket/packet.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#define TCX_EGRESS 47
#define CHECK(call)                                                                                \
	do {                                                                                       \
		if ((call) < 0)                                                                    \
			err(1, "%s", #call);                                                       \
	} while (0)

struct flow {
	uint32_t source, destination;
	uint16_t source_port, destination_port;
	uint32_t zone;
};

static struct bpf_object *object;

/* Of every eight flows, some are blocked, some have no route, and some no neighbour. */
static struct flow flow_of(uint32_t number)
{
	const char *targets[] = {"198.51.100.7", "203.0.113.7", "10.2.0.9", "198.51.100.8"};

	return (struct flow){htonl(0x0a400000 + (number % 8 == 4) * 0x400000 + number),
			     inet_addr(targets[number % 4]), htons(1000), htons(81), 1};
}

static struct bpf_map *map(const char *name)
{
	return bpf_object__find_map_by_name(object, name);
}

static int program(const char *name)
{
	return bpf_program__fd(bpf_object__find_program_by_name(object, name));
}

static void put(const char *name, uint32_t key, uint32_t value)
{
	CHECK(bpf_map_update_elem(bpf_map__fd(map(name)), &key, &value, BPF_ANY));
}

static void fill(uint32_t flows)
{
	int services = bpf_map_create(BPF_MAP_TYPE_HASH, "services", 4, 4, 16, NULL);
	uint32_t prefix[] = {10, inet_addr("10.128.0.0")}, port = 81;
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	put("stages", 1, program("filter_by_source_address"));
	put("stages", 2, program("route"));
	put("ports", if_nametoindex("eth1"), if_nametoindex("eth1"));
	put("by_zone", 1, services);
	CHECK(bpf_map_update_elem(services, &port, &port, BPF_ANY));
	CHECK(bpf_map_update_elem(bpf_map__fd(map("blocked")), prefix, &port, BPF_ANY));
	for (uint32_t number = 0; number < flows; number++) {
		uint64_t connection[] = {now.tv_sec * 1000000000ull, number};
		struct flow flow = flow_of(number);

		CHECK(bpf_map_update_elem(bpf_map__fd(map("connections_by_flow")), &flow,
					  connection, BPF_ANY));
	}
}

static void attach(void)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = if_nametoindex("eth1"),
		    .attach_point = BPF_TC_EGRESS);
	LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = program("classify"));

	CHECK(bpf_xdp_attach(if_nametoindex("eth0"), program("ingress"), 0, NULL));
	if (!bpf_prog_attach(filter.prog_fd, hook.ifindex, TCX_EGRESS, 0))
		return;
	CHECK(bpf_tc_hook_create(&hook));
	CHECK(bpf_tc_attach(&hook, &filter));
}

static void load(const char *file, const char *pins, uint32_t flows)
{
	uint32_t constants[] = {1, 0}, settings[] = {9, 2};

	object = bpf_object__open(file);
	if (!object)
		err(1, "%s", file);
	CHECK(bpf_map__set_initial_value(map(".rodata"), constants, sizeof(constants)));
	CHECK(bpf_map__set_initial_value(map(".data"), settings, sizeof(settings)));
	CHECK(bpf_map__set_max_entries(map("connections_by_flow"), flows + flows / 8 + 512));
	CHECK(bpf_object__load(object));
	fill(flows);
	attach();
	CHECK(chdir(pins));
	CHECK(bpf_obj_pin(program("ingress"), "ingress"));
	CHECK(bpf_obj_pin(bpf_map__fd(map("stages")), "stages"));
	CHECK(bpf_obj_pin(bpf_map__fd(map("verdicts")), "verdicts"));
	CHECK(bpf_obj_pin(bpf_map__fd(map("connections_by_flow")), "flows"));
}

static void send_packets(uint32_t count)
{
	struct sockaddr_ll device = {.sll_family = AF_PACKET,
				     .sll_ifindex = if_nametoindex("peer0")};
	uint8_t frame[200] = {2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 8, 0};
	int fd = socket(AF_PACKET, SOCK_RAW, 0);

	CHECK(fd);
	for (uint32_t id = 0; id < count; id++) {
		struct flow flow = flow_of(id * 7 % 1000);
		uint16_t size = 64 + id % 100;
		struct iphdr ip = {.version = 4,
				   .ihl = 5,
				   .tot_len = htons(size - 14),
				   .id = id,
				   .ttl = 64,
				   .protocol = IPPROTO_UDP,
				   .saddr = flow.source,
				   .daddr = flow.destination};

		/* One packet in five is of a flow that is not known, and one in eleven is an echo.
		 */
		flow.source_port += id % 5 == 0;
		flow.destination_port = id % 11 ? flow.destination_port : htons(9);
		memcpy(frame + 14, &ip, sizeof(ip));
		memcpy(frame + 34, &flow.source_port, 4);
		CHECK(sendto(fd, frame, size, 0, (void *)&device, sizeof(device)));
		usleep(2000);
	}
}

int main(int argc, char **argv)
{
	uint32_t record;

	if (argc == 5 && !strcmp(argv[1], "load")) {
		load(argv[2], argv[3], atoi(argv[4]));
	} else if (argc == 3 && !strcmp(argv[1], "send")) {
		send_packets(atoi(argv[2]));
	} else if (argc == 3 && !chdir(argv[2])) {
		for (int fd = bpf_obj_get("verdicts");
		     !bpf_map_lookup_and_delete_elem(fd, NULL, &record);)
			printf("%u %u\n", record >> 16, record & 0xffff);
	} else {
		errx(2, "wrong arguments");
	}
	return 0;
}
