// SPDX-License-Identifier: MIT
/*
 * Making the packets that are fed to a program. A flow is computed from its number, since a table
 * of a million flows would push the program's own maps out of the caches.
 */
#include <arpa/inet.h>
#include <sys/param.h>
#include "commands.h"
#include "offer.h"

#define FIRST_PORT 1024
#define PORTS (65536 - FIRST_PORT)
/* Enough draws to fill a last-level cache with the flows that are drawn. */
#define MOST_SETTLING 250000
#define LEAST_SETTLING (4 * RING_PACKETS)
/* Room for the longest frame in lines, beside the common one. */
#define LONGEST_FRAME (RING_LINES / 2 * LINE_SIZE)

/* A packet of a stream's file. */
struct record {
	uint32_t size, flow;
	uint8_t frame[];
} __attribute__((packed));

/* The flows below `end`, and not in an earlier band, are equally popular. */
struct band {
	uint64_t end;
	/* The chance of this band or an earlier one, out of 2^32. */
	uint64_t chance;
};

static struct {
	uint8_t *data;
	size_t size;
	/* 0 for a stream. */
	uint64_t flows;
	/* The chance that a packet is of a new flow, out of 2^32. */
	uint64_t new_chance;
	struct band *bands;
	size_t band_count;
	/* Offsets in the frame. 0 stands for a field that it does not have. */
	uint32_t address_at, address_size, port_at, ip_sum_at, transport_sum_at;
	bool is_udp, any_source;
	uint8_t network[16];
	uint32_t host_bits;
} offer;

static void read_offer(const char *path)
{
	free(offer.data);
	free(offer.bands);
	memset(&offer, 0, sizeof(offer));
	offer.data = read_file(path, &offer.size);
}

/* offer_stream FILE. Each frame follows its size and a hash of its flow, in four bytes each. */
COMMAND(offer_stream, 1)
{
	read_offer(words[0]);
}

/* offer_flows PACKET_FILE FLOWS NEW_CHANCE. Without `vary`, each of them is that very packet. */
COMMAND(offer_flows, 3)
{
	read_offer(words[0]);
	offer.flows = number(words[1]);
	offer.new_chance = number(words[2]);
	if (offer.size > LONGEST_FRAME)
		fail("cannot feed a frame of %zu bytes", offer.size);
}

/* band END CHANCE. Without any, all flows are equally popular. */
COMMAND(band, 2)
{
	offer.bands = grow(offer.bands, offer.band_count, sizeof(*offer.bands));
	offer.bands[offer.band_count++] = (struct band){number(words[0]), number(words[1])};
}

/*
 * vary ADDRESS_AT ADDRESS_SIZE PORT_AT IP_SUM_AT TRANSPORT_SUM_AT IS_UDP [NETWORK PREFIX_LENGTH].
 * With no network, flow 0 is the packet as it is, and the others come from any unicast address.
 */
COMMAND(vary, 6)
{
	bool is_ipv4 = number(words[1]) == 4;

	offer.address_at = number(words[0]);
	offer.address_size = number(words[1]);
	offer.port_at = number(words[2]);
	offer.ip_sum_at = number(words[3]);
	offer.transport_sum_at = number(words[4]);
	offer.is_udp = number(words[5]);
	offer.any_source = !words[6];
	inet_pton(is_ipv4 ? AF_INET : AF_INET6,
		  words[6]
			  ?: is_ipv4 ? "0.0.0.0"
				     : "2000::",
		  offer.network);
	offer.host_bits = 8 * offer.address_size - (words[6] ? number(words[7]) : is_ipv4 ? 0 : 3);
}

/* Scatters the numbers of so many bits, one to one. */
static uint64_t scatter(uint64_t value, uint32_t bits)
{
	uint64_t mask = bits < 64 ? (1ull << bits) - 1 : ~0ull;

	for (int step = 0; step < 3; step++) {
		value = (value * 0x9e3779b97f4a7c15 + 0x632be59bd9b4e019) & mask;
		value ^= value >> (bits / 2 + 1);
	}
	return value;
}

static uint32_t draw(struct cursor *cursor)
{
	return scatter(cursor->random++, 64) >> 32;
}

/* Gives each flow its own unicast address, by walking the cycle of a permutation from a unicast
 * one. */
static uint32_t unicast_ipv4(uint64_t flow)
{
	uint32_t address = (1 << 24) + flow % (126 << 24);

	do
		address = scatter(address, 32);
	while (address >> 24 == 0 || address >> 24 == 127 || address >> 24 >= 224);
	return address;
}

/* Replaces 16 bits of a frame, and returns what that adds to a checksum's sum, as in RFC 1624. */
static uint32_t replace(uint8_t *at, uint16_t value)
{
	uint16_t old = at[0] << 8 | at[1];

	at[0] = value >> 8;
	at[1] = value;
	return (uint16_t)~old + value;
}

static void add_to_checksum(uint8_t *at, uint32_t sum, bool is_udp)
{
	sum += (uint16_t) ~(at[0] << 8 | at[1]);
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	/* To UDP, 0 means that there is no checksum. */
	replace(at, is_udp && sum == 0xffff ? sum : ~sum);
}

/* Flows differ in their address while the network has more, and from then on in their port. */
static void set_source(uint8_t *frame, uint64_t flow)
{
	uint32_t bits = MIN(offer.host_bits, 64), sum = 0;
	uint64_t lap = bits < 64 ? flow >> bits : 0, host = scatter(flow, bits);
	unsigned __int128 address;

	if (offer.any_source && offer.address_size == 4)
		host = unicast_ipv4(flow);
	address = (unsigned __int128)scatter(host, offer.host_bits - bits) << 64 | host;
	for (uint32_t at = offer.address_size; at; address >>= 16) {
		at -= 2;
		sum += replace(frame + offer.address_at + at,
			       offer.network[at] << 8 | offer.network[at + 1] | (uint16_t)address);
	}
	if (offer.ip_sum_at)
		add_to_checksum(frame + offer.ip_sum_at, sum, false);
	if (offer.port_at)
		sum += replace(frame + offer.port_at,
			       FIRST_PORT + (scatter(host, 64) % PORTS + lap) % PORTS);
	if (offer.transport_sum_at)
		add_to_checksum(frame + offer.transport_sum_at, sum, offer.is_udp);
}

