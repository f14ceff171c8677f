"""`rulesets`: the same XDP rules as a chain of programs and as one, on each kernel."""

from collections.abc import Sequence
from pathlib import Path

from tcprof.engine import resolve
from tcprof.engine.run import check_seconds, runnable
from tcprof_bpf.rulesets import builds
from tcprof_core import progress
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.errors import BadInput
from tcprof_profile.in_kernel import rulesets_plan
from tcprof_profile.in_kernel.rulesets import measure
from tcprof_profile.in_kernel.rulesets_plan import RulesetsPlan

#: Rulesets and rules: the baseline, and the two cases of Joly and Serman's paper.
DEFAULT_CASES = ((1, 1), *builds.PAPER_CASES)
#: Seconds of timing for each kernel.
DEFAULT_BUDGET_S = 10.0


def cases_for(rulesets: int | None, rules: int | None) -> Sequence[tuple[int, int]]:
    """The cases that `--rulesets` and `--rules` ask for. One without the other takes it from 20 x 1."""
    if rulesets is None and rules is None:
        return DEFAULT_CASES
    usual_rulesets, usual_rules = builds.PAPER_CASES[0]
    return [(usual_rulesets if rulesets is None else rulesets, usual_rules if rules is None else rules)]


def rulesets(
    specs: Sequence[str] = ("host",),
    cases: Sequence[tuple[int, int]] = DEFAULT_CASES,
    *,
    keys: str = "direct",
    seed: int = 1,
    pcap: Path | None = None,
    packets: int | None = None,
    budget_s: float | None = None,
    cpu_id: int | None = None,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
) -> RulesetsResult:
    """Time each case of (rulesets, rules) on each kernel, for about `budget_s` seconds in all.

    `packets` is how many to generate, or the most to take from `pcap`. If only some kernels fail, the
    result holds what was finished and is not `complete`. Ctrl-C raises `Unfinished`.
    """
    check_seconds("--budget", budget_s)
    if any(rules < 1 for _, rules in cases):
        raise BadInput("a ruleset needs at least one rule", "Give --rules 1 or more.")
    kernels = runnable(specs, access)
    drawn = [builds.generate(count, rules, seed) for count, rules in cases]
    traffic = rulesets_plan.traffic(pcap, packets, seed)
    with progress.task("compiling the rulesets"):
        pairs = [rulesets_plan.compile_both(rules, keys) for rules in drawn]
        empty = builds.workload(builds.generate(1, 0), "merged", name="empty")
    each_s = budget_s / len(kernels) if budget_s else DEFAULT_BUDGET_S
    plan = RulesetsPlan(pairs, empty, traffic, pcap.name if pcap else "generated", keys, seed, each_s, cpu_id)
    return measure(kernels, plan)
