"""The call stack at each step of a trace, through helpers and inlined source functions."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from tcprof_core.documents.profiles import BPF_PREFIX
from tcprof_core.documents.recording import SourceLine
from tcprof_core.documents.trace import RSP, CodePlace, Trace, TracedRun
from tcprof_core.errors import BadInput
from tcprof_jit.image import traced

#: What GCC appends to the name of a function that it has specialised or split.
_CLONE = re.compile(r"(\.(isra|constprop|part|cold|llvm)(\.\d+)?)+$")
#: Far more than a kernel stack holds.
_DEEPEST = 1024


@dataclass(frozen=True, eq=False)
class StepContext:
    #: Outermost first. Programs that tail-call one another are siblings, as they are in a sampled stack.
    frames: tuple[str, ...]
    #: The kernel function, thunk, BPF program or subprogram that holds the instruction.
    function: str
    #: The innermost BPF instruction at work: its program, and the address of this step or of the call
    #: that led here.
    program: str
    bpf_address: int
    #: None in a prologue, and without BTF.
    place: CodePlace | None
    in_kernel: bool


class LineFinder:
    """Finds the source line that an instruction counts for: the innermost that is the user's."""

    def __init__(self, trace: Trace) -> None:
        self._texts = {(line.file, line.line): line.text for line in trace.lines}

    def of(self, place: CodePlace | None) -> tuple[SourceLine, str] | None:
        """Give the line and its function."""
        frames = place.frames if place else ()
        for depth, frame in enumerate(frames):
            called = f"{frames[depth - 1].function}(...)" if depth else ""
            line = SourceLine(frame.file, frame.line, self._texts.get((frame.file, frame.line), called))
            if line.line and not line.in_libbpf:
                return line, frame.function
        return None


def function_name(trace: Trace, address: int) -> str:
    function = trace.function_at(address)
    return _CLONE.sub("", function.name) if function else traced.UNNAMED


def contexts(trace: Trace, run: TracedRun) -> Iterator[StepContext]:
    """Give the context of each step of a run. Equal contexts are the same object."""
    decoded, stack_pointers = traced.decode(run), run.registers[:, RSP].tolist()
    entry = StepContext((), "", run.path[0], run.addresses[0], None, in_kernel=False)
    prologues = traced.prologues(trace)

    @cache
    def is_thunk(address: int) -> bool:
        function = trace.function_at(address)
        return not (function and function.program) and traced.is_thunk(function_name(trace, address))

    @cache
    def context(caller: StepContext, address: int) -> StepContext:
        function, name = trace.function_at(address), function_name(trace, address)
        if not (function and function.program):
            return dataclasses.replace(caller, frames=(*caller.frames, name), function=name, in_kernel=True)
        place = None if address in prologues.get(function.address, ()) else trace.place_at(address)
        inlined = [frame.function for frame in reversed(place.frames)][1:] if place else []
        own = [BPF_PREFIX + function for function in (name, *inlined)]
        # A helper has a frame of its own, whether the kernel calls it, inlines it or calls the map's code.
        helper = [place.helper] if place and place.helper else []
        return StepContext((*caller.frames, *own, *helper), name, function.program, address, place, False)

    # Each caller, with the stack pointer that it gets back. A thunk is shown under the code that entered it.
    callers, last = [(entry, 1 << 64)], entry
    for step, address in enumerate(run.addresses):
        while stack_pointers[step] >= callers[-1][1]:
            callers.pop()
        if is_thunk(address):
            yield context(last, address)
            continue
        yield (last := context(callers[-1][0], address))
        instruction = decoded[address]
        if instruction.flow_control in traced.CALLS and not _stays(
            trace, address, instruction.near_branch_target
        ):
            if len(callers) > _DEEPEST:
                raise BadInput(
                    f"the trace of {trace.name} is corrupt: its calls nest over {_DEEPEST} deep",
                    "Trace it again.",
                )
            callers.append((last, stack_pointers[step]))


def _stays(trace: Trace, address: int, target: int) -> bool:
    """Whether a call only goes further into its own function, as that of an inline retpoline does."""
    function = trace.function_at(address)
    return bool(function and function.address < target < function.address + function.size)


def of_steps(trace: Trace, run: TracedRun) -> list[tuple[str, ...]]:
    """The frames of each step, outermost first."""
    plain = cache(_without_repeat)
    return [plain(context.frames) for context in contexts(trace, run)]


def _without_repeat(frames: tuple[str, ...]) -> tuple[str, ...]:
    """A helper that the kernel does call by its own name needs one frame, not two."""
    pairs = zip(("", *frames), frames, strict=False)
    return tuple(name for outer, name in pairs if name != outer or not name.startswith("bpf_"))
