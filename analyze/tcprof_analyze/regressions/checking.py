"""The result of `check`."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from tcprof_analyze.regressions import changed_lines
from tcprof_analyze.regressions.changed_lines import UncoveredLine
from tcprof_analyze.regressions.gates import Judgement, Measure
from tcprof_analyze.traces import behaviour, scenarios
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.trace import Trace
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
    #: Those that each side's code ran with, by its name.
    mitigations: dict[str, Mitigations | None] = {}
    #: The changed source lines that no packet of any scenario ran, and that were thus not measured.
    uncovered: list[UncoveredLine] = []
    #: How packets return other values than in the baseline, which never passes.
    other_results: list[str] = []
    #: How they leave with other bytes, or leave other contents in the maps. These are among the warnings.
    other_effects: list[str] = []


def add_traces(check: Check, a: Trace, b: Trace) -> None:
    """Add what two traces show beside their figures: other behaviour, and changes that were not measured."""
    check.other_results = list(filter(None, [behaviour.other_results(a, b)]))
    check.other_effects = list(behaviour.other_effects(a, b))
    uncovered = changed_lines.uncovered(a, b)
    check.uncovered = uncovered or []
    if uncovered is None:
        check.warnings.append(
            "the bytecode differs, and which changed lines no packet ran is not known. That takes two builds "
            "compiled with -g, and traced by this release."
        )
    if unread := behaviour.unread_maps(a, b):
        check.warnings.append(f"these maps are too large to be compared: {', '.join(unread)}.")


def of_scenarios(by_scenario: Mapping[str, Check]) -> Check:
    """Join the checks of the scenarios. The worst decides, and a line is uncovered if none of them ran it."""
    checks = list(by_scenario.values())
    regression = any(check.regression for check in checks)
    return replace(
        checks[0],
        regression=regression,
        inconclusive=not regression and any(check.inconclusive or check.other_results for check in checks),
        checks=[
            replace(judgement, scenario=name or None)
            for name, check in by_scenario.items()
            for judgement in check.checks
        ],
        warnings=scenarios.merge_warnings({name: check.warnings for name, check in by_scenario.items()}),
        unseen=any(check.unseen for check in checks),
        uncovered=[line for line in checks[0].uncovered if all(line in check.uncovered for check in checks)],
        other_results=scenarios.merge_warnings(
            {name: check.other_results for name, check in by_scenario.items()}
        ),
        other_effects=scenarios.merge_warnings(
            {name: check.other_effects for name, check in by_scenario.items()}
        ),
    )
