"""Which helper call each step of a trace is part of, and the map that the call works on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tcprof_analyze.traces.stacks import StepContext, function_name
from tcprof_core.documents.trace import REGISTERS, Trace, TracedRun
from tcprof_jit.image import traced

_TAIL_CALL = "bpf_tail_call"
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
UNKNOWN_MAP = "[unknown map]"


@dataclass(frozen=True, eq=False)
class HelperCall:
    """One call, as it was made: two that are alike are not equal."""

    helper: str
    #: Empty if it takes none. A map that was found in the map `outer` is "outer[]".
    map: str


def of_steps(trace: Trace, run: TracedRun, contexts: Sequence[StepContext]) -> Iterator[HelperCall | None]:
    """A call takes in the code that the kernel inlined for it, but not a BPF callback that it runs."""
    decoded, registers = traced.decode(run), run.registers
    maps = {int(address): name for name, address in trace.maps.items()}
    # The latest call of each place, by where that starts and by each of its instructions.
    latest: dict[int, HelperCall] = {}
    results: dict[int, str] = {}

    def begin(step: int, helper: str, end: int) -> HelperCall:
        register = next((name for name, helpers in _MAP_IN.items() if helpers.fullmatch(helper)), None)
        name = maps.get(int(registers[step, REGISTERS.index(register)]), UNKNOWN_MAP) if register else ""
        if name and helper.endswith("lookup_elem"):
            results[end] = name
        return HelperCall(helper, name)

    for step, (address, context) in enumerate(zip(run.addresses, contexts, strict=True)):
        if context.in_kernel:
            yield latest.get(context.bpf_address)
            continue
        if outer := results.pop(address, None):
            maps.setdefault(int(registers[step, REGISTERS.index("rax")]), f"{outer}[]")
        place, instruction = context.place, decoded[address]
        if place and place.helper and place.helper != _TAIL_CALL:
            if address == place.address or place.address not in latest:
                latest[place.address] = begin(step, place.helper, place.address + place.size)
            latest[address] = latest[place.address]
        elif instruction.is_call_near:
            target = trace.function_at(instruction.near_branch_target)
            if target and not target.program and not traced.is_thunk(target.name):
                latest[address] = begin(step, function_name(trace, target.address), instruction.next_ip)
        yield latest.get(address)
