"""Holding what a kernel did in a case against the model."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tcprof_bpf.cases import journal, model
from tcprof_bpf.cases.case import CallStep, Case
from tcprof_bpf.cases.journal import Journal
from tcprof_bpf.cases.model import Counting, ExpectedMark
from tcprof_core.documents.verification import LIMIT, Behaviour

Release = tuple[int, int]

#: 116e04ba1459 ("bpf, x64: Fix tailcall hierarchy").
_SHARED_SINCE = (6, 12)
#: ff672c67ee76 ("bpf, x86: Fix tail call count offset calculation on bpf2bpf call").
_ODD_FRAMES_SINCE = (5, 19)
_DAMAGE = {
    journal.LOST_CONTEXT: (Behaviour.CONTEXT, "a program gets something other than the context"),
    journal.LOST_REGISTERS: (Behaviour.REGISTERS, "a function finds its r6 to r9 changed"),
    journal.LOST_ARENA: (Behaviour.REGISTERS, "a function finds its arena's base register changed"),
    journal.LOST_STACK: (Behaviour.STACK, "a function finds its stack changed"),
}
_LIMITS = (Behaviour.LIMIT, Behaviour.SUBPROGRAM_LIMIT, Behaviour.SHARED_COUNT)
#: A filled slot that falls through after this many calls is put down to the limit.
_MANY_CALLS = 8


class CaseFault(NamedTuple):
    check: Behaviour
    what: str
    #: Released kernels before this one have the fault.
    fixed_in: Release | None = None


def judge(case: Case, journals: Sequence[Journal]) -> tuple[CaseFault | None, set[Behaviour]]:
    """Return the fault that the journals of a case's runs show, if any, and the checks that it tried."""
    required = list(model.runs(case, Counting()))
    tried = {expected.check for run in required for expected in run}
    tried |= {Behaviour.CONTEXT, Behaviour.REGISTERS, Behaviour.NO_CRASH}
    if damage := [offset for run in journals for offset in run.damage]:
        return CaseFault(*_DAMAGE[min(damage)]), tried
    if _agreement(required, journals) is None:
        return None, tried
    differences = []
    for shared, *empty_counts in itertools.product((True, False), (False, True), (False, True)):
        allowed = list(model.runs(case, Counting(shared, *empty_counts)))
        if (agreed := _agreement(allowed, journals)) is None:
            copied = "calls that a subprogram made stop counting once it has returned"
            return None if shared else CaseFault(Behaviour.SHARED_COUNT, copied, _SHARED_SINCE), tried
        differences.append((agreed, allowed))
    # The way of counting that explains the most is taken for the kernel's.
    (run, index), allowed = max(differences, key=lambda difference: difference[0])
    fault = _difference(allowed[run], journals[run].marks, index)
    if fault.check in (*_LIMITS, Behaviour.CHAIN) and _has_odd_caller(case, allowed[run][:index]):
        wrong = f"{fault.what}, after a caller whose stack is not a multiple of 8 bytes"
        return CaseFault(Behaviour.SUBPROGRAM_LIMIT, wrong, _ODD_FRAMES_SINCE), tried
    return fault, tried


def _agreement(runs: Sequence[list[ExpectedMark]], journals: Sequence[Journal]) -> tuple[int, int] | None:
    """Return the run and the index of the first mark that differs, or None if none does."""
    for number, (run, written) in enumerate(zip(runs, journals, strict=True)):
        marks = [expected.mark for expected in run]
        if marks != written.marks:
            pairs = enumerate(zip(marks, written.marks, strict=False))
            return number, next((index for index, (a, b) in pairs if a != b), len(marks) - 1)
    return None


def _difference(run: Sequence[ExpectedMark], marks: Sequence[int], index: int) -> CaseFault:
    """Name the fault behind the first mark of a run that is not the expected one."""
    expected, mark = run[index], marks[min(index, len(marks) - 1)]
    site, check = expected.site, expected.check
    entered = mark >> 8 if mark & 0xFF == journal.ENTERED else None
    if site is None or site.skipped:
        return CaseFault(check, f"a run reaches the mark {mark:#05x}, where {expected.mark:#05x} is due")
    did = "falls through" if entered is None else f"runs program {entered}"
    if check in _LIMITS:
        return CaseFault(check, f"a loop goes on after {LIMIT} calls")
    if check is not Behaviour.CHAIN:
        which = "beyond the bounds" if check is Behaviour.BOUNDS else "empty"
        went = "goes astray" if entered is None else did
        return CaseFault(check, f"a call to {site.slot}, which is {which}, {went}")
    if entered is None and expected.calls >= _MANY_CALLS and expected.mark in marks[:index]:
        in_subprogram = any(earlier & 0xF0 for earlier in marks[:index])
        limit = Behaviour.SUBPROGRAM_LIMIT if in_subprogram else Behaviour.LIMIT
        return CaseFault(limit, f"a loop stops after {expected.calls} calls, not {LIMIT}")
    return CaseFault(check, f"a call to {site.slot}, which holds program {expected.mark >> 8}, {did}")


def _has_odd_caller(case: Case, run: Sequence[ExpectedMark]) -> bool:
    entered = {expected.mark for expected in run}
    return any(
        function.frame % 8 and journal.mark(program.number, step.function.number, journal.ENTERED) in entered
        for program in case.programs
        for function in program.main.walk()
        for step in function.steps
        if isinstance(step, CallStep)
    )
