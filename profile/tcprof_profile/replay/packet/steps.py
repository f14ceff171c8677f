"""A traced run, decoded: each instruction with its registers and the memory that it touched."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from iced_x86 import Register

from tcprof_core import packet_path
from tcprof_core.documents.trace import PAGE_SIZE, REGISTERS, Trace, TracedRun
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.x86 import text
from tcprof_jit.x86.decode import ADDRESS_MASK, Line, instructions
from tcprof_jit.x86.operands import DIRECTION, MemoryOperand
from tcprof_jit.x86.operands import memory_operands as memory_operands
from tcprof_jit.x86.operands import repeats as repeats
from tcprof_jit.x86.trace import Registers
from tcprof_profile.replay.packet import addresses
from tcprof_profile.replay.sandbox.memory import MOST_STEPS

LONGEST_INSTRUCTION = 15
#: iced has no number for the flags, so they are filed under one that it does not use.
FLAGS = -1
_COLUMNS = [FLAGS if name == "rflags" else getattr(Register, name.upper()) for name in REGISTERS]
_CACHE_LINE = 64


class NeedsKernel(CannotMeasure):
    """The trace may be sound, but does something that no user-mode process can repeat."""

    def __init__(self, title: str, why: str) -> None:
        super().__init__(
            f"cannot replay {title}: {why}",
            "Its counts still hold: see `tcprof trace` and `tcprof check --measure instructions`. "
            "To time it, use `tcprof run` on a real kernel.",
        )


class Touch(NamedTuple):
    operand: MemoryOperand
    #: What the operand came to.
    address: int
    #: All that it touched, which is more if the instruction repeats.
    span: range


class GuestStep(NamedTuple):
    line: Line
    before: Registers
    after: Registers
    touches: Sequence[Touch]


class GuestRun:
    """A traced run, decoded and checked. A trace is not trusted: this is only a claim until it is proven."""

    def __init__(self, trace: Trace, run: TracedRun) -> None:
        self.trace, self.run = trace, run
        unit = packet_path.unit(trace.program_type)
        self.title = f"the trace of {trace.name}" + (f" ({unit} {run.number})" if len(trace.runs) > 1 else "")
        if run.instructions > MOST_STEPS:
            raise self.refusal(f"it has {run.instructions:,} instructions, and the limit is {MOST_STEPS:,}")
        self.lines = {address: self._decode(address) for address in dict.fromkeys(run.addresses)}
        self.start: Registers = dict(zip(_COLUMNS, run.registers[0].tolist(), strict=True))
        #: With each repeat of a string instruction as one. Known once `steps` has ended.
        self.native_steps = 0

    def refusal(self, why: str) -> NeedsKernel:
        return NeedsKernel(self.title, why)

    def corrupt(self, why: str) -> BadInput:
        return BadInput(f"{self.title} is corrupt: {why}", "Trace it again.")

    def place(self, address: int) -> str:
        function = self.trace.function_at(address)
        return f"{function.name}+{address - function.address:#x}" if function else f"{address:#x}"

    def where(self, address: int) -> str:
        return f"at {self.place(address)} (`{text.text(self.lines[address])}`)"

    def _decode(self, address: int) -> Line:
        line = next(instructions(self.run.read(address, LONGEST_INSTRUCTION), address), None)
        if line is None or line.instruction.is_invalid:
            raise self.corrupt(f"it holds no instruction at {self.place(address)}")
        if address < addresses.IMAGE or addresses.objection(address):
            raise self.refusal(f"it runs code at {address:#x}, where a kernel has none")
        return line

    def steps(self) -> Iterator[GuestStep]:
        before, count = self.start, 0
        for address, row in zip(self.run.addresses, self.run.registers[1:], strict=True):
            line, after = self.lines[address], dict(zip(_COLUMNS, row.tolist(), strict=True))
            times = (before[Register.RCX] - after[Register.RCX]) & ADDRESS_MASK if repeats(line) else 1
            count += max(times, 1)
            if count > MOST_STEPS:
                raise self.refusal(
                    f"with each repeat of a string instruction, it is over {MOST_STEPS:,} steps"
                )
            operands = memory_operands(line) if times else ()
            yield GuestStep(
                line, before, after, [self._touch(line, operand, before, times) for operand in operands]
            )
            before = after
        self.native_steps = count

    def _touch(self, line: Line, operand: MemoryOperand, registers: Registers, times: int) -> Touch:
        start = address = operand.address(registers, self.run.gs_base)
        if times > 1 and registers[FLAGS] & DIRECTION:
            start -= (times - 1) * operand.size
        span, at = range(start, start + times * operand.size), line.instruction.ip
        for page in range(start - start % PAGE_SIZE, span.stop, PAGE_SIZE):
            if why := addresses.objection(page):
                raise self.refusal(f"{self.where(at)} it uses {address:#x}, which is {why}")
            if page not in self.run.pages:
                raise self.refusal(f"{self.where(at)} it uses {address:#x}, which it does not hold")
        if line.instruction.has_lock_prefix and start % _CACHE_LINE + operand.size > _CACHE_LINE:
            raise self.refusal(f"{self.where(at)} it takes a split lock, which would stall every CPU")
        return Touch(operand, address, span)
