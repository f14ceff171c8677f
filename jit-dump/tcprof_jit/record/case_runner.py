"""Running generated cases in a kernel, and in a new guest each time that one of them kills it."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from tcprof_bpf.cases import journal, judging, scripting
from tcprof_bpf.cases.case import Case
from tcprof_bpf.cases.judging import CaseFault
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import CaseRefusedReply, CaseReply, CaseRunReply, FunctionReply, Reply, of_kind
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.recording import Function
from tcprof_core.documents.verification import Behaviour
from tcprof_core.errors import CannotMeasure, KernelPanic
from tcprof_core.saved import Address
from tcprof_jit.verify import mitigations
from tcprof_kernels.machine import Kernel, Machine

#: A case takes a fraction of a second even under emulation. One that outlasts this twice has hung.
_TIMEOUT_S = 30
#: For a real machine, and before a hang that no one case repeats is blamed on the kernel.
_PATIENT_TIMEOUT_S = 120
#: A shell adds this to the signal that ended a command, as an oops does.
_BY_SIGNAL = 128


class CaseResult(NamedTuple):
    #: None for a crash that no one case brings about again.
    case: Case | None
    fault: CaseFault | None = None
    #: Whether released kernels of this age have that fault.
    known: bool = False
    tried: frozenset[Behaviour] = frozenset()
    #: Why the kernel did not take the case.
    refusal: str = ""

    @property
    def fails(self) -> bool:
        return self.fault is not None and not self.known


class CasesLost(CannotMeasure):
    """The cases ended without an answer. The kernel may have crashed, so it cannot be taken for sound."""

    def __init__(self, label: str, reason: str) -> None:
        super().__init__(
            f"{label} did not finish the checks of its tail calls: {reason}",
            "Look for an oops in its `dmesg`, and run `tcprof verify` on its image in a guest.",
        )


class _GuestDied(Exception):
    def __init__(self, error: CannotMeasure) -> None:
        self.panic = error if isinstance(error, KernelPanic) else None
        what = f"the kernel panics ({self.panic.cause})" if self.panic else "the kernel hangs or resets"
        self.fault = CaseFault(Behaviour.NO_CRASH, what)
        named = re.fullmatch(r"case-(\d+)", self.panic.process) if self.panic else None
        self.case_number = int(named[1]) if named else None


def is_before(facts: KernelFacts, fixed_in: tuple[int, int] | None) -> bool:
    """Return whether a release predates a fix. Nothing else tells it from a patch that undoes the fix."""
    version = re.match(r"(\d+)\.(\d+)", facts.release)
    return bool(version and fixed_in and (int(version[1]), int(version[2])) < fixed_in)


class CaseRunner(ExitStack):
    """Runs cases on a machine that has the runner. With none, or once it has died, it starts a guest."""

    def __init__(self, kernel: Kernel, facts: KernelFacts, machine: Machine | None) -> None:
        super().__init__()
        self.kernel, self.facts, self._machine = kernel, facts, machine

    def results(self, cases: Sequence[Case]) -> list[CaseResult]:
        """Run cases in one process. If one kills the guest, return only its result."""
        try:
            return self._run(cases, _TIMEOUT_S)
        except _GuestDied as error:
            death = error
        if death.case_number is not None:
            return [CaseResult(cases[death.case_number], death.fault)]
        # A hang does not say which case it was, and may have been no more than a busy host.
        for case in cases:
            if (result := self.alone(case, _TIMEOUT_S)).fails:
                return [result]
        with suppress(_GuestDied):
            if not death.panic:
                return self._run(cases, _PATIENT_TIMEOUT_S)
        return [CaseResult(None, death.fault)]

    def alone(self, case: Case, timeout_s: float) -> CaseResult:
        """Run one case, and blame it for the guest's death only if no earlier case can be the cause."""
        is_fresh = self._machine is None
        try:
            return self._run([case], timeout_s)[0]
        except _GuestDied as death:
            # A kernel frees an earlier case's maps and programs in the background, and may panic there.
            if death.panic and death.case_number is None and not is_fresh:
                return self.alone(case, timeout_s)
            return CaseResult(case, death.fault)

    def _run(self, cases: Sequence[Case], guest_timeout_s: float) -> list[CaseResult]:
        if self._machine is None:
            self.close()
            self._machine = self.enter_context(self.kernel.start(runner.needs([])))
        is_guest = self.kernel.is_guest
        script: list[requests.RunnerRequest] = [requests.ExpediteRcu()] if is_guest else []
        for index, case in enumerate(cases):
            script += scripting.script(case, f"case-{index}")
        timeout = guest_timeout_s if is_guest else _PATIENT_TIMEOUT_S
        try:
            done = self._machine.run([f"./{runner.NAME}"], stdin=requests.encode(script), timeout=timeout)
        except CannotMeasure as error:
            if not is_guest:
                raise CasesLost(self.kernel.label, error.message) from error
            self._machine = None
            raise _GuestDied(error) from error
        if not 0 <= done.status < _BY_SIGNAL:
            raise CasesLost(
                self.kernel.label, f"the runner was killed by signal {abs(done.status) % _BY_SIGNAL}"
            )
        by_case: list[list[Reply]] = []
        for reply in runner.decode(done):
            if isinstance(reply, CaseReply):
                by_case.append([])
            by_case[-1].append(reply)
        return [self._judged(case, replies) for case, replies in zip(cases, by_case, strict=True)]

    def _judged(self, case: Case, replies: Sequence[Reply]) -> CaseResult:
        for refusal in of_kind(replies, CaseRefusedReply):
            reason = runner.verifier_reason(refusal.verifier) or os.strerror(refusal.errno)
            return CaseResult(case, refusal=reason)
        journals = [journal.read(run.journal, run.retval) for run in of_kind(replies, CaseRunReply)]
        fault, tried = judging.judge(case, journals)
        known = fault is not None and is_before(self.facts, fault.fixed_in)
        functions = [
            Function(code=reply.code, address=Address(reply.address) if reply.address else None)
            for reply in of_kind(replies, FunctionReply)
        ]
        if functions and (claimed := Mitigations.of(self.facts)) and (known or not fault):
            tried.add(Behaviour.MITIGATIONS)
            if bare := mitigations.unprotected(functions, claimed):
                fault, known = CaseFault(Behaviour.MITIGATIONS, f"a program {bare}"), False
        return CaseResult(case, fault, known, frozenset(tried))
