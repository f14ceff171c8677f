"""The first of an ordered list of sides at which a measure changes."""

import msgspec

from tcprof_analyze.regressions.gates import Judgement, Measure


class BisectionStep(msgspec.Struct, kw_only=True):
    """One kernel, held against the first."""

    kernel: str
    #: None if it was skipped.
    changed: bool | None
    checks: list[Judgement] = []
    reason: str = ""


class Bisection(msgspec.Struct, kw_only=True):
    measure: Measure
    min_change: float
    kernels: list[str]
    #: The first kernel known to differ from the start of the list, and the last before it that does not.
    first_changed: str | None
    last_unchanged: str
    #: Kernels between those two that had to be skipped: the change may be at one of them.
    undecided: list[str]
    #: The kernels that had to be started or asked, as opposed to read from disk.
    started: list[str]
    steps: list[BisectionStep]
    warnings: list[str]
