"""Recording a running kernel's JIT images."""

import datetime
from collections.abc import Iterable, Iterator, Sequence

from tcprof_bpf.objects import loaded, origins
from tcprof_bpf.objects.path import settle
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import Workload
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.recording import LOADED, Function, Program, Recording, Shape, Slot, Symbol
from tcprof_core.errors import CannotMeasure
from tcprof_core.saved import Address, Hex
from tcprof_jit.image import thunks
from tcprof_jit.image.listing import Image
from tcprof_jit.record import kernel_text
from tcprof_jit.x86.decode import Line, instructions
from tcprof_kernels.machine import Machine

_TIMEOUT_S = 300


def record(machine: Machine, name: str, workloads: Sequence[Workload]) -> Recording:
    """Load each workload and read its images. The machine needs `runner.needs(workloads)`."""
    facts = _x86_facts(machine, name)
    workloads = [settle(machine, workload, "load") for workload in workloads]
    replies = runner.execute(machine, script(workloads), timeout=_TIMEOUT_S)
    return from_replies(kernel_text.with_bodies(machine, replies), name, facts, workloads)


def script(workloads: Sequence[Workload]) -> list[runner.Command]:
    """Commands that record the workloads, and leave each loaded with all its slots filled."""
    commands = [command for workload in workloads for command in _script(workload)]
    return [*commands, ("mark", "symbols"), ("symbols",), ("mark", "recorded")]


def from_replies(
    replies: Sequence[runner.Reply], name: str, facts: KernelFacts, workloads: Sequence[Workload]
) -> Recording:
    """The recording in the replies to `script`. Replies to any later commands are ignored."""
    sections = _sections(replies)
    shapes, rejected = {}, {}
    for workload in workloads:
        empty, runs, filled = (sections[f"{workload.shape} {part}"] for part in ("empty", "runs", "filled"))
        if refusals := [reply for reply in empty if reply["reply"] == "rejected"]:
            rejected[workload.shape] = runner.rejection_reason(refusals[0])
            continue
        programs = _programs(empty, name, facts)
        present = {program.name for program in programs}
        shapes[workload.shape] = Shape(
            entry=workload.entry if workload.entry in present else programs[0].name,
            empty=programs,
            filled=_programs(filled, name, facts),
            slots=[slot for slot in workload.slots if slot.program in present],
            retvals=_retvals(runs, workload, name),
            packet=Hex(workload.packet),
            context=Hex(workload.state.context or b""),
            bytecode_sha256=workload.bytecode_sha256,
            notes=list(workload.notes),
            not_loaded=[*runner.not_loaded(workload, empty), *workload.left_out()],
            path=list(workload.path),
            returned=workload.returned,
            program_type=workload.program_type,
        )
        _add_origins(shapes[workload.shape].filled, workload)
    if not shapes:
        raise CannotMeasure(
            f"{name} rejected {', '.join(rejected)}: {next(iter(rejected.values()))}",
            "Choose another shape, or a kernel that can load tc programs and make tail calls.",
        )
    return _recording(name, facts, shapes, rejected, sections["symbols"])


def _add_origins(programs: Sequence[Program], workload: Workload) -> None:
    found = origins.of_programs(workload, {program.name: program.xlated for program in programs})
    for program in programs:
        program.origins = found.get(program.name, [])


def record_loaded(machine: Machine, name: str, chosen: loaded.Selector) -> Recording:
    """Read a loaded program, and all that its prog arrays lead to, without changing anything."""
    facts = _x86_facts(machine, name)
    commands: list[runner.Command] = [("follow", loaded.find_id(machine, chosen)), ("symbols",)]
    replies = runner.execute(machine, commands, timeout=_TIMEOUT_S)
    programs = _programs(replies, name, facts)
    ids = [reply["id"] for reply in replies if reply["reply"] == "program"]
    plain_names = [program.name for program in programs]
    for program, program_id in zip(programs, ids, strict=True):
        program.id = program_id
        if not program.name or plain_names.count(program.name) > 1:
            program.name += f"#{program_id}"
    names = {program.id: program.name for program in programs}
    slots = [
        Slot(f"{reply['map']}#{reply['map_id']}", reply["index"], names[reply["program_id"]])
        for reply in replies
        if reply["reply"] == "slot"
    ]
    shape = Shape(entry=programs[0].name, filled=programs, slots=slots)
    return _recording(name, facts, {LOADED: shape}, {}, replies)


