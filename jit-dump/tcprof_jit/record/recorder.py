"""Recording a running kernel's JIT images."""

import datetime
from collections.abc import Iterable, Iterator, Sequence

from tcprof_bpf.objects import loaded
from tcprof_bpf.objects.debug_data import origins
from tcprof_bpf.objects.path import settle
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import (
    BodyReply,
    BoundsReply,
    EchoReply,
    FunctionReply,
    JumpReply,
    NameReply,
    OnceReply,
    ProgramReply,
    RejectedReply,
    Reply,
    SlotReply,
    of_kind,
)
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload, marked
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.recording import (
    ALTERNATIVES,
    BUILT_IN,
    JUMP_TABLE,
    LOADED,
    Function,
    Program,
    Recording,
    Shape,
    SiteBounds,
    Slot,
    Symbol,
)
from tcprof_core.errors import CannotMeasure
from tcprof_core.saved import Address, Hex
from tcprof_jit.image import thunks
from tcprof_jit.image.listing import Image
from tcprof_jit.record import kernel_text
from tcprof_jit.x86.decode import Line, instructions
from tcprof_kernels.machine import Machine

_TIMEOUT_S = 300
#: The reference chain takes a few seconds under emulation, unless it hangs a broken kernel.
_CHAIN_TIMEOUT_S = 60


class NoImages(CannotMeasure):
    """The kernel is set up not to make JIT images, or not to show them."""


def record(machine: Machine, name: str, workloads: Sequence[Workload]) -> Recording:
    """Load each workload and read its images. The machine needs `runner.needs(workloads)`."""
    facts = _x86_facts(machine, name)
    workloads = [settle(machine, workload, "load") for workload in workloads]
    is_chain = all(workload.shape in BUILT_IN for workload in workloads)
    replies = runner.execute(machine, script(workloads), timeout=_CHAIN_TIMEOUT_S if is_chain else _TIMEOUT_S)
    return from_replies(kernel_text.with_bodies(machine, replies), name, facts, workloads)


def script(workloads: Sequence[Workload]) -> list[RunnerRequest]:
    """Return the commands that record the workloads, and leave each loaded with all its slots filled."""
    commands = [command for workload in workloads for command in _script(workload)]
    return [*commands, requests.Echo("symbols"), requests.DumpSymbols(), requests.Echo("recorded")]


def from_replies(
    replies: Sequence[Reply], name: str, facts: KernelFacts, workloads: Sequence[Workload]
) -> Recording:
    """Build a recording from the replies to `script`. Replies to any later commands are ignored."""
    sections = _sections(replies)
    shapes, rejected = {}, {}
    for workload in workloads:
        empty, runs, filled = (sections[f"{workload.shape} {part}"] for part in ("empty", "runs", "filled"))
        if refusals := of_kind(empty, RejectedReply):
            rejected[workload.shape] = runner.rejection_reason(refusals[0])
            continue
        programs = programs_in(empty, name, facts)
        present = {program.name for program in programs}
        shapes[workload.shape] = Shape(
            entry=workload.entry if workload.entry in present else programs[0].name,
            empty=programs,
            filled=programs_in(filled, name, facts),
            slots=[slot for slot in workload.slots if slot.program in present],
            retvals=_retvals(runs, workload, name),
            packet=Hex(workload.packet),
            context=Hex(workload.state.context or b""),
            bytecode_sha256=workload.bytecode_sha256,
            notes=list(workload.notes),
            not_loaded=[*runner.not_loaded(workload, empty), *workload.left_out()],
            path=list(workload.route.programs),
            returned=workload.route.returned,
            program_type=workload.program_type,
            jump_table=[reply.offset for reply in of_kind(filled, JumpReply)],
        )
        add_origins(shapes[workload.shape].filled, workload)
    if not shapes:
        raise CannotMeasure(
            f"{name} rejected {', '.join(rejected)}: {next(iter(rejected.values()))}",
            "Choose another shape, or a kernel that can load tc programs and make tail calls.",
        )
    return _recording(name, facts, shapes, rejected, sections["symbols"])


def add_origins(programs: Sequence[Program], workload: Workload) -> None:
    by_program = origins.of_programs(workload, {program.name: program.xlated for program in programs})
    for program in programs:
        program.origins = by_program.get(program.name, [])


def record_loaded(machine: Machine, name: str, chosen: loaded.Selector) -> Recording:
    """Read a loaded program, and all that its prog arrays lead to, without changing anything."""
    facts = _x86_facts(machine, name)
    commands: list[RunnerRequest] = [
        requests.FollowProgram(loaded.find_id(machine, chosen)),
        requests.DumpSymbols(),
    ]
    replies = runner.execute(machine, commands, timeout=_TIMEOUT_S)
    programs = programs_in(replies, name, facts)
    ids = [reply.id for reply in of_kind(replies, ProgramReply)]
    plain_names = [program.name for program in programs]
    for program, program_id in zip(programs, ids, strict=True):
        program.id = program_id
        if not program.name or plain_names.count(program.name) > 1:
            program.name += f"#{program_id}"
    names = {program.id: program.name for program in programs}
    slots = [
        Slot(f"{reply.map}#{reply.map_id}", reply.index, names[reply.program_id])
        for reply in of_kind(replies, SlotReply)
    ]
    shape = Shape(entry=programs[0].name, filled=programs, slots=slots)
    return _recording(name, facts, {LOADED: shape}, {}, replies)


