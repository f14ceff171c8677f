"""A case: a few programs that tail-call one another, and a history of loads, slot changes and runs."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Literal

import msgspec

CALLEE_SAVED = (6, 7, 8, 9)


class Feature(StrEnum):
    """What a case may use beyond the least, in the words that say that it was left out."""

    SUBPROGRAMS = "subprograms"
    CALLBACKS = "callbacks"
    ARENAS = "arenas"
    EXCEPTIONS = "exceptions"
    TRAMPOLINES = "trampolines"
    SUBPROGRAM_TRAMPOLINES = "trampolines on subprograms"
    LARGE_FRAMES = "frames over 120 bytes"
    CONSTANTS_BEYOND = "constant keys beyond the bounds"
    ANY_HISTORY = "late loads and refilled slots"
    UNLOADING = "unloading"


class KeyForm(StrEnum):
    """How a site comes by its key."""

    CONSTANT = "a constant key"
    VARIABLE = "a variable key"
    #: Only the low 32 bits of a key count.
    WIDE = "a key with bit 32 set"
    #: The verifier sees another constant on a path that is never taken.
    EITHER = "one of two constant keys"


class ArraySlot(msgspec.Struct, frozen=True):
    array: int
    key: int

    def __str__(self) -> str:
        return f"array{self.array}[{self.key}]"


class TailCallStep(msgspec.Struct, frozen=True):
    slot: ArraySlot
    form: KeyForm = KeyForm.CONSTANT
    #: The number of idle instructions before the site, which make the jumps across it long.
    padding: int = 0
    #: Whether a branch always jumps over the padding and the site.
    skipped: bool = False


class CallStep(msgspec.Struct, frozen=True):
    """A call of a subprogram. A callback is called once by `bpf_loop`, and makes no tail call."""

    function: "CaseFunction"
    how: Literal["subprogram", "callback", "inlined callback"] = "subprogram"


class HelperStep(msgspec.Struct, frozen=True):
    """Work that overwrites scratch registers, where a JIT might keep the count."""

    name: str


class ThrowStep(msgspec.Struct, frozen=True):
    pass


CaseStep = TailCallStep | CallStep | HelperStep | ThrowStep


class CaseFunction(msgspec.Struct, frozen=True):
    #: 0 for a program's main function. No other function of the program has the same.
    number: int
    #: The bytes of stack that it uses.
    frame: int = 0
    #: The callee-saved registers that it uses.
    registers: tuple[int, ...] = ()
    steps: tuple[CaseStep, ...] = ()
    #: The number of idle instructions before it returns, which keep all else far from its end.
    padding: int = 0

    def walk(self) -> Iterator["CaseFunction"]:
        """Yield this function, and all that it calls."""
        yield self
        for step in self.steps:
            if isinstance(step, CallStep):
                yield from step.function.walk()

    def all_steps(self) -> list[CaseStep]:
        return [step for function in self.walk() for step in function.steps]

    @property
    def keeps_context(self) -> bool:
        """Whether it has a place for the context. If not, only its first step can pass the context on."""
        return self.frame >= 8 or bool(self.registers)


class CaseProgram(msgspec.Struct, frozen=True):
    number: int
    main: CaseFunction
    #: The number of the arena that it uses.
    arena: int | None = None


class LoadEvent(msgspec.Struct, frozen=True):
    """Load a program. An earlier copy of it is closed, and lives only as long as a slot holds it."""

    program: int


class FillEvent(msgspec.Struct, frozen=True):
    slot: ArraySlot
    program: int


class EmptyEvent(msgspec.Struct, frozen=True):
    slot: ArraySlot


class AttachEvent(msgspec.Struct, frozen=True):
    program: int
    function: int
    hook: Literal["fentry", "fexit"]


class RunEvent(msgspec.Struct, frozen=True):
    program: int


CaseEvent = LoadEvent | FillEvent | EmptyEvent | AttachEvent | RunEvent


class Case(msgspec.Struct, frozen=True):
    #: The `max_entries` of each prog array.
    arrays: tuple[int, ...]
    programs: tuple[CaseProgram, ...]
    history: tuple[CaseEvent, ...]

    def program(self, number: int) -> CaseProgram:
        return next(program for program in self.programs if program.number == number)

    def in_bounds(self, slot: ArraySlot) -> bool:
        return slot.key < self.arrays[slot.array]

    def used_arrays(self) -> list[int]:
        steps = [step for program in self.programs for step in program.main.all_steps()]
        users = (*steps, *self.history)
        return sorted({u.slot.array for u in users if isinstance(u, TailCallStep | FillEvent | EmptyEvent)})


def passes_context(step: CaseStep) -> bool:
    return isinstance(step, TailCallStep) or (isinstance(step, CallStep) and step.how == "subprogram")