def _x86_facts(machine: Machine, name: str) -> KernelFacts:
    if machine.facts.arch != "x86_64":
        raise CannotMeasure(f"{name} is {machine.facts.arch}, and tcprof reads only x86-64 code")
    return machine.facts


def _script(workload: Workload) -> Iterator[runner.Command]:
    handle = workload.shape
    once = ("once", handle, workload.entry, workload.packet_file)
    fills = [("fill", handle, slot.map, slot.index, slot.program) for slot in workload.slots]
    yield "mark", f"{handle} empty"
    yield from runner.load(workload)
    yield "dump", handle
    yield "mark", f"{handle} runs"
    yield from fills[workload.depth :]
    yield once
    for fill in fills[: workload.depth]:
        yield from (fill, once)
    yield "mark", f"{handle} filled"
    yield "dump", handle


def _sections(replies: Iterable[runner.Reply]) -> dict[str, list[runner.Reply]]:
    sections: dict[str, list[runner.Reply]] = {}
    current: list[runner.Reply] = []
    for reply in replies:
        if reply["reply"] == "mark":
            current = sections[reply["text"]] = []
        else:
            current.append(reply)
    return sections


def _programs(replies: Iterable[runner.Reply], name: str, facts: KernelFacts) -> list[Program]:
    programs: list[Program] = []
    for reply in replies:
        if reply["reply"] == "program":
            if reply["hidden"]:
                setting = facts.sysctls.get("kernel.kptr_restrict", "unknown")
                raise CannotMeasure(
                    f"{name} hides its JIT images (kernel.kptr_restrict is {setting})",
                    "Run `sysctl kernel.kptr_restrict=1` there, and use root or CAP_SYSLOG.",
                )
            xlated = Hex.fromhex(reply["xlated"])
            programs.append(Program(name=reply["name"], tag=reply["tag"], xlated=xlated, functions=[]))
        elif reply["reply"] == "function":
            address = Address(reply["address"]) if reply["address"] else None
            programs[-1].functions.append(Function(code=Hex.fromhex(reply["code"]), address=address))
    for program in programs:
        if not program.functions:
            setting = facts.sysctls.get("net.core.bpf_jit_enable", "unknown")
            raise CannotMeasure(
                f"{name} made no JIT image of {program.name}: the JIT is off "
                f"(net.core.bpf_jit_enable is {setting}), or was when the program was loaded",
                "Run `sysctl net.core.bpf_jit_enable=1` there. The kernel needs CONFIG_BPF_JIT=y.",
            )
    return programs


def _retvals(replies: Sequence[runner.Reply], workload: Workload, name: str) -> list[int]:
    """Empty if the program cannot be test-run, as only some types can."""
    if any("errno" in reply for reply in replies):
        return []
    retvals: list[int] = [reply["retval"] for reply in replies]
    for depth, expected in workload.retvals.items():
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
    replies: Sequence[runner.Reply],
) -> Recording:
    symbols: dict[int, Symbol] = {}
    for reply in replies:
        if reply["reply"] in ("name", "body"):
            symbol = symbols.setdefault(reply["address"], Symbol(address=Address(reply["address"])))
            symbol.name = reply.get("name", symbol.name)
            symbol.code = Hex.fromhex(reply["code"]) if "code" in reply else symbol.code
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
    """The branches that lead to none of the recorded functions."""
    for shape in recording.shapes:
        image = Image(recording, shape)
        for program in image.programs.values():
            for function in program.functions:
                lines = instructions(function.code, function.address) if function.address else ()
                yield from (line for line in lines if line.target and not image.locate(line.target))
