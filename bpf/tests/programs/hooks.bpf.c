// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Programs on hooks that have no test run. `uname` fires most of them. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#pragma clang diagnostic ignored "-Wunused-parameter"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, __u32);
	__type(value, __u64);
	__uint(max_entries, 1024);
} began SEC(".maps");

/* Declares a prog array that holds one program. */
#define STAGES(name, program)                                                                      \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_PROG_ARRAY);                                             \
		__uint(max_entries, 1);                                                            \
		__type(key, __u32);                                                                \
		__array(values, int(void *));                                                      \
	} name SEC(".maps") = {.values = {program}}

SEC("tracepoint")
int note(void *ctx)
{
	__u32 task = bpf_get_current_pid_tgid();
	__u64 now = bpf_ktime_get_ns();

#ifdef REFUSED
	now += *(__u64 *)now;
#endif
#ifdef SLOWER
	bpf_map_delete_elem(&began, &task);
#endif
	return bpf_map_update_elem(&began, &task, &now, BPF_ANY);
}

STAGES(stages, note);

SEC("tracepoint/syscalls/sys_enter_newuname")
int entered(void *ctx)
{
	bpf_tail_call(ctx, &stages, 0);
	return 0;
}

SEC("tp_btf/sys_enter")
int named(void *ctx)
{
	return 0;
}

STAGES(by_call, named);

/* Every system call fires this, and only uname, number 63, goes on. */
SEC("tp_btf/sys_enter")
int dispatch(void *ctx)
{
	bpf_tail_call(ctx, &by_call, ((__u64 *)ctx)[1] - 63);
	return 0;
}

/* Returns the number of the system call. */
SEC("raw_tp/sys_exit")
int exited(__u64 *ctx)
{
	__u64 number = 0;

	/* orig_rax of struct pt_regs */
	bpf_probe_read_kernel(&number, sizeof(number), (void *)ctx[0] + 15 * 8);
	return number;
}

#define ON(section, name, value)                                                                   \
	SEC(section) int name(void *ctx)                                                           \
	{                                                                                          \
		return value;                                                                      \
	}

ON("kprobe/__x64_sys_newuname", probed, 0)
ON("kretsyscall/newuname", returned, 0)
ON("fentry/__x64_sys_newuname", at_entry, 0)
ON("fexit/__x64_sys_newuname", at_exit, 0)
ON("fmod_ret/security_path_mkdir", overrides, 0)
ON("fmod_ret/do_sys_openat2", refused, 0)
ON("sockops", on_sockets, 1)
ON("lsm/path_mkdir", denies, -1)
ON("cgroup/connect4", connects, 1)
ON("cgroup/sock_create", creates, 1)
/* Debian's kernels keep this function in the module dummy. */
ON("kprobe/dummy_setup", in_module, 0)
ON("kprobe/no_such_function", nowhere, 0)
ON("kprobe", untold, 0)
ON("sk_msg", on_messages, 1)
