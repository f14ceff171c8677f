"""Find the costly instructions that were added anywhere on a packet's path, the kernel's code included."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tcprof_analyze.regressions import barriers, changed_lines
from tcprof_analyze.regressions.barriers import Barrier
from tcprof_analyze.regressions.gates import How, Judgement, Verdict
from tcprof_analyze.traces import behaviour, stacks
from tcprof_core.documents.trace import REGISTERS, Trace, TracedRun
from tcprof_jit.image import traced
from tcprof_jit.x86.operands import memory_operands, repeats

#: For each kind, how many a run has in each place. Those of a `rep` are its bytes.
_Census = dict[Barrier, Counter[str]]
_RCX = REGISTERS.index("rcx")


def added(a: Trace, b: Trace) -> tuple[list[Judgement], list[str]]:
    """Report a regression for each kind of barrier that a packet runs more of in `b`, and give warnings."""
    before = {run.number: _census(a, run) for run in a.runs}
    judged: dict[Barrier, Judgement] = {}
    warnings = []
    for run in b.runs:
        alike = behaviour.counterparts(run, b, a)
        grown = dict(_grown([before[other.number] for other in alike or a.runs], _census(b, run)))
        if alike != []:
            judged = grown | judged
        elif grown:
            warnings.append(
                f"packet {run.number} was stepped only in {b.name}, where it exceeds every stepped "
                f"packet of {a.name} in: {', '.join(judgement.label for judgement in grown.values())}."
            )
    return list((dict(_not_stepped(a, b)) | judged).values()), warnings


def _census(trace: Trace, run: TracedRun) -> _Census:
    decoded = traced.lines(run)
    lines, contexts = [decoded[at] for at in run.addresses], list(stacks.contexts(trace, run))
    finder = stacks.LineFinder(trace)

    def place(step: int) -> str:
        line, _ = finder.of(contexts[step].place) or (None, "")
        return f"{contexts[step].function}, at {line.place}" if line else contexts[step].function

    census: _Census = defaultdict(Counter)
    for step, kind in barriers.among(lines):
        census[kind][place(step)] += 1
    strings = {at for at, line in decoded.items() if repeats(line)}
    for step in (step for step, at in enumerate(run.addresses) if at in strings):
        rounds = int(run.registers[step, _RCX]) - int(run.registers[step + 1, _RCX])
        census[Barrier.REP][place(step)] += rounds * max(used.size for used in memory_operands(lines[step]))
    return census


def _grown(befores: Sequence[_Census], after: _Census) -> Iterator[tuple[Barrier, Judgement]]:
    most = {kind: max((before[kind] for before in befores), key=Counter.total) for kind in Barrier}
    # `lfence; jmp` is the cheaper mitigation that takes a retpoline's place.
    swapped = max(most[Barrier.RETPOLINE].total() - after[Barrier.RETPOLINE].total(), 0)
    for kind, before in most.items():
        if after[kind].total() > before.total() + (swapped if kind is Barrier.FENCE else 0):
            yield kind, _judgement(kind, before.total(), after[kind].total(), _new_place(before, after[kind]))


def _new_place(before: Counter[str], after: Counter[str]) -> str:
    """Choose the place that grew most in the function that did, since an edit moves the others' lines."""

    def in_function(places: Counter[str], place: str) -> int:
        return sum(n for other, n in places.items() if other.partition(",")[0] == place.partition(",")[0])

    return max(
        after, key=lambda at: (in_function(after, at) - in_function(before, at), after[at] - before[at])
    )


def _not_stepped(a: Trace, b: Trace) -> Iterator[tuple[Barrier, Judgement]]:
    """Find atomic operations on changed lines that ran. A rare packet may not have been stepped."""
    if not (a.declared and b.declared and a.covered and b.covered):
        return
    before, after = ([line for line in changed_lines.that_ran(side) if line.is_atomic] for side in (a, b))
    new = [line for line in changed_lines.changed(a, b) or () if line in after]
    if new and len(after) > len(before):
        where = f"{new[0].function}, at {new[0].place}"
        yield (
            Barrier.LOCKED,
            _judgement(Barrier.LOCKED, len(before), len(after), where, "lines with a locked instruction"),
        )


def _judgement(kind: Barrier, before: int, after: int, where: str, label: str = "") -> Judgement:
    counted = "bytes that a rep moves" if kind is Barrier.REP else f"{kind}s"
    return Judgement(
        label=label or f"{counted} in a packet",
        how=How.TRACE,
        baseline=before,
        candidate=after,
        verdict=Verdict.REGRESSION,
        added=kind,
        where=where,
    )
