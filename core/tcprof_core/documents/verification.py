"""Whether a kernel's tail calls still mean what they should."""

from collections.abc import Iterable
from enum import StrEnum

import msgspec

from tcprof_core.errors import TcprofError

IN_KERNEL, BY_REPLAY = "in the kernel", "by replay"
#: The most tail calls that one run may make.
LIMIT = 33


class Behaviour(StrEnum):
    """The checks. The values are those of the JSON."""

    CHAIN = "chain"
    LIMIT = "limit"
    SUBPROGRAM_LIMIT = "subprogram-limit"
    SHARED_COUNT = "shared-count"
    EMPTY_SLOT = "empty-slot"
    BOUNDS = "bounds"
    REGISTERS = "registers"
    STACK = "stack"
    CONTEXT = "context"
    NO_CRASH = "no-crash"
    MITIGATIONS = "mitigations"

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Behaviour.CHAIN: "a call reaches its slot's program",
    Behaviour.LIMIT: "a loop stops after exactly 33 calls",
    Behaviour.SUBPROGRAM_LIMIT: "and so does one through subprograms",
    Behaviour.SHARED_COUNT: "calls still count after a return",
    Behaviour.EMPTY_SLOT: "an empty slot falls through",
    Behaviour.BOUNDS: "an out-of-range key falls through",
    Behaviour.REGISTERS: "callee-saved registers survive",
    Behaviour.STACK: "the stack survives",
    Behaviour.CONTEXT: "the next program gets the context",
    Behaviour.NO_CRASH: "the kernel survives all of that",
    Behaviour.MITIGATIONS: "the code has the claimed thunks",
}


class CaseCoverage(msgspec.Struct, frozen=True, kw_only=True):
    """What the search with generated cases covered."""

    cases: int
    seed: int
    #: The reason for each thing that no case had, such as "arenas".
    left_out: dict[str, str] = {}


class Observation(msgspec.Struct, frozen=True, kw_only=True):
    """The result of one check."""

    #: A `Behaviour`, or a check that a later release added.
    name: str
    #: None if it could not be tried.
    ok: bool | None
    #: `IN_KERNEL`, `BY_REPLAY` or both. Empty if it could not be tried.
    how: str = ""
    #: What went wrong, or why it could not be tried.
    found: str = ""
    #: It went wrong as it does in the released kernels of that age, so it counts as `ok`.
    known: bool = False
    #: The smallest generated case that fails it, in words and as a C program.
    case: str = ""
    selftest: str = ""
    #: For `no-crash`, the cases that the kernel was given.
    search: CaseCoverage | None = None


def decisive(observations: Iterable[Observation]) -> Observation:
    """Pick the result that decides a check: a fault, or else a known difference, or else a pass."""
    return min(observations, key=lambda check: (check.ok is not False, not check.known, check.ok is None))


class Verification(msgspec.Struct, kw_only=True):
    kernel: str
    release: str = ""
    #: Whether any check is false.
    broken: bool
    checks: list[Observation]
    warnings: list[str] = []
    #: None if no generated case ran.
    search: CaseCoverage | None = None

    @property
    def tried(self) -> bool:
        return any(check.ok is not None for check in self.checks)

    @property
    def faults(self) -> list[Observation]:
        return [check for check in self.checks if check.ok is False]


class BrokenKernel(TcprofError):
    """A kernel's tail calls do not work, so what they cost means nothing."""

    exit_status = 1

    def __init__(self, verification: Verification) -> None:
        super().__init__(
            f"{verification.kernel} is broken: it fails {', '.join(f.name for f in verification.faults)}",
            "Broken code looks fast, so it is not timed. `tcprof verify` shows every check.",
            detail="\n".join(f"{check.name}: {check.found} ({check.how})" for check in verification.faults),
        )
        self.verification = verification
