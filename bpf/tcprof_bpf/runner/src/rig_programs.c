// SPDX-License-Identifier: MIT
/* BPF in the rig: attaching programs, and reading what they counted. */
#include <linux/if_link.h>
#include <net/if.h>
#include "commands.h"
#include "objects.h"
#include "reply.h"
#include "rig.h"
#include "rig_cgroup.h"
#include "support.h"

static int enter_veth(enum side side)
{
	int index;

	enter_side(side);
	index = if_nametoindex(side == CLIENT ? "client" : "server");
	if (!index)
		fail("the rig has no veth");
	return index;
}

static void reply_attached(int fd)
{
	bool jitted = program_info(fd).jited_prog_len;

	reply_begin("attached");
	reply_number("jitted", jitted);
	reply_end();
}

/* attach_xdp HANDLE PROGRAM. To the server's veth, in native mode. */
COMMAND(attach_xdp, 2)
{
	int fd = find_program_fd(loaded_object(words[0]), words[1]);

	if (bpf_xdp_attach(enter_veth(SERVER), fd, XDP_FLAGS_DRV_MODE, NULL))
		fail("cannot attach an XDP program to a veth in native mode");
	reply_attached(fd);
}

/* detach_xdp. Waits for the last poll, so the program's counters stand still afterwards. */
COMMAND(detach_xdp, 0)
{
	if (bpf_xdp_detach(enter_veth(SERVER), XDP_FLAGS_DRV_MODE, NULL))
		fail("cannot detach the XDP program");
}

/* attach_tc HANDLE PROGRAM. To the egress of the client's veth. */
COMMAND(attach_tc, 2)
{
	int fd = find_program_fd(loaded_object(words[0]), words[1]);
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = enter_veth(CLIENT),
		    .attach_point = BPF_TC_EGRESS);
	LIBBPF_OPTS(bpf_tc_opts, options, .prog_fd = fd);

	if (bpf_tc_hook_create(&hook) || bpf_tc_attach(&hook, &options))
		fail("cannot attach a program at tc egress");
	reply_attached(fd);
}

/* detach_tc. Removes the qdisc too, so that the next filter does not pay for the hook. */
COMMAND(detach_tc, 0)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = enter_veth(CLIENT),
		    .attach_point = BPF_TC_INGRESS | BPF_TC_EGRESS);

	if (bpf_tc_hook_destroy(&hook))
		fail("cannot detach the program at tc egress");
}

/* attach_cgroup HANDLE PROGRAM. To the egress of a new cgroup, which the client's processes join.
 */
COMMAND(attach_cgroup, 2)
{
	int fd = find_program_fd(loaded_object(words[0]), words[1]);

	enter_side(CLIENT);
	/* A link goes with the runner, even on SIGKILL. Before Linux 5.7 there are none. */
	if (bpf_link_create(fd, rig_cgroup(), BPF_CGROUP_INET_EGRESS, NULL) < 0 &&
	    bpf_prog_attach(fd, rig_cgroup(), BPF_CGROUP_INET_EGRESS, BPF_F_ALLOW_MULTI))
		fail("cannot attach a program at cgroup egress");
	reply_attached(fd);
}

/* A kernel may lack a way of measuring, which is no error. */
static void reply_unavailable(const char *method)
{
	int error = errno;

	reply_begin("unavailable");
	reply_text("method", method);
	reply_number("errno", error);
	reply_end();
}

/* attach_kprobes HANDLE FUNCTION ENTRY_PROGRAM RETURN_PROGRAM. They replace the pair before. */
COMMAND(attach_kprobes, 4)
{
	static struct bpf_link *links[2];
	struct bpf_object *object = loaded_object(words[0]);

	for (int on_return = 0; on_return <= 1; on_return++) {
		struct bpf_program *program =
			bpf_object__find_program_by_name(object, words[2 + on_return]);

		if (!program)
			fail("the object has no program %s", words[2 + on_return]);
		bpf_link__destroy(links[on_return]);
		links[on_return] = bpf_program__attach_kprobe(program, on_return, words[1]);
		if (!links[on_return])
			reply_unavailable("kprobes");
	}
}

/* start_stats. The kernel keeps statistics until the runner ends. */
COMMAND(start_stats, 0)
{
	if (bpf_enable_stats(BPF_STATS_RUN_TIME) < 0)
		reply_unavailable("stats");
}

/* run_time HANDLE PROGRAM. Replies with its statistics since it was loaded. */
COMMAND(run_time, 2)
{
	struct bpf_prog_info info =
		program_info(find_program_fd(loaded_object(words[0]), words[1]));

	reply_begin("run_time");
	reply_number("run_cnt", info.run_cnt);
	reply_number("run_time_ns", info.run_time_ns);
	reply_end();
}

/* counters HANDLE MAP. Replies with the one value of a per-CPU array of 64-bit numbers, summed. */
COMMAND(counters, 2)
{
	struct bpf_map *map = bpf_object__find_map_by_name(loaded_object(words[0]), words[1]);
	int cpus = libbpf_num_possible_cpus();
	uint32_t key = 0, count;
	uint64_t *values;

	if (!map || cpus < 1)
		fail("cannot find the counters in %s", words[1]);
	count = bpf_map__value_size(map) / sizeof(*values);
	values = allocate(cpus * count * sizeof(*values));
	if (bpf_map_lookup_elem(bpf_map__fd(map), &key, values))
		fail("cannot read the counters in %s", words[1]);
	for (uint32_t i = count; i < cpus * count; i++)
		values[i % count] += values[i];
	reply_begin("counters");
	reply_hex("values", values, count * sizeof(*values));
	reply_end();
	free(values);
}
