"""The tail calls in a trace."""

from collections.abc import Iterator
from functools import cache

from iced_x86 import Decoder, FlowControl, Instruction

from tcprof_core.documents.recording import OBJECT, Recording, Shape, Symbol
from tcprof_core.documents.trace import CodeRange, Trace, TracedRun
from tcprof_jit.image import frame
from tcprof_jit.image.listing import Image
from tcprof_jit.x86.decode import instructions

#: The name of kernel code that has none.
UNNAMED = "[unnamed]"
CALLS = (FlowControl.CALL, FlowControl.INDIRECT_CALL)

_LONGEST_INSTRUCTION = 15
_LONGEST_PROLOGUE = 128


def decode(run: TracedRun) -> dict[int, Instruction]:
    """Each instruction that ran, by its address."""
    return {at: Decoder(64, run.read(at, _LONGEST_INSTRUCTION), ip=at).decode() for at in set(run.addresses)}


def is_thunk(name: str) -> bool:
    """Whether a kernel function of this name only passes on a jump, a call or a return."""
    return "_thunk" in name or name.endswith("_safe_ret") or name == UNNAMED


def image(trace: Trace) -> Image:
    """The programs that ran, as a recording would have them."""
    shape = Shape(entry=trace.runs[0].path[0], filled=trace.programs, slots=trace.slots)
    symbols = [Symbol(address=each.address, name=each.name) for each in trace.functions if not each.program]
    recording = Recording(
        name=trace.name, kernel=trace.kernel, source="recorded", shapes={OBJECT: shape}, symbols=symbols
    )
    return Image(recording, OBJECT, lenient=True)


def prologues(trace: Trace) -> dict[int, range]:
    """The addresses of each BPF function's prologue, by the first. A tail call lands in one or at its end."""
    found = {}
    for function in (function for program in trace.programs for function in program.functions):
        start = int(function.address or 0)
        lines = list(instructions(function.code[:_LONGEST_PROLOGUE], start))
        ends = [line.end for line in lines[: frame.mark_prologue(lines)[1]]]
        found[start] = range(start, start + max(ends, default=0))
    return found


def landings(trace: Trace, run: TracedRun) -> Iterator[tuple[int, CodeRange]]:
    """For each tail call that was taken, the first step in the program that it led to, and that program.

    This needs no site to be recognised: nothing else jumps to the start of a program.
    """
    decoded, starts, function_at = decode(run), prologues(trace), cache(trace.function_at)
    for step, (before, address) in enumerate(zip(run.addresses, run.addresses[1:], strict=False), 1):
        function, last = function_at(address), decoded[before]
        start = starts.get(function.address) if function and function.name == function.program else None
        if not function or start is None or not start.start <= address <= start.stop:
            continue
        if address != last.next_ip and before not in start and not last.is_jcc_short_or_near:
            yield step, function
