"""The result of `check`."""

import msgspec

from tcprof_analyze.regressions.gates import Judgement, Measure
from tcprof_core.documents.verification import Verification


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
    #: The kernel fails a check of `verify`. That counts as a regression, and nothing was measured.
    broken: bool = False
    #: Of the kernel, not of the baseline.
    verification: Verification | None = None
