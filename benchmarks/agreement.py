"""Whether repeated runs of `explain` and `replay` agree, quiet and with the other core busy.

Usage: agreement.py [RUNS]. Each of the runs, 10 by default, takes about 35 s.
"""

import itertools
import os
import statistics
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from harness import report

from tcprof import api
from tcprof.engine import flame
from tcprof_analyze.explanation.findings import Explanation
from tcprof_analyze.explanation.reasons import is_most
from tcprof_analyze.present.numbers import with_margin
from tcprof_analyze.regressions.results import within
from tcprof_core import tools
from tcprof_core.estimates import Estimate
from tcprof_flame import annotate

PAIR = "v5.9", "v6.12"


@contextmanager
def other_core_busy() -> Iterator[None]:
    """Keep the first CPU busy. Replay takes the second."""
    cpu = str(min(os.sched_getaffinity(0)))
    with tools.spawn(["taskset", "-c", cpu, "sha256sum", "/dev/zero"]) as process:
        try:
            yield
        finally:
            process.kill()


def verdicts(explanation: Explanation) -> str:
    causes = [
        f"{finding.hazard}{' (the cause)' if is_most(finding.recovered_share) else ''}"
        for finding in explanation.findings
    ]
    cleared, untested = (
        sorted(suspect.hazard for suspect in listed) for listed in (explanation.cleared, explanation.untested)
    )
    return f"slower: {explanation.slower}; causes: {causes}; ruled out: {cleared}; untested: {untested}"


def overlapping(pairs: Sequence[tuple[Estimate, Estimate]]) -> float:
    return 100 * statistics.fmean(a.low <= b.high and b.low <= a.high for a, b in pairs)


def report_agreement(name: str, gaps: Sequence[tuple[Estimate, Estimate]]) -> None:
    """Report how often runs agree. Two 95% intervals of one quantity overlap about 99 times in 100."""
    every = [gap for pair in gaps for gap in pair]
    values = [gap.value for gap in every]
    margin = statistics.median(gap.margin for gap in every)
    print(
        f"{name}: gaps from {min(values):.2f} to {max(values):.2f} ns, with a median margin of {margin:.2f}"
    )
    report(f"{name}: explain agrees with the replay after it, %", overlapping(gaps), at_least=100)
    report(f"{name}: any two runs agree, %", overlapping(list(itertools.combinations(every, 2))), at_least=95)
    explained, replayed = (
        statistics.fmean(gap.value for gap in column) for column in zip(*gaps, strict=True)
    )
    report(f"{name}: explain's mean gap over replay's", explained / replayed)


def main(runs: int) -> None:
    gaps: dict[str, list[tuple[Estimate, Estimate]]] = {"quiet": [], "busy": []}
    seen: Counter[str] = Counter()
    for _ in range(runs):
        for name, load in ("quiet", nullcontext), ("busy", other_core_busy):
            with load():
                explanation = api.findings(api.explain(*PAIR))
                [compared] = within(api.replay(PAIR), "the replay").comparisons
            assert explanation.costs
            gaps[name].append((explanation.costs.gap_ns, compared.difference))
            seen[verdicts(explanation)] += 1
            explained, replayed = map(with_margin, gaps[name][-1])
            print(f"{name}: explain {explained}, replay {replayed}", flush=True)
    for name, pairs in (*gaps.items(), ("both", [*gaps["quiet"], *gaps["busy"]])):
        report_agreement(name, pairs)
    for said, count in seen.most_common():
        print(f"{count} times: {said}")
    report("different sets of verdicts", len(seen), at_most=1)

    findings = api.findings(api.explain("v5.9", "v5.10")).findings
    named = findings[0].instructions if findings else []
    blamed = annotate.instruction_changes(flame.profile("v5.9"), flame.profile("v5.10"))[0].text
    report(f"flame blames `{blamed}`; explain names it too", blamed in named, at_least=1)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
