"""The path that a packet took through the user's programs, and what it returned, in words."""

from collections.abc import Mapping, Sequence

_XDP = ("ABORTED", "DROP", "PASS", "TX", "REDIRECT")
_TC = ("UNSPEC", "OK", "RECLASSIFY", "SHOT", "PIPE", "STOLEN", "QUEUED", "REPEAT", "REDIRECT", "TRAP")
_XDP_ACTIONS = {f"XDP_{name}": value for value, name in enumerate(_XDP)}
_TC_ACTIONS = {f"TC_ACT_{name}": value & 0xFFFFFFFF for value, name in enumerate(_TC, -1)}
_LWT_ACTIONS = {"BPF_OK": 0, "BPF_DROP": 2, "BPF_REDIRECT": 7, "BPF_LWT_REROUTE": 128}
_MOST_VALUES = 6

#: The return values that the kernel's headers name, by libbpf's name for the program type.
ACTIONS = {
    "xdp": _XDP_ACTIONS,
    "sched_cls": _TC_ACTIONS,
    "sched_act": _TC_ACTIONS,
    "netfilter": {"NF_DROP": 0, "NF_ACCEPT": 1},
    **dict.fromkeys(("lwt_in", "lwt_out", "lwt_xmit", "lwt_seg6local"), _LWT_ACTIONS),
}
#: Types whose programs take no packet. "tracing" is fentry, its kin, and tracepoints with BTF.
_RUN_ON_EVENTS = (
    *("kprobe", "tracepoint", "raw_tracepoint", "raw_tracepoint_writable", "tracing", "lsm", "sock_ops"),
    *("cgroup_sock", "cgroup_sock_addr", "cgroup_sockopt", "cgroup_sysctl", "cgroup_device"),
)
HOOK_LEFT_OUT = "The hook's own cost is left out: an event starts at the entry's first instruction."


def unit(program_type: str) -> str:
    """Name what one run of a program of this type is: a packet, or an event."""
    return "event" if program_type in _RUN_ON_EVENTS else "packet"


def a_run(unit: str) -> str:
    """Give a unit its article, as in "a packet" and "an event"."""
    return f"{'an' if unit == 'event' else 'a'} {unit}"


def action_name(returned: int | None, program_type: str) -> str | None:
    """Return the kernel's name for a return value, such as XDP_TX, or None if it has none."""
    return next((name for name, value in ACTIONS.get(program_type, {}).items() if value == returned), None)


def action(returned: int, program_type: str) -> str:
    """Return the name of a return value, or else its number."""
    return action_name(returned, program_type) or str(returned)


def percent(share: float) -> str:
    """Write a share so that it is never rounded to all or to none."""
    if 0 < share < 0.0001:
        return "under 0.01%"
    return "over 99.99%" if 0.9999 < share < 1 else f"{round(share * 100, 2):g}%"


def mix(shares: Mapping[str, float]) -> str:
    """Give the commonest return values with their shares, as in "XDP_TX 99.2%, XDP_DROP 0.8%"."""
    ranked = sorted(shares.items(), key=lambda named: -named[1])
    parts = [f"{name} {percent(share)}" for name, share in ranked]
    return ", ".join(parts[:_MOST_VALUES]) + (", and others" if len(parts) > _MOST_VALUES else "")


def describe(path: Sequence[str], returned: int | None, program_type: str, *, most: int | None = None) -> str:
    """Describe a packet's path in a sentence, or return "" if it was not traced.

    A path of more than `most` programs loses its middle.
    """
    steps = list(path)
    if most and len(steps) > most:
        steps[most // 2 : -(most // 2)] = [f"({len(steps) - most // 2 * 2} more)"]
    ended = "" if returned is None else f"returned {action(returned, program_type)}"
    if not steps:
        return ended and f"The {unit(program_type)}'s path is not known. It {ended}."
    went = f"went {' → '.join(steps)}" if len(steps) > 1 else f"made no tail call from {steps[0]}"
    return f"The {unit(program_type)} {went}{ended and ' and ' + ended}."
