"""What a case must do: a model of tail calls, which gives the marks that each run must leave."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tcprof_bpf.cases import journal
from tcprof_bpf.cases.case import (
    ArraySlot,
    AttachEvent,
    CallStep,
    Case,
    CaseFunction,
    CaseProgram,
    EmptyEvent,
    FillEvent,
    KeyForm,
    LoadEvent,
    RunEvent,
    TailCallStep,
    ThrowStep,
)
from tcprof_core.documents.verification import LIMIT, Behaviour


class Counting(NamedTuple):
    """How a kernel counts calls."""

    #: False if a subprogram works on a copy of the count, which is a fault.
    shared: bool = True
    #: Whether a call to an empty slot counts, at a direct and at an indirect site. Either is correct.
    empty_direct: bool = False
    empty_indirect: bool = False


class ExpectedMark(NamedTuple):
    mark: int
    #: The check that fails if the kernel leaves another.
    check: Behaviour
    #: The tail call that decides this mark, if one does, and the count before it.
    site: TailCallStep | None = None
    calls: int = 0


@dataclass
class _LoadedCopy:
    program: CaseProgram
    fuel: int
    hooks: set[int] = field(default_factory=set)


class _Thrown(Exception):
    pass


def runs(case: Case, counting: Counting) -> Iterator[list[ExpectedMark]]:
    """Yield the marks of each run in a case's history."""
    loaded: dict[int, _LoadedCopy] = {}
    slots: dict[ArraySlot, _LoadedCopy] = {}
    for event in case.history:
        match event:
            case LoadEvent(number):
                program = case.program(number)
                loaded[number] = _LoadedCopy(program, journal.fuel_burnt(case, program))
            case FillEvent(slot, number):
                slots[slot] = loaded[number]
            case EmptyEvent(slot):
                slots.pop(slot, None)
            case AttachEvent(number):
                loaded[number].hooks.add(journal.hook_mark(event))
            case RunEvent(number):
                yield _ModelRun(case, slots, counting).start(loaded[number])


class _ModelRun:
    def __init__(self, case: Case, slots: dict[ArraySlot, _LoadedCopy], counting: Counting) -> None:
        self.case, self.slots, self.counting = case, slots, counting
        self.marks: list[ExpectedMark] = []
        self.calls = self.fuel = 0
        #: Which check the limit falls under, given what the run has done so far.
        self.limit = Behaviour.LIMIT

    def start(self, copy: _LoadedCopy) -> list[ExpectedMark]:
        # A tail call jumps past the trampoline of a main function, so only the first program's runs.
        self._hook(copy, 0, journal.FENTRY)
        returned = self._enter(copy)
        self._hook(copy, 0, journal.FEXIT)
        return [*self.marks, ExpectedMark(returned, Behaviour.STACK)]

    def _enter(self, copy: _LoadedCopy, site: TailCallStep | None = None) -> int:
        number = copy.program.number
        entered = journal.mark(number, 0, journal.ENTERED)
        self.marks.append(ExpectedMark(entered, Behaviour.CHAIN, site, self.calls - 1))
        self.fuel += copy.fuel
        if self.fuel > journal.ALL_FUEL:
            return journal.mark(number, 0, journal.OUT_OF_FUEL)
        try:
            return self._body(copy, copy.program.main)
        except _Thrown:
            return journal.mark(number, 0, journal.THREW)

    def _body(self, copy: _LoadedCopy, function: CaseFunction) -> int:
        number = copy.program.number
        for position, step in enumerate(function.steps, 1):
            if isinstance(step, TailCallStep):
                if (check := self._obstacle(step)) is None:
                    self.calls += 1
                    return self._enter(self.slots[step.slot], step)
                fell_through = journal.mark(number, function.number, position)
                self.marks.append(ExpectedMark(fell_through, check, step, self.calls))
            elif isinstance(step, CallStep):
                self._call(copy, step)
            elif isinstance(step, ThrowStep):
                raise _Thrown
        return journal.mark(number, function.number, journal.RETURNED)

    def _obstacle(self, site: TailCallStep) -> Behaviour | None:
        """Return the check that makes a tail call fall through, or None if the call is made."""
        if site.skipped:
            return Behaviour.CHAIN
        if not self.case.in_bounds(site.slot):
            return Behaviour.BOUNDS
        if site.slot not in self.slots:
            is_direct = site.form is KeyForm.CONSTANT
            self.calls += self.counting.empty_direct if is_direct else self.counting.empty_indirect
            return Behaviour.EMPTY_SLOT
        return self.limit if self.calls >= LIMIT else None

    def _call(self, copy: _LoadedCopy, step: CallStep) -> None:
        function, calls_before = step.function, self.calls
        if self.limit is Behaviour.LIMIT and step.how == "subprogram":
            self.limit = Behaviour.SUBPROGRAM_LIMIT
        self._hook(copy, function.number, journal.FENTRY)
        entered = journal.mark(copy.program.number, function.number, journal.ENTERED)
        self.marks.append(ExpectedMark(entered, Behaviour.STACK))
        returned = self._body(copy, function)
        self._hook(copy, function.number, journal.FEXIT)
        if step.how == "subprogram":
            self.marks.append(ExpectedMark(returned, Behaviour.STACK))
        if not self.counting.shared:
            self.calls = calls_before
        elif self.calls > calls_before:
            self.limit = Behaviour.SHARED_COUNT

    def _hook(self, copy: _LoadedCopy, function: int, position: int) -> None:
        if (mark := journal.mark(copy.program.number, function, position)) in copy.hooks:
            self.marks.append(ExpectedMark(mark, Behaviour.CHAIN))
