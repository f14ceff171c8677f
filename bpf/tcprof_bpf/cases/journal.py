"""The journal, in which a case's programs write down where they have been, and what they found damaged.

It is the value of an array map, so writing to it takes neither a register nor the stack.
"""

import struct
from typing import NamedTuple

from tcprof_bpf.cases.case import AttachEvent, CallStep, Case, CaseFunction, CaseProgram

#: The offsets of its fields. Those for damage stay 0 in a sound kernel, and so does `ZERO`, though the
#: verifier cannot know that.
ZERO, LENGTH, FUEL = 0, 4, 8
LOST_CONTEXT, LOST_REGISTERS, LOST_ARENA, LOST_STACK = DAMAGE = 16, 24, 32, 40
SCRATCH, MARKS = 48, 88
#: With `MARKS`, this makes JOURNAL_SIZE of runner/src/case_steps.h.
MARKS_SIZE = 2048

#: Each program burns fuel for the kernel stack that it may leave in use, and returns at once if there is none
#: left. So even a kernel with no limit neither hangs nor overflows its stack.
ALL_FUEL = 8200
_LEAST_BURNT = 200
#: A return address, a frame pointer, two words for the count and five saved registers.
_FRAME_OVERHEAD = 72
_TRAMPOLINE_STACK = 160

#: Positions in a mark, beside 1 + the index of a tail call that fell through.
ENTERED, FENTRY, FEXIT, THREW, OUT_OF_FUEL, RETURNED = 0, 11, 12, 13, 14, 15


class Journal(NamedTuple):
    #: The marks in their order. The last is what the run returned.
    marks: list[int]
    #: Those of `DAMAGE` that are not 0.
    damage: list[int]


def mark(program: int, function: int, position: int) -> int:
    """Make the mark of a place in a program. In hex, each of the three is one digit."""
    return program << 8 | function << 4 | position


def hook_mark(event: AttachEvent) -> int:
    return mark(event.program, event.function, FENTRY if event.hook == "fentry" else FEXIT)


def read(value: bytes, returned: int) -> Journal:
    """Parse a journal, which may lack its trailing zeros."""
    value = value.ljust(MARKS + MARKS_SIZE, b"\0")
    length = min(struct.unpack_from("<I", value, LENGTH)[0], MARKS_SIZE)
    marks = struct.unpack_from(f"<{length // 2}H", value, MARKS)
    return Journal([*marks, returned], [offset for offset in DAMAGE if any(value[offset : offset + 8])])


def fuel_burnt(case: Case, program: CaseProgram) -> int:
    """Return the fuel that a program burns each time that it is entered."""
    hooks = [event for event in case.history if isinstance(event, AttachEvent)]
    hooked = sum(hook.program == program.number and hook.function != 0 for hook in hooks)
    return max(_LEAST_BURNT, _callers_stack(program.main) + hooked * _TRAMPOLINE_STACK)


def _callers_stack(function: CaseFunction) -> int:
    callees = [step.function for step in function.steps if isinstance(step, CallStep)]
    return function.frame + _FRAME_OVERHEAD + max(map(_callers_stack, callees)) if callees else 0
