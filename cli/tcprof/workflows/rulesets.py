"""`rulesets`: the same XDP rules as a chain of programs and as one, on each kernel."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tcprof.workflows import resolve
from tcprof.workflows.run import check_seconds
from tcprof_bpf import capture
from tcprof_bpf.rulesets import builds, frames
from tcprof_core import progress
from tcprof_core.documents.rulesets import RulesetsCase, RulesetsResult
from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Kernel
from tcprof_profile.in_kernel.rulesets import Builds, RulesetsPlan, measure

#: Rulesets and rules: the baseline, and the two cases of Joly and Serman's paper.
DEFAULT_CASES = ((1, 1), *builds.PAPER_CASES)
#: Seconds of timing for each kernel.
DEFAULT_BUDGET_S = 10.0
GENERATED_PACKETS = 1000
CAPTURED_PACKETS = 10_000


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

    `packets` is how many to generate, or the most to take from `pcap`. After Ctrl-C, or if only
    some kernels fail, the result holds what was finished and is not `complete`.
    """
    check_seconds("--budget", budget_s)
    if any(rules < 1 for _, rules in cases):
        raise BadInput("a ruleset needs at least one rule", "Give --rules 1 or more.")
    specs = list(dict.fromkeys(specs))
    for spec in specs:
        resolve.runnable(spec, access)
    drawn = [builds.generate(count, rules, seed) for count, rules in cases]
    traffic = _traffic(pcap, packets, seed)
    with progress.task("compiling the rulesets"):
        pairs = [_compile(rules, keys) for rules in drawn]
        empty = builds.workload(builds.generate(1, 0), "merged", name="empty")
    each_s = budget_s / len(specs) if budget_s else DEFAULT_BUDGET_S
    plan = RulesetsPlan(pairs, empty, traffic, pcap.name if pcap else "generated", keys, seed, each_s, cpu_id)
    return _measure_all(specs, plan, access)


def _traffic(pcap: Path | None, packets: int | None, seed: int) -> capture.Sample:
    if pcap:
        with progress.task(f"reading {pcap}"):
            return capture.sample(pcap, packets or CAPTURED_PACKETS, seed)
    generated = frames.traffic(packets or GENERATED_PACKETS, seed)
    return capture.Sample(dict(enumerate(generated, 1)), len(generated))


def _compile(rules: builds.Rules, keys: str) -> Builds:
    size = f"{len(rules)}x{len(rules[0])}"
    with ThreadPoolExecutor() as pool:
        both = pool.map(
            lambda layout: builds.workload(rules, layout, keys, name=f"{layout}-{size}"), builds.LAYOUTS
        )
        return Builds(rules, *both)


def _measure_all(specs: Sequence[str], plan: RulesetsPlan, access: resolve.Access) -> RulesetsResult:
    needs = plan.needs()
    cases: list[RulesetsCase] = []

    def job(kernel: Kernel) -> None:
        with kernel.start(needs) as machine:
            measure(machine, kernel.label, plan, cases)

    try:
        outcomes = resolve.on_each(specs, job, access, timing=True)
    except KeyboardInterrupt:
        if not any(len(case.rounds) > 1 for case in cases):
            raise
        return RulesetsResult(cases=cases, complete=False)
    if not any(len(case.rounds) > 1 for case in cases):
        resolve.values(outcomes)
    failures = {outcome.spec: str(outcome.error) for outcome in outcomes if outcome.error}
    return RulesetsResult(cases=cases, failures=failures, complete=not failures)
