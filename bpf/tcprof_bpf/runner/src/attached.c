// SPDX-License-Identifier: MIT
/* Where someone else's programs are attached. Everything here only reads. */
#include <net/if.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include "commands.h"
#include "reply.h"
#include "support.h"

/* These attach types are newer than some distributions' headers: Linux 6.6 and 6.7 added them. */
static const struct {
	int type;
	const char *hook;
} queried[] = {{46, "tcx ingress"}, {47, "tcx egress"}, {54, "netkit"}, {55, "netkit peer"}};

static void reply_attachment(const struct if_nameindex *device, const char *hook, uint32_t id)
{
	if (!id)
		return;
	reply_begin("attachment");
	reply_text("device", device->if_name);
	reply_number("index", device->if_index);
	reply_text("hook", hook);
	reply_number("id", id);
	reply_end();
}

static struct rtattr *find_attribute(struct rtattr *first, int size, int type)
{
	for (struct rtattr *at = first; RTA_OK(at, size); at = RTA_NEXT(at, size))
		if ((at->rta_type & NLA_TYPE_MASK) == type)
			return at;
	return NULL;
}

static uint32_t program_of_filter(struct nlmsghdr *message)
{
	struct rtattr *first = TCA_RTA(NLMSG_DATA(message)), *id;
	struct rtattr *kind = find_attribute(first, TCA_PAYLOAD(message), TCA_KIND);
	struct rtattr *options = find_attribute(first, TCA_PAYLOAD(message), TCA_OPTIONS);

	if (!kind || !options || strcmp(RTA_DATA(kind), "bpf"))
		return 0;
	id = find_attribute(RTA_DATA(options), RTA_PAYLOAD(options), TCA_BPF_ID);
	return id ? *(uint32_t *)RTA_DATA(id) : 0;
}

/* Returns whether there are any. With no `hook`, it only looks. */
static bool list_filters(const struct if_nameindex *device, const char *hook, uint32_t side)
{
	struct {
		struct nlmsghdr header;
		struct tcmsg body;
	} request = {
		{sizeof(request), RTM_GETTFILTER, NLM_F_REQUEST | NLM_F_DUMP, 1, 0},
		{.tcm_ifindex = device->if_index, .tcm_parent = TC_H_MAKE(TC_H_CLSACT, side)},
	};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), size;
	static struct nlmsghdr answer[4096];
	bool any = false;

	if (fd < 0 || send(fd, &request, sizeof(request), 0) < 0)
		fail("cannot list the tc filters of %s", device->if_name);
	while ((size = recv(fd, answer, sizeof(answer), 0)) > 0) {
		struct nlmsghdr *at = answer;

		for (; NLMSG_OK(at, (size_t)size) && at->nlmsg_type == RTM_NEWTFILTER;
		     at = NLMSG_NEXT(at, size)) {
			any = true;
			if (hook)
				reply_attachment(device, hook, program_of_filter(at));
		}
		if (size > 0)
			break;
	}
	close(fd);
	return any;
}

/* attachments. Every XDP, tc, tcx and netkit program of the devices in this network namespace. */
COMMAND(attachments, 0)
{
	struct if_nameindex *devices = if_nameindex();

	if (!devices)
		fail("cannot list the network devices");
	for (struct if_nameindex *device = devices; device->if_index; device++) {
		LIBBPF_OPTS(bpf_xdp_query_opts, xdp);

		if (!bpf_xdp_query(device->if_index, 0, &xdp)) {
			reply_attachment(device, "XDP", xdp.drv_prog_id);
			reply_attachment(device, "XDP", xdp.skb_prog_id);
		}
		for (size_t i = 0; i < sizeof(queried) / sizeof(*queried); i++) {
			uint32_t ids[64], count = 64, flags;

			if (bpf_prog_query(device->if_index, queried[i].type, 0, &flags, ids,
					   &count))
				continue;
			for (uint32_t n = 0; n < count; n++)
				reply_attachment(device, queried[i].hook, ids[n]);
		}
		list_filters(device, "tc ingress", TC_H_MIN_INGRESS);
		/* The older qdisc "ingress" answers for any side, even one that does not exist. */
		if (!list_filters(device, NULL, TC_H_MIN_EGRESS + 1))
			list_filters(device, "tc egress", TC_H_MIN_EGRESS);
	}
	if_freenameindex(devices);
}

/* extensions. Each program that replaces a function of another, as behind libxdp's dispatcher. */
COMMAND(extensions, 0)
{
	for (uint32_t id = 0; !bpf_link_get_next_id(id, &id);) {
		int link = bpf_link_get_fd_by_id(id), program = -1;
		struct bpf_link_info info = {};

		if (link < 0)
			continue;
		read_info(link, &info, sizeof(info));
		if (info.type == BPF_LINK_TYPE_TRACING)
			program = bpf_prog_get_fd_by_id(info.prog_id);
		if (program >= 0 && program_info(program).type == BPF_PROG_TYPE_EXT) {
			reply_begin("extension");
			reply_number("id", info.prog_id);
			reply_number("target", info.tracing.target_obj_id);
			reply_end();
		}
		close(program);
		close(link);
	}
	if (errno == EPERM)
		fail("cannot list the loaded programs");
}
