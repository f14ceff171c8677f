"""The tail calls in a trace."""

from collections.abc import Iterator
from functools import cache

from iced_x86 import Decoder, FlowControl, Instruction

from tcprof_core.documents.recording import OBJECT, Recording, Shape, Symbol
from tcprof_core.documents.trace import CodeRange, Trace, TracedRun
from tcprof_core.errors import TcprofError
from tcprof_jit.image import frame
from tcprof_jit.image.listing import Image
from tcprof_jit.x86.decode import Line, instructions

#: The name of kernel code that has none.
UNNAMED = "[unnamed]"
CALLS = (FlowControl.CALL, FlowControl.INDIRECT_CALL)

_LONGEST_INSTRUCTION = 15
_LONGEST_PROLOGUE = 128


def decode(run: TracedRun) -> dict[int, Instruction]:
    """Decode each instruction that ran, by its address."""
    return {at: Decoder(64, run.read(at, _LONGEST_INSTRUCTION), ip=at).decode() for at in set(run.addresses)}


def lines(run: TracedRun) -> dict[int, Line]:
    """Give what `decode` does as lines of no listing, for the functions that take those."""
    return {at: Line(0, b"", instruction) for at, instruction in decode(run).items()}


def is_thunk(name: str) -> bool:
    """Return whether a kernel function of this name only passes on a jump, a call or a return."""
    return "_thunk" in name or name.endswith("_safe_ret") or name == UNNAMED


def image(trace: Trace) -> Image:
    """Return the programs that ran, as the image that a recording of them would give."""
    shape = Shape(entry=trace.runs[0].path[0], filled=trace.programs, slots=trace.slots)
    symbols = [Symbol(address=code.address, name=code.name) for code in trace.functions if not code.program]
    recording = Recording(
        name=trace.name, kernel=trace.kernel, source="recorded", shapes={OBJECT: shape}, symbols=symbols
    )
    return Image(recording, OBJECT, lenient=True)


def site_starts(trace: Trace) -> dict[int, int] | None:
    """Map each instruction of a site to that site's start. Return None unless the sites can be true.

    They cannot if a tail call has none, or if a run made more calls than it entered sites.
    """
    programs = image(trace)
    try:
        if any(map(programs.not_understood, programs.programs)):
            return None
    except TcprofError:
        return None
    sites = [[line.instruction.ip for line in site.lines] for _, site in programs.sites()]
    starts = {site[0] for site in sites}
    if any(sum(at in starts for at in run.addresses) < len(run.path) - 1 for run in trace.runs):
        return None
    return {address: site[0] for site in sites for address in site}


def prologues(trace: Trace) -> dict[int, range]:
    """Map each BPF function's start to its prologue's addresses. A tail call lands there or at their end."""
    by_start = {}
    for function in (function for program in trace.programs for function in program.functions):
        start = int(function.address or 0)
        opening = list(instructions(function.code[:_LONGEST_PROLOGUE], start))
        ends = [line.end for line in opening[: frame.mark_prologue(opening)[1]]]
        by_start[start] = range(start, start + max(ends, default=0))
    return by_start


def landings(trace: Trace, run: TracedRun) -> Iterator[tuple[int, CodeRange]]:
    """For each tail call that was taken, yield the first step in the program it led to, and that program.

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
