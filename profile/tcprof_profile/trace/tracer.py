"""Tracing the user's programs on one kernel."""

import dataclasses
import datetime
from collections.abc import Callable, Iterator, Sequence

from tcprof_bpf.objects.debug_data import origins, places
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import MapAddressReply, TraceReply, of_kind
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core import progress
from tcprof_core.documents.trace import (
    INSTRUCTION_LIMIT,
    CodeRange,
    Trace,
    TracedRun,
    pack_pages,
    pack_registers,
)
from tcprof_core.errors import CannotMeasure
from tcprof_core.saved import Address, Hex
from tcprof_jit.image import traced
from tcprof_jit.record import recorder
from tcprof_kernels.guest.boot import Guest, GuestMachine
from tcprof_profile.trace import announced, seeding
from tcprof_profile.trace.kernel_symbols import KernelSymbols
from tcprof_profile.trace.stepping import Stepped, Stepper
from tcprof_profile.trace.survey import PacketGroup, Surveyor

#: Runs of a packet before the one that stands for the steady state.
WARM_UPS = 8


def trace(guest: Guest, workload: Workload, *, first_packet: bool = False) -> Trace:
    """Boot a guest of `guests.guest_for`, and trace one packet of each path."""
    origins.read_ahead([workload])
    with guest.start(runner.needs([workload])) as machine:
        return trace_on(machine, guest, workload, first_packet=first_packet)


def trace_on(
    machine: GuestMachine,
    guest: Guest,
    workload: Workload,
    *,
    first_packet: bool = False,
    limit: int = INSTRUCTION_LIMIT,
) -> Trace:
    """The machine is that guest, and needs `runner.needs([workload])`."""
    facts, symbols = machine.facts, KernelSymbols(machine, guest.image.sha256)
    surveyor = Surveyor(machine, workload.reachable())
    with progress.task(f"loading {workload.entry} on {guest.label}"):
        seeded = seeding.seed(machine, symbols, workload)
        groups = surveyor.groups()
    surveyor.workload = workload = dataclasses.replace(surveyor.workload, kept=not first_packet)
    warm_ups = 0 if first_packet else WARM_UPS
    with progress.task(f"tracing {guest.label}") as advance:
        script = _script(surveyor, groups, warm_ups)
        stepped, replies = announced.follow(machine, script, lambda stub: Stepper(stub, limit).run(advance))
    surveyor.check(replies)
    programs = recorder.programs_in(replies, guest.label, facts)
    results = of_kind(replies, TraceReply)[warm_ups :: warm_ups + 1]
    for result in results:
        surveyor.check_loaded(result)
    if len(stepped) != len(groups):
        raise CannotMeasure(
            f"a test run on {guest.label} does not run {workload.entry}",
            "Of tracing programs, it runs only those that attach to bpf_fentry_test1 and its kin.",
        )

    runs = [_run(workload, *each) for each in zip(groups, stepped, results, strict=True)]
    ran = sorted({address for run in runs for address in run.addresses})
    code = places.LoadedCode(workload, programs, replies)
    functions = list(_functions(ran, lambda address: code.holding(address) or symbols.holding(address)))
    used = {each.program for each in functions}
    programs = [program for program in programs if program.name in used]
    recorder.add_origins(programs, workload)
    found = code.places(ran)
    result_trace = Trace(
        name=guest.label,
        kernel=facts,
        objects=[each.path.name for each in workload.objects],
        bytecode_sha256=workload.bytecode_sha256,
        program_type=workload.program_type,
        first_packet=first_packet,
        runs=sorted(runs, key=lambda run: -run.weight),
        functions=functions,
        places=found,
        lines=code.lines(found),
        maps={each.map: Address(each.address) for each in of_kind(replies, MapAddressReply) if each.address},
        programs=programs,
        slots=[slot for slot in workload.slots if slot.program in used],
        notes=[*workload.notes, *surveyor.notes, *seeding.notes(seeded, [each.name for each in functions])],
        provenance={**guest.provenance(), "date": datetime.date.today().isoformat()},
    )
    for run in runs:
        run.path += [program.name for _, program in traced.landings(result_trace, run)]
    return result_trace


def _script(surveyor: Surveyor, groups: Sequence[PacketGroup], warm_ups: int) -> list[RunnerRequest]:
    handle = surveyor.workload.shape
    script = [*surveyor.start(), requests.DumpPrograms(handle), requests.DumpPlaces(handle)]
    for group in groups:
        run = surveyor.run(group.index)
        script += [*[run] * warm_ups, requests.Announce(handle, surveyor.workload.entry), run]
    return script


def _run(workload: Workload, group: PacketGroup, stepped: Stepped, result: TraceReply) -> TracedRun:
    return TracedRun(
        packet=Hex(group.packet),
        number=group.number,
        weight=group.weight,
        path=[workload.entry],
        returned=result.retval,
        instructions=stepped.instructions,
        gs_base=Address(stepped.gs_base),
        page_addresses=list(map(Address, stepped.pages)),
        packed_registers=pack_registers(stepped.rows),
        packed_pages=pack_pages(stepped.pages),
    )


def _functions(addresses: Sequence[int], holding: Callable[[int], CodeRange | None]) -> Iterator[CodeRange]:
    """Those that hold these sorted addresses. The kernel makes some thunks at run time, with no name."""
    end = 0
    for address in addresses:
        if address >= end:
            found = holding(address) or CodeRange(Address(address), 1, traced.UNNAMED)
            end = found.address + found.size
            yield found
