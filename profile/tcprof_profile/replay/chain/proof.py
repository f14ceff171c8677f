"""Showing that a chain does its work under replay, before any timing of it is kept."""

import itertools
import os
import random
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tcprof_core.documents.recording import ALTERNATIVES, OBJECT
from tcprof_core.errors import BadInput, TcprofError
from tcprof_jit.relink.portable import CALL_LIMIT, Chain, Unreplayable
from tcprof_jit.x86.trace import MemoryAccess, Trace
from tcprof_profile.replay.chain import surroundings, tracing
from tcprof_profile.replay.interface import Run
from tcprof_profile.replay.sandbox import placement, process
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.sandbox.harness import HarnessReply, HarnessStatus
from tcprof_profile.replay.sandbox.memory import Memory, Surroundings
from tcprof_profile.replay.sandbox.placement import Placement
from tcprof_profile.replay.sandbox.process import Sandbox

_MOST_GUESSES = 64


class Counts(NamedTuple):
    instructions_per_call: int
    taken_branches_per_call: int


@dataclass(eq=False)
class Proven(Run[Memory]):
    """A chain that returns, at every depth, what it returned in its kernel."""

    chain: Chain
    surroundings: Surroundings
    #: One run at full depth.
    trace: Trace

    @property
    def whole(self) -> int:
        return self.chain.depth

    def memory(self, where: Placement) -> Memory:
        return Memory(self.chain, self.surroundings, where)

    def check_report(self, setting: int, report: HarnessReply) -> None:
        if problem := _problem(self.chain, setting, report):
            raise problem

    def addresses(self, box: Sandbox[Memory]) -> list[int]:
        steps = tracing.trace(box, self.whole).checked()
        addresses = {place: address for address, (place, _) in box.memory.ops().items()}
        return [addresses[step.place] for step in steps]

    @cached_property
    def counts(self) -> Counts:
        """What one more call adds to a run. The deepest is left out, since the call limit ends it early."""
        shallow, deep = (1, min(self.whole, CALL_LIMIT - 1)) if self.whole > 1 else (0, 1)
        with _start(self.chain, self.surroundings) as box:
            short, long = (tracing.trace(box, depth).checked() for depth in (shallow, deep))
        taken = sum(step.taken for step in long) - sum(step.taken for step in short)
        return Counts(round((len(long) - len(short)) / (deep - shallow)), round(taken / (deep - shallow)))


def _start(chain: Chain, around: Surroundings) -> AbstractContextManager[Sandbox[Memory]]:
    anywhere = placement.shuffled(chain, random.Random(0))
    process.check_platform()
    return process.start(chain, around, anywhere, Conditions(min(os.sched_getaffinity(0))))


def _problem(chain: Chain, depth: int, report: HarnessReply) -> TcprofError | None:
    if report.status != HarnessStatus.DONE:
        return process.fault(chain, report, f"at depth {depth}")
    retval, expected = report.value & 0xFFFFFFFF, chain.retvals[depth]
    if retval != expected:
        return _mismatch(chain, f"returns {retval} at depth {depth}, where its kernel gave {expected}")
    return None


def _mismatch(chain: Chain, what: str) -> TcprofError:
    if chain.shape == OBJECT:
        return Unreplayable(f"under replay, {chain.title} {what}")
    return BadInput(f"under replay, {chain.title} {what}", "The recording is corrupt: record it again.")


def _attempt(chain: Chain, around: Surroundings) -> tuple[Trace, TcprofError | None]:
    with _start(chain, around) as box:
        run = tracing.trace(box, chain.depth)
        if run.problem:
            return run.steps, run.problem
        if run.calls != chain.depth:
            return run.steps, _mismatch(chain, f"makes {run.calls} calls, not {chain.depth}")
        for depth in range(chain.depth + 1):
            box.memory.select(depth)
            report = box.ask(box.memory.request(batches=1, repeats=1))
            if problem := _problem(chain, depth, report):
                break
    if report.status != HarnessStatus.DONE:
        # Only a trace tells which instruction it was, and whether that stood for a helper.
        with _start(chain, around) as box:
            problem = tracing.trace(box, depth).problem or problem
    return run.steps, problem


