"""Whether one side has regressed from another."""

import msgspec

from tcprof_analyze.regressions.gates import Judgement, Measure


class Check(msgspec.Struct, kw_only=True):
    baseline: str
    kernel: str
    measure: Measure
    max_regression: float
    regression: bool
    #: No regression was shown, but one beyond the limit was not ruled out either.
    inconclusive: bool
    checks: list[Judgement]
    warnings: list[str]
    #: Some of the user's programs did not load, so their code was not judged.
    unseen: bool = False
