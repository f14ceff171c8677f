"""Tracing the user's programs on one kernel."""

import dataclasses
import datetime
import re
from collections.abc import Callable, Iterator, Sequence

from tcprof_bpf.objects.debug_data import origins, places
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import MapAddressReply, Reply, TraceReply, of_kind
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
from tcprof_jit.record import recorder, sound
from tcprof_kernels.guest.boot import Guest, GuestMachine
from tcprof_profile.trace import announced, seeding
from tcprof_profile.trace.kernel_symbols import KernelSymbols
from tcprof_profile.trace.stepping import Stepped, Stepper
from tcprof_profile.trace.survey import PacketGroup, Surveyor

#: Runs of a packet before the one that stands for the steady state.
_WARM_UPS = 8
#: What the slab and page allocators run when their per-CPU caches are empty or full. Whether they are
#: depends on all that the guest did before, so a run that gets there is traced again.
_SLOW_PATHS = re.compile(r"_{2,3}slab_(alloc|free)|__pcs_replace_\w+|rmqueue_bulk|free_pcppages_bulk")
_RETRIES = 2


def trace(guest: Guest, workload: Workload, *, first_packet: bool = False) -> Trace:
    """Boot a guest of `guests.guest_for`, check its tail calls, and trace one packet of each path."""
    origins.read_ahead([workload])
    with sound.start(guest, runner.needs([workload])) as (machine, verification):
        assert isinstance(machine, GuestMachine)
        result = trace_on(machine, guest, workload, first_packet=first_packet)
    result.verification = verification.checks
    return result


def trace_on(
    machine: GuestMachine,
    guest: Guest,
    workload: Workload,
    *,
    first_packet: bool = False,
    limit: int = INSTRUCTION_LIMIT,
) -> Trace:
    """The machine is that guest, and needs `runner.needs([workload])`."""
    symbols, surveyor = KernelSymbols(machine, guest.image.sha256), Surveyor(machine, workload.reachable())
    with progress.task(f"loading {workload.entry} on {guest.label}"):
        seeded = seeding.seed(machine, symbols, workload)
        groups = surveyor.groups()
    surveyor.workload = workload = dataclasses.replace(surveyor.workload, kept=not first_packet)
    with progress.task(f"tracing {guest.label}") as advance:
        stepping = _Stepping(machine, surveyor, 0 if first_packet else _WARM_UPS, limit, advance)
        runs, replies = stepping.runs(groups)
        for index in list(range(len(runs))) * (0 if first_packet else _RETRIES):
            if _slow_paths(runs[index], symbols):
                [again], _ = stepping.runs([groups[index]])
                runs[index] = min(runs[index], again, key=lambda run: run.instructions)

    programs = recorder.programs_in(replies, guest.label, machine.facts)
    ran = sorted({address for run in runs for address in run.addresses})
    code = places.LoadedCode(workload, programs, replies)
    functions = list(_functions(ran, lambda address: code.holding(address) or symbols.holding(address)))
    used = {each.program for each in functions}
    programs = [program for program in programs if program.name in used]
    recorder.add_origins(programs, workload)
    notes = [*workload.notes, *surveyor.notes, *seeding.notes(seeded, [each.name for each in functions])]
    if slow := sorted({name for run in runs for name in _slow_paths(run, symbols)}):
        notes.append(
            f"The kernel's allocator took a slow path ({', '.join(slow)}), which another boot may not."
        )
    found = code.places(ran)
    result = Trace(
        name=guest.label,
        kernel=machine.facts,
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
        notes=notes,
        provenance={**guest.provenance(), "date": datetime.date.today().isoformat()},
    )
    for run in runs:
        run.path += [program.name for _, program in traced.landings(result, run)]
    return result


@dataclasses.dataclass(frozen=True)
class _Stepping:
    machine: GuestMachine
    surveyor: Surveyor
    warm_ups: int
    limit: int
    advance: progress.Advance

    def runs(self, groups: Sequence[PacketGroup]) -> tuple[list[TracedRun], list[Reply]]:
        """Their paths hold only the entry. The replies describe the programs and the maps."""
        surveyor, handle, entry = self.surveyor, self.surveyor.workload.shape, self.surveyor.workload.entry
        script = [*surveyor.start(), requests.DumpPrograms(handle), requests.DumpPlaces(handle)]
        for group in groups:
            run = surveyor.run(group.index)
            script += [*[run] * self.warm_ups, requests.Announce(handle, entry), run]
        stepped, replies = announced.follow(
            self.machine, script, lambda stub: Stepper(stub, self.limit).run(self.advance)
        )
        surveyor.check(replies)
        results = of_kind(replies, TraceReply)[self.warm_ups :: self.warm_ups + 1]
        for result in results:
            surveyor.check_loaded(result)
        if len(stepped) != len(groups):
            # This says so if the JIT is off.
            recorder.programs_in(replies, self.machine.label, self.machine.facts)
            raise CannotMeasure(
                f"a test run on {self.machine.label} does not run {entry}",
                "Of tracing programs, it runs only those that attach to bpf_fentry_test1 and the like.",
            )
        return [_run(entry, *each) for each in zip(groups, stepped, results, strict=True)], replies


def _run(entry: str, group: PacketGroup, stepped: Stepped, result: TraceReply) -> TracedRun:
    return TracedRun(
        packet=Hex(group.packet),
        number=group.number,
        weight=group.weight,
        path=[entry],
        returned=result.retval,
        instructions=stepped.instructions,
        gs_base=Address(stepped.gs_base),
        page_addresses=list(map(Address, stepped.pages)),
        packed_registers=pack_registers(stepped.rows),
        packed_pages=pack_pages(stepped.pages),
    )


def _slow_paths(run: TracedRun, symbols: KernelSymbols) -> set[str]:
    names = {each.name.partition(".")[0] for each in _functions(sorted(set(run.addresses)), symbols.holding)}
    return set(filter(_SLOW_PATHS.fullmatch, names))


def _functions(addresses: Sequence[int], holding: Callable[[int], CodeRange | None]) -> Iterator[CodeRange]:
    """Those that hold these sorted addresses. The kernel makes some thunks at run time, with no name."""
    end = 0
    for address in addresses:
        if address >= end:
            found = holding(address) or CodeRange(Address(address), 1, traced.UNNAMED)
            end = found.address + found.size
            yield found
