"""The checks that are made in a running kernel, with the programs of verify.bpf.c."""

import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tcprof_bpf import build
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import OnceReply, RejectedReply, of_kind
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import DEFAULT_PACKET
from tcprof_core.documents.verification import IN_KERNEL, Behaviour, Observation, decisive
from tcprof_core.errors import KernelPanic
from tcprof_jit.verify.replayed import loop_fault
from tcprof_kernels.machine import Machine

_TIMEOUT_S = 120
_HANDLE, _PACKET = "verify", "verify.packet"
_WHOLE, _PLAIN = "verify.o", "verify-plain.o"

_WITH_SOME_REGISTERS = [f"with_{used}{site}" for used in ("r7", "r7_r8", "r9") for site in ("", "_indirect")]
_WITH_SUBPROGRAMS = ("subprog", "subprog_indirect", "nested", "odd", "twice", "large_subprog")
_IN_ORDER = ("direct", "framed", "framed_indirect", "helper", "wide", "large_indirect", "again")
# As in verify.bpf.c: the slot that each program calls.
_SLOTS = {name: slot for slot, name in enumerate((*_IN_ORDER, *_WITH_SOME_REGISTERS, *_WITH_SUBPROGRAMS))}
_SLOTS["indirect"] = 300
_MOST_PROGRAMS = 41
_COUNT = 0xFF
_LOST = {
    Behaviour.REGISTERS: (1 << 8, "changes a caller's r6 to r9"),
    Behaviour.STACK: (1 << 9, "changes a caller's stack"),
    Behaviour.CONTEXT: (1 << 10, "passes on something other than the context"),
}


class _Scenario(NamedTuple):
    check: Behaviour
    #: The programs in the order of their calls. If the last is named before too, they loop.
    route: str
    #: Released kernels before this one fail it.
    fixed_in: tuple[int, int] | None = None

    @property
    def programs(self) -> list[str]:
        return self.route.split()

    @property
    def arrows(self) -> str:
        return " > ".join(self.programs)


_SCENARIOS = (
    *(_Scenario(Behaviour.EMPTY_SLOT, name) for name in ("direct", "indirect", "framed", "framed_indirect")),
    *(_Scenario(Behaviour.EMPTY_SLOT, name) for name in ("subprog", "subprog_indirect")),
    _Scenario(Behaviour.CHAIN, "direct indirect framed framed_indirect helper leaf"),
    _Scenario(Behaviour.CHAIN, "subprog_indirect subprog direct indirect framed framed_indirect helper leaf"),
    # Only a subprogram's caller sees the registers. Each run has one program, as two swaps would cancel.
    *(_Scenario(Behaviour.CHAIN, f"subprog {name} leaf") for name in _WITH_SOME_REGISTERS),
    # Each kind of site loops alone too: in a mix, another's test of the limit may hide that it has none.
    *(
        _Scenario(Behaviour.LIMIT, f"{name} {name}")
        for name in ("direct", "indirect", "framed", "framed_indirect", "large_indirect", "helper", "again")
    ),
    _Scenario(Behaviour.LIMIT, "framed framed_indirect helper direct indirect framed"),
    *(_Scenario(Behaviour.SUBPROGRAM_LIMIT, f"{name} {name}") for name in ("subprog", "subprog_indirect")),
    _Scenario(Behaviour.SUBPROGRAM_LIMIT, "subprog direct direct"),
    _Scenario(Behaviour.SUBPROGRAM_LIMIT, "subprog_indirect indirect indirect"),
    _Scenario(Behaviour.SUBPROGRAM_LIMIT, "direct subprog framed framed_indirect subprog_indirect direct"),
    _Scenario(Behaviour.SUBPROGRAM_LIMIT, "nested nested"),
    _Scenario(Behaviour.SUBPROGRAM_LIMIT, "large_subprog direct direct"),
    # ff672c67ee76 ("bpf, x86: Fix tail call count offset calculation on bpf2bpf call").
    _Scenario(Behaviour.SUBPROGRAM_LIMIT, "odd odd", (5, 19)),
    # 116e04ba1459 ("bpf, x64: Fix tailcall hierarchy").
    _Scenario(Behaviour.SHARED_COUNT, "twice twice", (6, 12)),
    _Scenario(Behaviour.SHARED_COUNT, "twice direct indirect direct", (6, 12)),
    _Scenario(Behaviour.BOUNDS, "wide leaf"),
    _Scenario(Behaviour.BOUNDS, "beyond"),
    # A slot that is emptied again.
    _Scenario(Behaviour.EMPTY_SLOT, "direct"),
)


