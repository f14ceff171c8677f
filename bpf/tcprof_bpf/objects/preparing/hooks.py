"""Where a section's name says that its programs attach, and which programs run only there."""

import re
from typing import NamedTuple

from tcprof_bpf.workload import Workload
from tcprof_core.errors import BadInput

_ROOT_CGROUP, _NETWORK = "/sys/fs/cgroup", "/proc/self/ns/net"
#: By the start of a section's name: the runner's kind of hook, and the form of the rest of the name.
_SECTIONS = {
    **dict.fromkeys(("kprobe", "ksyscall"), ("kprobe", "FUNCTION")),
    **dict.fromkeys(("kretprobe", "kretsyscall"), ("kretprobe", "FUNCTION")),
    **dict.fromkeys(("tp", "tracepoint"), ("tracepoint", "CATEGORY/NAME")),
    **dict.fromkeys(("raw_tp", "raw_tracepoint", "raw_tp.w", "raw_tracepoint.w"), ("raw_tracepoint", "NAME")),
    **dict.fromkeys(("tp_btf", "lsm", "lsm.s"), ("btf", "NAME")),
    **dict.fromkeys(
        ("fentry", "fexit", "fmod_ret", "fentry.s", "fexit.s", "fmod_ret.s"), ("btf", "FUNCTION")
    ),
}
_FORMS = {
    "FUNCTION": re.compile(r"(?:\w+:)?[\w.]+(\+(0x[0-9a-fA-F]{1,8}|[1-9][0-9]{0,8}|0))?", re.ASCII),
    "CATEGORY/NAME": re.compile(r"[\w-]+/\w+", re.ASCII),
    "NAME": re.compile(r"\w+", re.ASCII),
}
#: Types that have no test run, as libbpf names them. Most programs of the type "tracing" have none either.
_NO_TEST_RUN = {
    *("kprobe", "tracepoint", "raw_tracepoint_writable", "perf_event", "lsm", "sock_ops"),
    *("cgroup_sock", "cgroup_sock_addr", "cgroup_sockopt", "cgroup_sysctl", "cgroup_device"),
    *("sk_skb", "sk_msg", "sk_reuseport"),
}
#: What the test run of a tracing program calls.
_TEST_FUNCTION = re.compile(r"/(bpf_fentry_test|bpf_modify_return_test)")
_ATTACHABLE = "kprobes, tracepoints, fentry and its kin, LSM, sk_lookup and cgroup programs"


class Hook(NamedTuple):
    """A place to attach to. See runner/src/hooks.c."""

    kind: str
    target: str
    offset: int = 0


def check_traceable(workload: Workload) -> None:
    """Raise BadInput unless the entry can be run: by its trigger if it has one, and else by a test run."""
    if workload.trigger:
        of_entry(workload)
        return
    kind = workload.program_type
    if kind in _NO_TEST_RUN or (kind == "tracing" and not _TEST_FUNCTION.search(workload.section)):
        can_attach = _attach_path(workload) or workload.section.partition("/")[0] in _SECTIONS
        raise BadInput(
            f"the kernel cannot test-run {workload.entry}, whose section is {workload.section}",
            "Add --trigger COMMAND, with a command that fires its hook in the guest, such as --trigger uname."
            if can_attach
            else f"Nor can --trigger attach it, as that takes only {_ATTACHABLE}.",
        )


def of_entry(workload: Workload) -> Hook:
    """Find the entry's hook. Raise BadInput if its section names none that a guest can attach to."""
    if path := _attach_path(workload):
        return Hook("file", path)
    start, _, rest = workload.section.partition("/")
    if start not in _SECTIONS:
        raise BadInput(
            f"--trigger cannot attach {workload.entry}, whose section is {workload.section}",
            f"It takes {_ATTACHABLE}. A program that takes packets needs --packet or --pcap instead.",
        )
    kind, form = _SECTIONS[start]
    if not _FORMS[form].fullmatch(rest):
        raise BadInput(
            f"the section of {workload.entry}, {workload.section}, does not say where to attach it",
            f"Add --type SECTION={start}/{form}, where SECTION is its name in the object.",
        )
    target, _, offset = rest.partition("+")
    return Hook(kind, f"__x64_sys_{target}" if start.endswith("syscall") else target, int(offset or "0", 0))


def _attach_path(workload: Workload) -> str:
    """Name the cgroup or the namespace that the entry attaches to, or give "" if it is of another type."""
    if workload.section.startswith(("cgroup", "lsm_cgroup", "sockops")):
        return _ROOT_CGROUP
    return _NETWORK if workload.program_type == "sk_lookup" else ""
