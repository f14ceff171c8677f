"""What to give the guest so that a helper call that failed would succeed."""

import re

from tcprof_analyze.traces.helper_calls import HelperCall

_IN_SCRIPT = "to the script of --prepare"
#: A pattern for the helper's name, one for its failure, and what to add. The first that fits is taken.
_REMEDIES = (
    (
        r".*fib_lookup",
        r".*FWD_DISABLED",
        f"Add `sysctl -w net.ipv4.ip_forward=1`, or net.ipv6.conf.all.forwarding=1, {_IN_SCRIPT}.",
    ),
    (r".*fib_lookup", r".*NO_NEIGH", f"Add `ip neighbour add ADDRESS lladdr MAC dev DEVICE` {_IN_SCRIPT}."),
    (r".*fib_lookup", r".*FRAG_NEEDED", f"Add `ip link set DEVICE mtu BYTES` {_IN_SCRIPT}."),
    (r".*fib_lookup", r".*NO_SRC_ADDR", f"Add `ip address add ADDRESS dev DEVICE` {_IN_SCRIPT}."),
    (
        r".*fib_lookup",
        r".*(NOT_FWDED|UNREACHABLE)",
        f"Add a device that is up, and a route through it with `ip route add`, {_IN_SCRIPT}.",
    ),
    (
        r".*fib_lookup|bpf_clone_redirect",
        r"-ENODEV",
        f"Add `ip link add NAME index IFINDEX type veth` {_IN_SCRIPT}.",
    ),
    (r"bpf_skc?_lookup_tcp", r"NULL", f"Add `listen tcp ADDRESS PORT` {_IN_SCRIPT}."),
    (r"bpf_sk_lookup_udp", r"NULL", f"Add `listen udp ADDRESS PORT` {_IN_SCRIPT}."),
    (r"bpf_(xdp_)?redirect_map", r".*", "Fill the map with --map. A devmap's devices come from --prepare."),
    (r".*_update_elem", r"-E2BIG", "Give the map more room with --max-entries."),
)


def remedy(call: HelperCall) -> str:
    """Say in a sentence what to add for a call that failed, or give "" if the fault is not the guest's."""
    fitting = (
        text
        for helper, failure, text in _REMEDIES
        if call.failure and re.fullmatch(helper, call.helper) and re.fullmatch(failure, call.failure)
    )
    return next(fitting, "")