def _x86_facts(machine: Machine, name: str) -> KernelFacts:
    if machine.facts.arch != "x86_64":
        raise CannotMeasure(f"{name} is {machine.facts.arch}, and tcprof reads only x86-64 code")
    return machine.facts


def _script(workload: Workload) -> Iterator[RunnerRequest]:
    handle = workload.shape
    once = requests.RunOnce(handle, workload.entry, workload.packet_file)
    fills = requests.fills(handle, workload.slots)
    yield requests.Echo(f"{handle} empty")
    yield from runner.load(workload)
    yield requests.DumpPrograms(handle)
    yield requests.Echo(f"{handle} runs")
    if handle in ALTERNATIVES:
        for depth in range(workload.depth + 1):
            yield from (requests.SetContext(handle, marked(depth)), once)
    else:
        yield from (*fills[workload.depth :], once)
        for fill in fills[: workload.depth]:
            yield from (fill, once)
    yield requests.Echo(f"{handle} filled")
    if handle == JUMP_TABLE:
        yield requests.DumpJumps(handle)
    yield requests.DumpPrograms(handle)


def _sections(replies: Iterable[Reply]) -> dict[str, list[Reply]]:
    sections: dict[str, list[Reply]] = {}
    current: list[Reply] = []
    for reply in replies:
        if isinstance(reply, EchoReply):
            current = sections[reply.text] = []
        else:
            current.append(reply)
    return sections


def programs_in(replies: Iterable[Reply], name: str, facts: KernelFacts) -> list[Program]:
    programs: list[Program] = []
    for reply in replies:
        if isinstance(reply, ProgramReply):
            if reply.hidden:
                setting = facts.sysctls.get("kernel.kptr_restrict", "unknown")
                raise NoImages(
                    f"{name} hides its JIT images (kernel.kptr_restrict is {setting})",
                    "Run `sysctl kernel.kptr_restrict=1` there, and use root or CAP_SYSLOG.",
                )
            programs.append(Program(name=reply.name, tag=reply.tag, xlated=reply.xlated, functions=[]))
        elif isinstance(reply, FunctionReply):
            address = Address(reply.address) if reply.address else None
            programs[-1].functions.append(Function(code=reply.code, address=address))
        elif isinstance(reply, BoundsReply) and not has_garbled_lines(programs[-1], facts):
            _add_bounds(programs[-1], reply)
    for program in programs:
        if not program.functions:
            setting = facts.sysctls.get("net.core.bpf_jit_enable", "unknown")
            raise NoImages(
                f"{name} made no JIT image of {program.name}: the JIT is off "
                f"(net.core.bpf_jit_enable is {setting}), or was when the program was loaded",
                "Run `sysctl net.core.bpf_jit_enable=1` there. The kernel needs CONFIG_BPF_JIT=y.",
            )
    return programs


def has_garbled_lines(program: Program, facts: KernelFacts) -> bool:
    """Return whether the kernel has moved a program's line records away from their instructions.

    Hardening blinds each function apart, and shifts the whole program's records each time.
    """
    return facts.sysctls.get("net.core.bpf_jit_harden") == "2" and len(program.functions) > 1


def _add_bounds(program: Program, reply: BoundsReply) -> None:
    for function in program.functions:
        size = len(function.code)
        start, end = reply.start - (function.address or 0), reply.end - (function.address or 0)
        if 0 <= start < size:
            # After a function's last record comes another function's first, or none.
            function.bounds.append(SiteBounds(start, end if start < end < size else size, bool(reply.exact)))


def _retvals(replies: Sequence[Reply], workload: Workload, name: str) -> list[int]:
    """Return what each depth returned, or nothing if the program's type cannot be test-run."""
    runs = of_kind(replies, OnceReply)
    if any(run.errno for run in runs):
        return []
    retvals = [run.retval for run in runs]
    # Wrong values from the reference chain are the kernel's fault, and `verify` needs them to say so.
    for depth, expected in () if workload.shape in BUILT_IN else workload.retvals.items():
        if retvals[depth] != expected:
            raise CannotMeasure(
                f"on {name}, {workload.entry} returned {retvals[depth]} at depth {depth}, not {expected}",
                "The chain does not do its work. Check its slots, its packet and the expected value.",
            )
    return retvals


def _recording(
    name: str,
    facts: KernelFacts,
    shapes: dict[str, Shape],
    rejected: dict[str, str],
    replies: Sequence[Reply],
) -> Recording:
    symbols: dict[int, Symbol] = {}
    for reply in replies:
        if isinstance(reply, NameReply | BodyReply):
            symbol = symbols.setdefault(reply.address, Symbol(address=Address(reply.address)))
            if isinstance(reply, NameReply):
                symbol.name = reply.name
            else:
                symbol.code = reply.code
    recording = Recording(
        name=name,
        kernel=facts,
        source="live",
        shapes=shapes,
        rejected=rejected,
        provenance={"date": datetime.date.today().isoformat()},
    )
    recording.symbols = thunks.true_targets(list(_branches_out(recording)), list(symbols.values()))
    return recording


def _branches_out(recording: Recording) -> Iterator[Line]:
    """Yield the branches that lead to none of the recorded functions."""
    for shape in recording.shapes:
        image = Image(recording, shape)
        for program in image.programs.values():
            for function in program.functions:
                lines = instructions(function.code, function.address) if function.address else ()
                yield from (line for line in lines if line.target and not image.locate(line.target))