def prove_in(chain: Chain, around: Surroundings) -> Proven:
    """Prove a chain whose surroundings are known, as those of an edit are."""
    steps, problem = _attempt(chain, around)
    if problem:
        raise problem
    return Proven(chain, around, steps)


def _guesses(
    chain: Chain, arrays: Mapping[str, int], context: Mapping[MemoryAccess, int]
) -> Iterator[tuple[Proven, TcprofError | None]]:
    """Try the chain with each context that the fields read so far suggest."""
    around = Surroundings(arrays, context)
    steps, problem = _attempt(chain, around)
    # The reference chain reads only fields that are zero.
    fields = surroundings.fields_read(steps) if chain.shape == OBJECT else set()
    pointers = surroundings.pointers(chain, fields)
    if pointers.keys() - context.keys():
        yield from _guesses(chain, arrays, {**context, **pointers})
        return
    if unknown := [field for field in fields if field.size == 8 and field not in context]:
        problem = _unknown_field(chain, min(unknown))
    if chain.context_given and fields - pointers.keys():
        problem = Unreplayable(
            f"cannot replay {chain.title}: it reads its context, and the recording does not tell where "
            "this kernel keeps the fields that --context set"
        )
    yield Proven(chain, around, steps), problem
    for other in surroundings.alternatives(chain, context, fields):
        yield from _guesses(chain, arrays, other)


def _unknown_field(chain: Chain, field: MemoryAccess) -> Unreplayable:
    return Unreplayable(
        f"cannot replay {chain.title}: its path depends on the field at offset "
        f"{surroundings.offset(field):#x} of its context, and the recording does not tell what that holds"
    )


def prove(chain: Chain) -> Proven:
    """Find the surroundings in which the chain does what it did in its kernel."""
    attempts = (
        attempt for arrays in surroundings.array_choices(chain) for attempt in _guesses(chain, arrays, {})
    )
    outcomes = list(itertools.islice(attempts, _MOST_GUESSES))
    right = [proven for proven, problem in outcomes if problem is None]
    if not right:
        problems = [problem for _, problem in sorted(outcomes, key=lambda outcome: -len(outcome[0].trace))]
        raise next(filter(None, problems), _mismatch(chain, "does not hold the address of its prog array"))
    # Equal return values are no proof if two guesses reach them by different work.
    for other in right[1:]:
        if [step.place for step in other.trace] != [step.place for step in right[0].trace]:
            differing = other.surroundings.context.keys() ^ right[0].surroundings.context.keys()
            if differing:
                raise _unknown_field(chain, min(differing))
            raise Unreplayable(f"cannot replay {chain.title}: its prog arrays cannot be told apart")
    return right[0]


def trace_loop(proven: Proven) -> Trace:
    """Step through the chain looped back on itself, which only the call counter can stop.

    An alternative has no counter and no slot to loop through, so its run is the plain one.
    """
    if proven.chain.shape in ALTERNATIVES:
        return proven.trace
    looped = proven.chain.looped()
    with _start(looped, proven.surroundings) as box:
        run = tracing.trace(box, looped.depth, most_steps=(CALL_LIMIT + 2) * _longest_pair(proven.trace))
    if run.calls > CALL_LIMIT or (run.calls < CALL_LIMIT and not run.problem):
        calls = "more than 33" if run.calls > CALL_LIMIT else run.calls
        raise _mismatch(looped, f"makes {calls} calls when it is looped back on itself, not {CALL_LIMIT}")
    return run.checked()


def _longest_pair(trace: Trace) -> int:
    """Give more instructions than either of the first two programs takes, with its return."""
    return 100 + sum(step.call < 2 for step in trace)
