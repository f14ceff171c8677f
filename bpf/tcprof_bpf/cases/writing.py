"""A case's programs in BPF assembly.

Each function puts values of its own in its callee-saved registers and at both ends of its stack, and checks
them after each call. The checks have no branch, since the verifier takes their outcome for granted, and would
remove one.
"""

from collections.abc import Iterator

from tcprof_bpf.cases import journal
from tcprof_bpf.cases.case import (
    AttachEvent,
    CallStep,
    Case,
    CaseFunction,
    CaseProgram,
    CaseStep,
    HelperStep,
    KeyForm,
    TailCallStep,
)

#: As in runner/src/case_steps.h.
_PACKET_SIZE, _ARENA_MARK = 64, 0xA0
_IDLE = "r0 = 0x1234"
_SCRATCH = ("r1 = journal ll", f"r1 += {journal.SCRATCH}")
HELPERS = {
    "bpf_ktime_get_ns": ("call bpf_ktime_get_ns",),
    "bpf_get_prandom_u32": ("call bpf_get_prandom_u32",),
    "bpf_get_smp_processor_id": ("call bpf_get_smp_processor_id",),
    "bpf_csum_diff": (*_SCRATCH, "r2 = 16", "r3 = r1", "r4 = 24", "r5 = 5", "call bpf_csum_diff"),
    "bpf_map_update_elem": (
        *_SCRATCH,
        *("r2 = r1", "r3 = r1", "r1 = hash ll", "r4 = 0", "call bpf_map_update_elem"),
    ),
    "a division and a shift": (
        *_SCRATCH,
        *("r5 = *(u32 *)(r1 + 0)", "r5 |= 3", "r4 = 1000", "r4 /= r5", "r5 &= 7", "r4 <<= r5"),
    ),
}


def program_text(case: Case, program: CaseProgram) -> list[str]:
    """Write a program. Its functions have the labels f0, f1 and so on."""
    fuel = journal.fuel_burnt(case, program)
    return [line for function in program.main.walk() for line in _Writer(program, function).lines(fuel)]


def hook_text(event: AttachEvent) -> list[str]:
    return ["f0:", *_note(journal.hook_mark(event)), "r0 = 0", "exit"]


def _note(mark: int | None = None) -> Iterator[str]:
    """Add a mark to the journal, or else r0."""
    if mark is not None:
        yield f"r0 = {mark:#x}"
    yield from ("r2 = journal ll", f"r3 = *(u32 *)(r2 + {journal.LENGTH})", "r4 = r3", "r4 += 2")
    yield from (f"*(u32 *)(r2 + {journal.LENGTH}) = r4", f"r3 &= {journal.MARKS_SIZE - 2}", "r2 += r3")
    yield f"*(u16 *)(r2 + {journal.MARKS}) = r0"


def _hidden_zero(register: str) -> tuple[str, str]:
    return f"{register} = journal ll", f"{register} = *(u32 *)({register} + {journal.ZERO})"


def _check(damage: int, values: list[tuple[str, int]]) -> Iterator[str]:
    """Add the bits in which these expressions differ from their values to a word of the journal."""
    if values:
        yield from ("r2 = journal ll", f"r0 = *(u64 *)(r2 + {damage})")
        for expression, value in values:
            yield from (f"r3 = {expression}", f"r3 ^= {value:#x}", "r0 |= r3")
        yield f"*(u64 *)(r2 + {damage}) = r0"