static uint64_t popular_flow(struct cursor *cursor)
{
	uint64_t first = 0, end = offer.flows, chance = draw(cursor);

	for (size_t low = 0, high = offer.band_count; low < high;) {
		size_t middle = (low + high) / 2;

		if (chance < offer.bands[middle].chance) {
			end = offer.bands[middle].end;
			high = middle;
		} else {
			first = offer.bands[middle].end;
			low = middle + 1;
		}
	}
	return first + (draw(cursor) * (end - first) >> 32);
}

/* Each flow comes once at first, so that the maps know it. The most popular come last. */
static uint64_t next_flow(struct cursor *cursor)
{
	uint64_t flow;

	if (cursor->unvisited)
		return --cursor->unvisited * cursor->parts + cursor->part;
	cursor->unsettled -= cursor->unsettled > 0;
	if (draw(cursor) < offer.new_chance)
		return offer.flows + cursor->new_flows++ * cursor->cpus + cursor->cpu;
	/* A CPU takes the nearest of its own flows, which is about as popular. */
	flow = popular_flow(cursor) / cursor->parts * cursor->parts + cursor->part;
	return flow < offer.flows ? flow : flow - cursor->parts;
}

static uint32_t lines_of(size_t size)
{
	return (size + LINE_SIZE - 1) / LINE_SIZE;
}

static uint32_t fill_with_flows(struct ring *ring, struct cursor *cursor, uint32_t most)
{
	uint32_t varied = MAX(offer.address_at + offer.address_size,
			      MAX(offer.port_at, offer.transport_sum_at) + 2);
	uint32_t own = lines_of(varied), line = lines_of(offer.size), count = 0;

	memcpy(ring->lines, offer.data, offer.size);
	for (; count < most && line + own <= RING_LINES; line += own) {
		uint8_t *head = memcpy(&ring->lines[line], ring->lines, own * LINE_SIZE);
		uint64_t flow = next_flow(cursor);

		if (offer.address_at && (flow || !offer.any_source))
			set_source(head, flow);
		ring->packets[count++] = (struct descriptor){offer.size, line, own};
	}
	return count;
}

/* Moves on to the cursor's next record, and returns it. NULL at the end of the stream. */
static const struct record *own_record(struct cursor *cursor)
{
	while (cursor->stream_offset < offer.size) {
		const struct record *record = (void *)(offer.data + cursor->stream_offset);

		if (record->flow % cursor->parts == cursor->part)
			return record;
		cursor->stream_offset += sizeof(*record) + record->size;
	}
	return NULL;
}

/* A ring holds whole passes of a short stream, and ends where a pass of a long one does. */
static uint32_t fill_with_stream(struct ring *ring, struct cursor *cursor, uint32_t most)
{
	bool from_start = cursor->fair;
	uint32_t count = 0, line = 0;

	for (;;) {
		const struct record *record = own_record(cursor);
		uint32_t own = record ? lines_of(record->size) : 0;

		cursor->fair = !record;
		if (!record) {
			cursor->stream_offset = 0;
			if (!from_start || count > most / 2 || line > RING_LINES / 2)
				return count;
			continue;
		}
		if (count == most || line + own > RING_LINES)
			return count;
		memcpy(&ring->lines[line], record->frame, record->size);
		ring->packets[count++] = (struct descriptor){record->size, line, own};
		line += own;
		cursor->stream_offset += sizeof(*record) + record->size;
		cursor->unsettled -= cursor->unsettled > 0;
	}
}

uint32_t fill_ring(struct ring *ring, struct cursor *cursor, uint32_t most)
{
	return offer.flows ? fill_with_flows(ring, cursor, most)
			   : fill_with_stream(ring, cursor, most);
}

void *whole_packet(const struct ring *ring, uint32_t index)
{
	static uint8_t frame[LONGEST_FRAME];
	const struct descriptor *packet = &ring->packets[index];
	size_t own = MIN(packet->own * LINE_SIZE, packet->size);

	memcpy(frame, &ring->lines[packet->first], own);
	memcpy(frame + own, &ring->lines[packet->own], packet->size - own);
	return frame;
}

struct cursor start_cursor(uint32_t cpu, uint32_t cpus, bool shared, uint64_t seed)
{
	struct cursor cursor = {.part = shared ? 0 : cpu,
				.parts = shared ? 1 : cpus,
				.cpu = cpu,
				.cpus = cpus,
				.random = scatter(seed + cpu, 64),
				.fair = true};

	cursor.unvisited = (offer.flows + cursor.parts - 1 - cursor.part) / cursor.parts;
	cursor.unsettled = LEAST_SETTLING + MIN(2 * cursor.unvisited, MOST_SETTLING);
	errno = 0;
	if (!offer.flows && !own_record(&cursor))
		fail("the stream has no packet for CPU %u of %u", cpu + 1, cpus);
	return cursor;
}

uint64_t cursor_weight(const struct cursor *cursor)
{
	struct cursor pass = {.part = cursor->part, .parts = cursor->parts};
	const struct record *record;
	uint64_t count = 0;

	for (; !offer.flows && (record = own_record(&pass)); count++)
		pass.stream_offset += sizeof(*record) + record->size;
	return count ?: 1;
}
