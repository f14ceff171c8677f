"""The search for faults in a running kernel, with generated cases."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from tcprof_bpf.cases import describing, generating, selftest, shrinking
from tcprof_bpf.cases.case import Case, Feature
from tcprof_core import files, progress
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.verification import IN_KERNEL, Behaviour, CaseCoverage, Observation
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.record import cache
from tcprof_jit.record.case_runner import CaseResult, CaseRunner, is_before
from tcprof_kernels.machine import Kernel, Machine

DEFAULT_SEED = 1

#: A real machine is checked anew by each command, so it gets few.
_REAL_MACHINE_CASES = 6
_BATCH = 20
_SHRINKING_S = 90
#: Once a kernel is known to be broken, this short a silence can count as a hang.
_SILENCE_S = 3
_MOST_TRAITS = 8
#: All that a real machine is given. A JIT that gets the rest wrong may well panic.
_HARMLESS = (Feature.SUBPROGRAMS,)
#: What may crash or hang released kernels before a fix.
_HARMS_BEFORE = {
    # f263a81451c1 ("bpf: Track subprog poke descriptors correctly and fix use-after-free").
    Feature.UNLOADING: (5, 14),
    # a657182a5c51 ("bpf: Don't use tnum_range on array range checking for poke descriptors").
    Feature.CONSTANTS_BEYOND: (6, 0),
    # 2b5dcb31a19a ("bpf, x64: Fix tailcall infinite loop").
    Feature.SUBPROGRAM_TRAMPOLINES: (6, 7),
}


class Effort(NamedTuple):
    seed: int = DEFAULT_SEED
    #: How long to search for, if that is longer than the default cases take.
    budget_s: float | None = None
    #: Whether to ignore a cached pass.
    refresh: bool = False


DEFAULT_EFFORT = Effort()


def in_kernel(
    kernel: Kernel, facts: KernelFacts, machine: Machine | None, effort: Effort = DEFAULT_EFFORT
) -> list[Observation]:
    """Give each check's result in a kernel. A broken one may leave `machine` dead. A guest's are cached."""
    passed = None if effort.budget_s else cache.path(kernel, "checks", effort.seed)
    if earlier := earlier_fault(kernel) or _read(None if effort.refresh else passed):
        return earlier
    with CaseRunner(kernel, facts, machine) as case_runner:
        observations = _CaseSearch(case_runner, effort).observations()
    # A full disk must not cost the result.
    with suppress(BadInput):
        if path := cache.fault_path(kernel) if has_fault(observations) else passed:
            files.write_atomic(path, msgspec.json.encode(observations), overwrite=True)
    return observations


def earlier_fault(kernel: Kernel) -> list[Observation]:
    """Give the results of a search that found a fault in this guest, with any seed. It outweighs a pass."""
    return _read(cache.fault_path(kernel))


def forget_fault(kernel: Kernel) -> None:
    if path := cache.fault_path(kernel):
        path.unlink(missing_ok=True)


def has_fault(observations: Sequence[Observation]) -> bool:
    return any(check.ok is False for check in observations)


def _read(path: Path | None) -> list[Observation]:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=list[Observation]) if path else []
    return []


class _CaseSearch:
    def __init__(self, case_runner: CaseRunner, effort: Effort) -> None:
        self.runner, self.effort = case_runner, effort
        self.label = case_runner.kernel.label
        self.left_out: dict[str, str] = {}
        self.refusals: Counter[str] = Counter()
        self.count = 0
        self.tried: set[Behaviour] = set()
        self.known: dict[Behaviour, Observation] = {}

    def observations(self) -> list[Observation]:
        with progress.task(f"searching {self.label} for faults"):
            failure = next((result for result in self._results() if self._counted(result).fails), None)
        self.left_out |= {f"{count} refused cases": reason for reason, count in self.refusals.items()}
        if failure:
            faults = self._faults(failure)
            why_not = "the search stopped at its first fault"
            self.tried = set()
        else:
            faults = self.known
            why_not = next(iter(self.refusals), "") if not self.count else ""
            why_not = f"the kernel refused the programs: {why_not}" if why_not else "no case bore on it"
        results = {
            name: Observation(name=name, ok=True, how=IN_KERNEL)
            if name in self.tried
            else Observation(name=name, ok=None, found=why_not)
            for name in Behaviour
        } | faults
        if self.count:
            coverage = CaseCoverage(cases=self.count, seed=self.effort.seed, left_out=self.left_out)
            results[Behaviour.NO_CRASH] = msgspec.structs.replace(
                results[Behaviour.NO_CRASH], search=coverage
            )
        return list(results.values())

    def _results(self) -> Iterator[CaseResult]:
        """Yield the results of a probe of each feature, and then of generated cases."""
        deadline = time.monotonic() + (self.effort.budget_s or 0)
        features = self._allowed_features()
        probes = self.runner.results([generating.probe(feature) for feature in (None, *features)])
        yield probes[0]
        if probes[0].refusal:
            return
        for feature, result in zip(list(features), probes[1:], strict=True):
            if result.refusal:
                self.left_out[feature] = "the kernel refuses them"
                features.remove(feature)
            elif result.fails:
                yield result
        cases = generating.cases(self.effort.seed, features)
        left = generating.FULL_DEAL if self.runner.kernel.is_guest else _REAL_MACHINE_CASES
        # The probes only showed what the kernel takes.
        self.count, self.tried = 0, set()
        while left > 0 or time.monotonic() < deadline:
            yield from self.runner.results(list(itertools.islice(cases, min(left, _BATCH) or _BATCH)))
            left = max(0, left - _BATCH)

    def _allowed_features(self) -> list[Feature]:
        # Each case's programs are unloaded in the end, which can harm an old kernel if they have subprograms.
        harmless = () if is_before(self.runner.facts, _HARMS_BEFORE[Feature.UNLOADING]) else _HARMLESS
        for feature in Feature:
            if not self.runner.kernel.is_guest and feature not in harmless:
                self.left_out[feature] = "they are only for guests"
            elif is_before(self.runner.facts, _HARMS_BEFORE.get(feature)):
                self.left_out[feature] = "they can crash released kernels of this age"
        return [feature for feature in Feature if feature not in self.left_out]

    def _counted(self, result: CaseResult) -> CaseResult:
        if result.refusal:
            self.refusals[result.refusal] += 1
            return result
        self.count += 1
        self.tried |= result.tried
        if result.known and (fault := result.fault) and fault.fixed_in:
            finding = "{}, as in released kernels before {}.{}".format(fault.what, *fault.fixed_in)
            known = Observation(name=fault.check, ok=True, how=IN_KERNEL, found=finding, known=True)
            self.known.setdefault(fault.check, known)
        return result

    def _faults(self, failure: CaseResult) -> dict[Behaviour, Observation]:
        """Report the smallest case's fault, and any crash of a larger one."""
        failures = [failure]
        deadline = time.monotonic() + _SHRINKING_S

        def fails(case: Case) -> bool:
            if time.monotonic() > deadline or not (result := self.runner.alone(case, _SILENCE_S)).fails:
                return False
            failures.append(result)
            return True

        if failure.case:
            # The fault stands even if no further guest boots.
            with suppress(CannotMeasure), progress.task(f"shrinking the case that {self.label} fails"):
                shrinking.shrink(failure.case, fails)
        smallest = _failed(failures[-1])
        faults = {Behaviour(smallest.name): smallest}
        for fault in (larger.fault for larger in reversed(failures)):
            if fault and fault.check is Behaviour.NO_CRASH:
                crash = Observation(
                    name=fault.check, ok=False, how=IN_KERNEL, found=f"in a larger case, {fault.what}"
                )
                faults.setdefault(fault.check, crash)
        return faults


def _failed(result: CaseResult) -> Observation:
    assert result.fault
    name, finding, case = result.fault.check, result.fault.what, result.case
    if case is None:
        return Observation(
            name=name, ok=False, how=IN_KERNEL, found=f"{finding}, though in no one case alone"
        )
    if traits := describing.traits(case)[:_MOST_TRAITS]:
        finding += f", given {' and '.join(filter(None, (', '.join(traits[:-1]), traits[-1])))}"
    return Observation(
        name=name,
        ok=False,
        how=IN_KERNEL,
        found=finding,
        case="\n".join(describing.lines(case)),
        selftest=selftest.source(case, f"{name}: {finding}."),
    )
