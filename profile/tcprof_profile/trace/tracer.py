"""Tracing the user's programs on one kernel."""

import dataclasses
import datetime
import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence

from tcprof_bpf.entries import Entries
from tcprof_bpf.objects.debug_data import origins, places
from tcprof_bpf.objects.preparing import hooks
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner.replies import MapAddressReply, of_kind
from tcprof_bpf.workload import Workload
from tcprof_core import files
from tcprof_core.documents.recording import SourceLine
from tcprof_core.documents.trace import INSTRUCTION_LIMIT, CodePlace, CodeRange, Trace
from tcprof_core.saved import Address
from tcprof_jit.image import traced
from tcprof_jit.record import recorder, sound
from tcprof_kernels.guest.boot import Guest, GuestMachine
from tcprof_kernels.machine import Needs
from tcprof_profile.trace import coverage, events, seeding, survey
from tcprof_profile.trace.kernel_symbols import KernelSymbols
from tcprof_profile.trace.survey import Survey

#: What the slab and page allocators run when their per-CPU caches are empty or full. Whether they are
#: depends on all that the guest did before.
_SLOW_PATHS = re.compile(r"_{2,3}slab_(alloc|free)|__pcs_replace_\w+|rmqueue_bulk|free_pcppages_bulk")
#: What the runner writes down of each run.
_RECORD_SIZE = 16


def trace(
    guest: Guest, workload: Workload, *, first_packet: bool = False, limit: int = INSTRUCTION_LIMIT
) -> Trace:
    """Boot a guest of `guests.guest_for`, check its tail calls, count every packet, and step some."""
    hooks.check_traceable(workload)
    origins.read_ahead([workload])
    with sound.start(guest, _needs(workload)) as (machine, verification):
        assert isinstance(machine, GuestMachine)
        result = trace_on(machine, guest, workload, first_packet=first_packet, limit=limit)
    result.verification = verification.checks
    return result


def _needs(workload: Workload) -> Needs:
    """Add room for a capture, which is in a file and in the runner at once."""
    needs, spool = runner.needs([workload]), workload.traffic and workload.traffic.spool
    if not spool or workload.memory:
        return needs
    wanted_mib = 2 * (spool.size + _RECORD_SIZE * len(spool.numbers)) // files.MIB
    # A guest has some room to spare, and one of the usual size need not boot.
    return dataclasses.replace(needs, memory_mib=needs.memory_mib + (wanted_mib + 64) // 128 * 128)


def trace_on(
    machine: GuestMachine,
    guest: Guest,
    workload: Workload,
    *,
    first_packet: bool = False,
    limit: int = INSTRUCTION_LIMIT,
) -> Trace:
    """Trace a workload on a guest that is running. Its machine needs `runner.needs([workload])`."""
    assert workload.traffic
    symbols = KernelSymbols(machine, guest.image)
    reseed = functools.partial(seeding.seed, machine, symbols, workload)
    seeded = reseed()
    if workload.trigger:
        surveyed = events.of_trigger(machine, workload, limit=limit)
    else:
        surveyed = survey.of_traffic(machine, workload, first_packet=first_packet, limit=limit, reseed=reseed)
    result = assemble(machine, guest, symbols, surveyed)
    result.expected = None if surveyed.first_packet else workload.traffic.expect
    result.notes += seeding.notes(seeded, [function.name for function in result.functions])
    return result


def assemble(machine: GuestMachine, guest: Guest, symbols: KernelSymbols, surveyed: Survey) -> Trace:
    """Make a trace of some runs, with the names and the source lines of all the code that ran."""
    workload, runs, replies = surveyed.workload, surveyed.runs, surveyed.replies
    programs = recorder.programs_in(replies, guest.label, machine.facts)
    stepped = {address for run in runs for address in run.addresses}
    ran = sorted(stepped | coverage.addresses(surveyed.covered, programs))
    code = places.LoadedCode(workload, programs, replies)
    functions = list(_functions(ran, lambda address: code.holding(address) or symbols.holding(address)))
    used = {function.program for function in functions}
    programs = [program for program in programs if program.name in used]
    recorder.add_origins(programs, workload)
    code_places = code.places(ran)
    lines = code.lines(code_places)
    result = Trace(
        name=guest.label,
        kernel=machine.facts,
        objects=[member.path.name for member in workload.objects],
        bytecode_sha256=workload.bytecode_sha256,
        program_type=workload.program_type,
        trigger=workload.trigger,
        first_packet=surveyed.first_packet,
        runs=sorted(runs, key=lambda run: -run.weight),
        packets=surveyed.packets,
        map_digests=surveyed.map_digests,
        covered=_covered(code_places, lines),
        functions=functions,
        places=code_places,
        lines=lines,
        maps={at.map: Address(at.address) for at in of_kind(replies, MapAddressReply) if at.address},
        programs=programs,
        slots=[slot for slot in workload.slots if slot.program in used],
        not_loaded=list(workload.route.refused) if workload.trigger else [],
        notes=[*workload.notes, *surveyed.notes, *_allocator_notes(functions)],
        state=_state_digests(workload),
        provenance={**guest.provenance(), "date": datetime.date.today().isoformat()},
    )
    for run in runs:
        run.path += [program.name for _, program in traced.landings(result, run)]
    return result


def _state_digests(workload: Workload) -> dict[str, str]:
    """Digest each part of the state that the user gave, under the option that gave it."""
    state = workload.state
    parts = {f"--map {name}": Entries.of(entries).packed for name, entries in state.entries.items()}
    parts |= {f"--max-entries {name}": str(size).encode() for name, size in state.sizes.items()}
    parts |= {f"--global {variable.name}": variable.value for variable in state.globals}
    parts["--context"], parts["--prepare"] = state.context or b"", state.prepare.encode()
    return {name: hashlib.sha256(content).hexdigest()[:8] for name, content in parts.items() if content}


def _covered(code_places: Sequence[CodePlace], lines: Sequence[SourceLine]) -> list[SourceLine]:
    """List the places' lines. One that only calls an inlined function has no text."""
    texts = {(line.file, line.line): line.text for line in lines}
    distinct = {(frame.file, frame.line) for place in code_places for frame in place.frames if frame.line}
    return [SourceLine(*line, texts.get(line, "")) for line in sorted(distinct)]


def _allocator_notes(functions: Sequence[CodeRange]) -> Iterator[str]:
    names = {function.name.partition(".")[0] for function in functions}
    if slow := ", ".join(sorted(filter(_SLOW_PATHS.fullmatch, names))):
        yield f"The kernel's allocator took a slow path ({slow}), which another boot may not."


def _functions(addresses: Sequence[int], holding: Callable[[int], CodeRange | None]) -> Iterator[CodeRange]:
    """Yield the functions that hold these sorted addresses. Thunks made at run time have no name."""
    end = 0
    for address in addresses:
        if address >= end:
            function = holding(address) or CodeRange(Address(address), 1, traced.UNNAMED)
            end = function.address + function.size
            yield function