@functools.cache
def files() -> dict[str, Path | bytes]:
    """Return the files that `in_kernel` needs in the machine's work folder, beside the runner."""
    source = build.PROGRAMS / "verify.bpf.c"
    whole, plain = build.compile_bpf(source, ["-DSUBPROGRAMS"]), build.compile_bpf(source)
    return {_WHOLE: whole, _PLAIN: plain, _PACKET: DEFAULT_PACKET}


def identity() -> bytes:
    """Return a cache key that changes with the checks' programs or scenarios."""
    return repr((files(), _SCENARIOS)).encode()


def crash(panic: KernelPanic, doing: str) -> Observation:
    reason = f"the kernel panicked as it ran {doing}: {panic.cause}"
    return Observation(name=Behaviour.NO_CRASH, ok=False, how=IN_KERNEL, found=reason)


def in_kernel(machine: Machine) -> list[Observation]:
    """Run every check in the kernel. If it crashes, return only that: the machine is then of no use."""
    release = machine.facts.release
    plain = [scenario for scenario in _SCENARIOS if set(scenario.programs).isdisjoint(_WITH_SUBPROGRAMS)]
    reason = "the programs could not count their calls without their context"
    for file, scenarios in (_WHOLE, _SCENARIOS), (_PLAIN, plain):
        try:
            replies = runner.execute(machine, _script(file, scenarios), timeout=_TIMEOUT_S)
        except KernelPanic as panic:
            # The kernel prints the name of the process, which `_script` changes before each run.
            routes = {f"{_HANDLE}-{n}": f"the route {route.arrows}" for n, route in enumerate(scenarios)}
            return [crash(panic, routes.get(panic.process, "the checks"))]
        if refusals := of_kind(replies, RejectedReply):
            reason = f"the kernel refused the programs: {runner.rejection_reason(refusals[0])}"
            continue
        runs = zip(scenarios, of_kind(replies, OnceReply), strict=True)
        seen = [observation for scenario, run in runs for observation in _judged(scenario, run, release)]
        break
    else:
        seen = []
    by_check = {name: [result for result in seen if result.name == name] for name in Behaviour}
    return [decisive(by_check[name] or [Observation(name=name, ok=None, found=reason)]) for name in Behaviour]


def _script(file: str, scenarios: Sequence[_Scenario]) -> Iterator[RunnerRequest]:
    yield requests.LoadObject(_HANDLE, file)
    held: dict[str, str] = {}
    for number, scenario in enumerate(scenarios):
        names = scenario.programs
        yield requests.NameProcess(f"{_HANDLE}-{number}")
        for caller, callee in itertools.pairwise(names):
            if held.get(caller) != callee:
                held[caller] = callee
                yield requests.FillSlot(_HANDLE, "slots", _SLOTS[caller], callee)
        if names[-1] not in names[:-1] and held.pop(names[-1], ""):
            yield requests.EmptySlot(_HANDLE, "slots", _SLOTS[names[-1]])
        yield requests.RunOnce(_HANDLE, names[0], _PACKET)


def _judged(scenario: _Scenario, run: OnceReply, release: str) -> Iterator[Observation]:
    if run.errno:
        finding = f"the kernel cannot test-run a program: {os.strerror(run.errno)}"
        yield from (Observation(name=name, ok=None, found=finding) for name in Behaviour)
        return
    names, calls = scenario.programs, (run.retval & _COUNT) - 1
    if run.retval >> 11:
        fault = f"returns {run.retval:#x}, which none of its programs does"
    elif names[-1] in names[:-1]:
        fault = loop_fault(calls, _MOST_PROGRAMS - 1)
    else:
        fault = "" if calls == len(names) - 1 else f"makes {calls} calls, not {len(names) - 1}"
    faults = {
        name: what if run.retval >> 11 == 0 and run.retval & flag else ""
        for name, (flag, what) in _LOST.items()
    }
    # Without its context, a program cannot count.
    if not faults[Behaviour.CONTEXT]:
        faults[scenario.check] = fault
    yield Observation(name=Behaviour.NO_CRASH, ok=True, how=IN_KERNEL)
    for name, what in faults.items():
        finding = what and f"the route {scenario.arrows} {what}"
        known = bool(what and name is scenario.check and _is_before(release, scenario.fixed_in))
        if known and scenario.fixed_in:
            finding += ", as in released kernels before {}.{}".format(*scenario.fixed_in)
        yield Observation(name=name, ok=known or not what, how=IN_KERNEL, found=finding, known=known)


def _is_before(release: str, fixed_in: tuple[int, int] | None) -> bool:
    """Return whether a release predates a fix. Nothing else tells it from a patch that undoes the fix."""
    version = re.match(r"(\d+)\.(\d+)", release)
    return bool(version and fixed_in and (int(version[1]), int(version[2])) < fixed_in)
