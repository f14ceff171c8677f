"""How far each pointer must shift, so that every sum of pointers comes to the moved address.

Most shift as their own value does. Per-CPU data is the exception: from Linux 6.15 its symbols are
addresses in the kernel's image, and the GS base and the per-CPU pointers are distances, which shift by
the difference between two shifts. The equations say so by themselves.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from tcprof_profile.replay.packet.addresses import is_kernel, shift


class Held(IntEnum):
    """Where a value comes from."""

    NOWHERE = 0
    REGISTER = 1
    GS_BASE = 2
    MEMORY = 3
    IMMEDIATE = 4
    DISPLACEMENT = 5


class ValueSource(NamedTuple):
    held: Held
    #: The register, or the address of the word or the instruction.
    at: int
    value: int


#: The constant term of a sum. Its shift is 1, so its factor is a shift that is already known.
FIXED = ValueSource(Held.NOWHERE, 0, 0)
#: The factor of each source.
Sum = Mapping[ValueSource, int]


class Equation(NamedTuple):
    terms: tuple[tuple[ValueSource, int], ...]
    #: What the shifts of the terms add up to.
    total: int


class _Solver:
    def __init__(self, equations: Sequence[Equation]) -> None:
        self.known = {FIXED: 1}
        self._naming: dict[ValueSource, list[Equation]] = defaultdict(list)
        for equation in equations:
            for source, _ in equation.terms:
                self._naming[source].append(equation)

    def unknown(self, equation: Equation) -> list[tuple[ValueSource, int]]:
        return [term for term in equation.terms if term[0] not in self.known]

    def settle(self, equations: Sequence[Equation]) -> None:
        """Solve each equation that has one unknown left, until no more has."""
        waiting = list(equations)
        for equation in waiting:
            if len(unknown := self.unknown(equation)) == 1:
                [(source, factor)] = unknown
                rest = sum(self.known.get(source, 0) * times for source, times in equation.terms)
                self.known[source] = (equation.total - rest) // factor
                waiting += self._naming[source]

    def assume(self, source: ValueSource) -> None:
        """Assume that a source shifts as its own value does."""
        self.known[source] = shift(source.value)
        self.settle(self._naming[source])


def solve(uses: Sequence[Equation], comparisons: Sequence[Equation]) -> dict[ValueSource, int]:
    """Find each source's shift. Comparisons only hand a shift on, and the proof catches contradictions."""
    solver = _Solver([*uses, *comparisons])
    for source in dict.fromkeys(source for equation in uses for source, _ in equation.terms):
        if source.held in (Held.IMMEDIATE, Held.DISPLACEMENT) and source.value >> 31 == (1 << 33) - 1:
            solver.known[source] = shift(source.value)
    solver.settle([*uses, *comparisons])
    for equation in uses:
        # Any split of the shift gives the address. The numbers take none, which leaves it to a pointer.
        while unknown := solver.unknown(equation):
            solver.assume(min(unknown, key=lambda term: (is_kernel(term[0].value), term[0].value))[0])
    return {source: by for source, by in solver.known.items() if by and source != FIXED}
