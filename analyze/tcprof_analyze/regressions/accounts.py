"""A comparison together with what was compared: each kernel's build, its mitigations and its checks."""

import statistics
from collections.abc import Sequence

import msgspec

from tcprof_analyze.regressions.comparison import Comparisons
from tcprof_core.documents.facts import KernelFacts, cpu_name
from tcprof_core.documents.measurement import REPLAY, Measurement, Series
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.recording import BUILT_IN, Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.verification import Verification
from tcprof_jit.verify import verdict

#: The mitigations that change the JIT's code, or what that code costs.
_MITIGATIONS = (
    "spectre_v2",
    "retbleed",
    "spec_rstack_overflow",
    "indirect_target_selection",
    "spec_store_bypass",
)
NO_CODE = "the result holds no JIT code"


class KernelAccount(msgspec.Struct, kw_only=True):
    #: "A" or "B".
    side: str
    kernel: str
    release: str = ""
    #: The commit, with "-dirty" for uncommitted changes. These three are empty where they are not known.
    commit: str = ""
    config_sha256: str = ""
    image_sha256: str = ""
    #: As in /sys/devices/system/cpu/vulnerabilities, and `bpf_jit_harden`.
    mitigations: dict[str, str] = {}
    #: What those come to on a packet's path.
    mitigations_in_force: Mitigations | None = None
    #: The model of a guest's CPU, by which it chose its mitigations.
    guest_cpu: str = ""
    #: The CPU that it was timed on, and whether store bypass was disabled there.
    cpu: str = ""
    ssbd: bool | None = None
    rounds: int | None = None
    instructions_per_call: dict[str, int] = {}
    #: For each shape of the reference chain, the bytes of code in a typical program.
    code_bytes: dict[str, int] = {}
    verification: Verification


class VerifiedComparisons(Comparisons, kw_only=True):
    #: Whether any kernel fails a check. There are then no comparisons.
    broken: bool = False
    kernels: list[KernelAccount] = []


def account(
    side: str,
    verification: Verification,
    recording: Recording | Trace | None = None,
    series: Sequence[Series] = (),
    timed_on: KernelFacts | None = None,
) -> KernelAccount:
    """Describe one side's kernel. `timed_on` names the machine for a result that has no `series`."""
    timed_on = series[0].machine if series else timed_on
    replayed = bool(series) and series[0].method == REPLAY
    facts = (
        recording.kernel if recording else timed_on if timed_on and not replayed else KernelFacts(release="")
    )
    provenance = recording.provenance if recording else {}
    mitigations = {
        name: facts.vulnerabilities[name] for name in _MITIGATIONS if name in facts.vulnerabilities
    }
    if (harden := facts.sysctls.get("net.core.bpf_jit_harden", "0")) != "0":
        mitigations["bpf_jit_harden"] = harden
    return KernelAccount(
        side=side,
        kernel=verification.kernel,
        release=facts.release or verification.release,
        commit=provenance.get("commit", ""),
        config_sha256=provenance.get("config_sha256", ""),
        image_sha256=provenance.get("image_sha256", ""),
        mitigations=mitigations,
        mitigations_in_force=Mitigations.of(facts) or (series[0].mitigations if series else None),
        guest_cpu=facts.guest_cpu,
        cpu=cpu_name(timed_on) if timed_on else "",
        ssbd=series[0].ssbd if series else None,
        rounds=min((len(timed.rounds) for timed in series), default=None),
        instructions_per_call={s.shape: s.instructions_per_call for s in series if s.instructions_per_call},
        code_bytes=_code_bytes(recording) if isinstance(recording, Recording) else {},
        verification=verification,
    )


def _code_bytes(recording: Recording) -> dict[str, int]:
    return {
        name: statistics.median_low(sum(len(f.code) for f in program.functions) for program in shape.filled)
        for name, shape in recording.shapes.items()
        if name in BUILT_IN and shape.filled
    }


def of_saved(side: str, result: Measurement, kernel: str, spec: str) -> KernelAccount:
    recording = result.recording(spec, kernel) if kernel in result.recordings else None
    verification = verdict.verify(recording) if recording else verdict.untried(kernel, NO_CODE)
    verification.kernel = kernel
    return account(
        side, verification, recording, [series for series in result.series if series.kernel == kernel]
    )


def with_accounts(report: Comparisons | None, kernels: Sequence[KernelAccount]) -> VerifiedComparisons:
    """Join a comparison with the accounts of its kernels. `report` is None if a kernel is broken."""
    warnings = [warning for kernel in kernels for warning in kernel.verification.warnings]
    return VerifiedComparisons(
        comparisons=report.comparisons if report else [],
        warnings=list(dict.fromkeys([*warnings, *(report.warnings if report else ())])),
        broken=any_broken(kernels),
        kernels=list(kernels),
    )


def any_broken(kernels: Sequence[KernelAccount]) -> bool:
    return any(kernel.verification.broken for kernel in kernels)