class _Writer:
    def __init__(self, program: CaseProgram, function: CaseFunction) -> None:
        self.program, self.function = program, function
        self.is_callback = any(
            isinstance(step, CallStep) and step.function is function and step.how != "subprogram"
            for step in program.main.all_steps()
        )
        frame = function.frame
        places = [f"r{number}" for number in function.registers]
        words = [-8, -16, -frame] if frame >= 24 else [-8, -frame] if frame > 8 else [-frame] * bool(frame)
        stack = [f"*({'u8' if offset % 8 else 'u64'} *)(r10 - {-offset})" for offset in words]
        #: Where the context is kept between calls.
        self.context = ""
        if function.keeps_context and not self.is_callback:
            self.context = stack.pop(frame >= 24) if frame >= 8 else places.pop(0)
        # These are negative so that all 64 bits matter.
        own = self._mark(0) << 12
        self.registers = [(place, -own - 0x600 - index) for index, place in enumerate(places)]
        self.stack = [
            (place, 0x5A if "u8" in place else -own - 0xA00 - index) for index, place in enumerate(stack)
        ]

    def lines(self, fuel: int) -> Iterator[str]:
        function = self.function
        yield f"f{function.number}:"
        yield from _note(self._mark(journal.ENTERED))
        if not function.number:
            yield from ("r2 = journal ll", f"r3 = *(u32 *)(r2 + {journal.FUEL})", f"r3 += {fuel}")
            yield from (f"*(u32 *)(r2 + {journal.FUEL}) = r3", f"if r3 > {journal.ALL_FUEL} goto out_of_fuel")
            if self.program.arena is not None:
                yield f"r3 = arena{self.program.arena} ll"
        if not self.is_callback:
            yield from _check(journal.LOST_CONTEXT, [("*(u32 *)(r1 + 0)", _PACKET_SIZE)])
        if self.context:
            yield f"{self.context} = r1"
        yield from (f"{register} = {value:#x}" for register, value in self.registers)
        for place, value in self.stack:
            yield from (f"r3 = {value:#x}", f"{place} = r3")
        for position, step in enumerate(function.steps, 1):
            yield from self._step(step, position)
            if isinstance(step, CallStep) or position == len(function.steps):
                yield from self._checks()
        yield from [_IDLE] * function.padding
        yield from (f"r0 = {0 if self.is_callback else self._mark(journal.RETURNED):#x}", "exit")
        if not function.number:
            yield from ("out_of_fuel:", f"r0 = {self._mark(journal.OUT_OF_FUEL):#x}", "exit")

    def _mark(self, position: int) -> int:
        return journal.mark(self.program.number, self.function.number, position)

    def _checks(self) -> Iterator[str]:
        yield from _check(journal.LOST_REGISTERS, self.registers)
        yield from _check(journal.LOST_STACK, self.stack)
        if self.program.arena is not None:
            yield from ("r4 = 0", "r4 = addr_space_cast(r4, 0, 1)")
            yield from _check(journal.LOST_ARENA, [("*(u32 *)(r4 + 0)", _ARENA_MARK + self.program.arena)])

    def _step(self, step: CaseStep, position: int) -> Iterator[str]:
        past = f"past_{self.function.number}_{position}"
        context = [f"r1 = {self.context}"] if self.context else []
        if isinstance(step, TailCallStep):
            if step.skipped:
                yield from (*_hidden_zero("r3"), f"if r3 == 0 goto {past}")
            yield from [_IDLE] * step.padding
            yield from (*context, *_key(step, f"key_{self.function.number}_{position}"))
            yield from (f"r2 = array{step.slot.array} ll", "call bpf_tail_call", f"{past}:")
            yield from _note(self._mark(position))
        elif isinstance(step, CallStep) and step.how == "subprogram":
            yield from (*context, f"call f{step.function.number}", *_note())
        elif isinstance(step, CallStep):
            # The verifier inlines the loop if it knows its flags.
            yield from _hidden_zero("r4") if step.how == "callback" else ["r4 = 0"]
            yield from ("r1 = 1", f"r2 = f{step.function.number} ll", "r3 = 0", "call bpf_loop")
        elif isinstance(step, HelperStep):
            yield from HELPERS[step.name]
        else:
            cookie = journal.mark(self.program.number, 0, journal.THREW)
            yield from (*_hidden_zero("r3"), f"if r3 != 0 goto {past}")
            yield from (f"r1 = {cookie:#x}", "call bpf_throw", f"{past}:")


def _key(site: TailCallStep, label: str) -> tuple[str, ...]:
    key = site.slot.key
    if site.form is KeyForm.CONSTANT:
        return (f"r3 = {key} ll" if key >> 31 else f"r3 = {key}",)
    if site.form is KeyForm.EITHER:
        return (
            *_hidden_zero("r4"),
            f"r3 = {key} ll",
            f"if r4 == 0 goto {label}",
            f"r3 = {int(not key)}",
            f"{label}:",
        )
    return *_hidden_zero("r3"), f"r4 = {key + (site.form is KeyForm.WIDE) * 2**32} ll", "r3 += r4"
