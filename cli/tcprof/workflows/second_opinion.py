"""What the JIT images say, where two separate runs are too noisy for a verdict."""

import dataclasses

from msgspec.structs import replace

from tcprof.workflows import run, sides
from tcprof.workflows.compare import compare_timed
from tcprof_analyze.regressions import gates
from tcprof_analyze.regressions.gates import Judgement
from tcprof_core.documents.measurement import Series
from tcprof_core.documents.recording import OBJECT, Recording
from tcprof_core.errors import CannotMeasure, TcprofError
from tcprof_jit.diff.changes import diff


def second_opinion(
    first: Judgement,
    a: tuple[sides.Side, Series],
    b: tuple[sides.Side, Series],
    limit: float,
    settings: run.RunSettings,
) -> tuple[list[Judgement], list[str]]:
    """`first`, saying whether the code is the same, then a judgement by replay if it is not; and warnings.

    Replay cannot see a cost outside the code, so it never takes the place of `first`.
    """
    shape = b[1].shape
    try:
        recordings = [_only(side.recording, series.shape, shape) for side, series in (a, b)]
        first = replace(first, same_code=_same_code(recordings[0], recordings[1], shape))
        if first.same_code:
            return [first], []
        if shape != OBJECT:
            settings = dataclasses.replace(settings, depths=",".join(map(str, b[1].curves()[0])))
        timed = sides.replay_recordings(recordings[0], recordings[1], [shape], settings)
        if timed.b[0].emulated:
            raise CannotMeasure("this machine is itself emulated")
    except TcprofError as error:
        return [first], [f"the {shape} shape got no second judgement by replay, as {error.message}."]
    report = compare_timed(timed)
    here, there = timed.b[0].machine.cpu, b[1].machine.cpu
    if here != there:
        report.warnings.append(f"the second judgement is of this CPU ({here}), and the first of {there}.")
    second = gates.by_time(report.comparisons[0], limit)
    return [first, replace(second, label=first.label, how=gates.How.SECOND, same_code=False)], report.warnings


def _only(recording: Recording, timed: str, name: str) -> Recording:
    """The shape that was timed, as `name`: one shape may be held against another."""
    return replace(recording, shapes={name: recording.shape(timed)}, rejected={})


def _same_code(a: Recording, b: Recording, shape: str) -> bool:
    """The same images do other work if the packet or its path differs."""
    one, other = ((found.packet, found.slots, found.retvals) for found in (a.shape(shape), b.shape(shape)))
    return one == other and diff(a, b).identical
