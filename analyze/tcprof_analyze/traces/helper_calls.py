"""Which helper call each step of a trace is part of, and the map that the call works on."""

import errno
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tcprof_analyze.traces.stacks import StepContext, function_name
from tcprof_core import packet_path
from tcprof_core.documents.trace import REGISTERS, Trace, TracedRun
from tcprof_jit.image import traced

TAIL_CALL = "bpf_tail_call"
#: The helpers that take a map, by the register that holds it. Without BTF, they go by the kernel's names.
_MAP_IN = {
    "rdi": re.compile(
        r"bpf_map_.*|.*_elem|.*_storage_(get|delete)|bpf_(xdp_)?redirect_map|bpf_get_local_storage"
        r"|bpf_ringbuf_(output|reserve|reserve_dynptr|query)|bpf_user_ringbuf_drain"
    ),
    "rsi": re.compile(
        r"bpf_(perf_event|skb|xdp|skb_event|xdp_event)_output|bpf_get_stackid|bpf_skb_under_cgroup"
        r"|bpf_sk_redirect_(map|hash)|bpf_timer_init"
    ),
}
#: These take a record that was reserved in a ring buffer.
ENDS_RECORD = re.compile(r"bpf_ringbuf_(submit|discard)(_dynptr)?")
UNKNOWN_MAP = "[unknown map]"
#: The helpers that can fail, by how they say so. A map lookup that misses has done its work.
_GIVES_ERRNO = re.compile(
    r".*_(update|delete|push|pop|peek)_elem|.*_output|bpf_(l[34]_csum_replace|clone_redirect|sk_assign)"
    r"|bpf_(skb|xdp)_(adjust|change|store|load|pull|vlan|[gs]et_tunnel)_\w+|bpf_probe_read\w*"
    r"|bpf_ringbuf_reserve_dynptr|bpf_(skb_|xdp_)?fib_lookup"
)
_GIVES_POINTER = re.compile(r"bpf_ringbuf_reserve|bpf_skc?_lookup_(tcp|udp)")
_FIB_RESULTS = (
    *("BLACKHOLE", "UNREACHABLE", "PROHIBIT", "NOT_FWDED", "FWD_DISABLED"),
    *("UNSUPP_LWT", "NO_NEIGH", "FRAG_NEEDED", "NO_SRC_ADDR"),
)
#: The kernel's names. Python prefers an alias for two of them, and lacks the one that is internal.
_ERRORS = {**errno.errorcode, 35: "EDEADLK", 95: "EOPNOTSUPP", 524: "ENOTSUPP"}
_MAX_ERRNO, _XDP_REDIRECT = 4095, 4


@dataclass(eq=False)
class HelperCall:
    """One call, as it was made: two that are alike are not equal."""

    helper: str
    #: Empty if it takes none. A map that was found in the map `outer` is "outer[]".
    map: str
    #: The step at which it is made.
    start: int = 0
    #: Both are set once it has returned. `end` is the first step after it.
    returned: int | None = None
    end: int | None = None

    @property
    def is_lookup(self) -> bool:
        return self.helper.endswith(("lookup_elem", "lookup_percpu_elem"))

    @property
    def missed(self) -> bool:
        return self.is_lookup and self.returned == 0

    @property
    def number(self) -> int | None:
        """What it returned, with a sign. A helper that returns an int may leave the upper half as it was."""
        if self.returned is None:
            return None
        half = 1 << (31 if _GIVES_ERRNO.fullmatch(self.helper) else 63)
        return (self.returned + half) % (2 * half) - half

    @property
    def failure(self) -> str:
        """The value that the helper returned, if that value means failure."""
        if self.returned is None:
            return ""
        # Before Linux 6.4, a map's own code returns an int.
        value = (self.returned + (1 << 31)) % (1 << 32) - (1 << 31)
        if _GIVES_ERRNO.fullmatch(self.helper) and -_MAX_ERRNO <= value < 0:
            return f"-{_ERRORS.get(-value, -value)}"
        if self.helper in ("bpf_redirect_map", "bpf_xdp_redirect_map") and value != _XDP_REDIRECT:
            return packet_path.action(value, "xdp")
        if self.helper.endswith("fib_lookup") and 0 < value <= len(_FIB_RESULTS):
            return f"BPF_FIB_LKUP_RET_{_FIB_RESULTS[value - 1]}"
        return "NULL" if _GIVES_POINTER.fullmatch(self.helper) and not self.returned else ""


class _Calls:
    """Reads each call's map and result from the registers."""

    def __init__(self, trace: Trace, run: TracedRun) -> None:
        self._registers = run.registers
        self._maps = {int(address): name for name, address in trace.maps.items()}
        #: The calls under way, by where they end, and the ring buffer of each record.
        self._awaited: dict[int, HelperCall] = {}
        self._records: dict[int, str] = {}

    def _value(self, step: int, register: str) -> int:
        return int(self._registers[step, REGISTERS.index(register)])

    def begin(self, step: int, helper: str, end: int) -> HelperCall:
        register = next((name for name, helpers in _MAP_IN.items() if helpers.fullmatch(helper)), None)
        name = self._maps.get(self._value(step, register), UNKNOWN_MAP) if register else ""
        if ENDS_RECORD.fullmatch(helper):
            name = self._records.get(self._value(step, "rdi"), UNKNOWN_MAP)
        elif helper == "bpf_ringbuf_reserve_dynptr":
            self._records[self._value(step, "rcx")] = name
        self._awaited[end] = HelperCall(helper, name, step)
        return self._awaited[end]

    def arrive(self, step: int, address: int) -> None:
        if call := self._awaited.pop(address, None):
            call.returned, call.end = self._value(step, "rax"), step
            if call.map and call.is_lookup:
                self._maps.setdefault(call.returned, f"{call.map}[]")
            elif call.helper == "bpf_ringbuf_reserve":
                self._records[call.returned] = call.map


def of_steps(trace: Trace, run: TracedRun, contexts: Sequence[StepContext]) -> Iterator[HelperCall | None]:
    """Give each step its helper call. A call includes code inlined for it, but not a BPF callback."""
    decoded, calls = traced.decode(run), _Calls(trace, run)
    # The latest call of each place, by where that starts and by each of its instructions.
    latest: dict[int, HelperCall] = {}
    for step, (address, context) in enumerate(zip(run.addresses, contexts, strict=True)):
        if context.in_kernel:
            yield latest.get(context.bpf_address)
            continue
        calls.arrive(step, address)
        place, instruction = context.place, decoded[address]
        if place and place.helper and place.helper != TAIL_CALL:
            if address == place.address or place.address not in latest:
                latest[place.address] = calls.begin(step, place.helper, place.address + place.size)
            latest[address] = latest[place.address]
        elif instruction.is_call_near:
            target = trace.function_at(instruction.near_branch_target)
            if target and not target.program and not traced.is_thunk(target.name):
                latest[address] = calls.begin(step, function_name(trace, target.address), instruction.next_ip)
        yield latest.get(address)
