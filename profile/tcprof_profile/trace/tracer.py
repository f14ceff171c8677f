"""Tracing the user's programs on one kernel."""

import dataclasses
import datetime
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from tcprof_bpf.objects.debug_data import origins, places
from tcprof_bpf.objects.relays import PathFinder, RelayedRun
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import MapAddressReply, Reply, of_kind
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
from tcprof_profile.trace.survey import PacketGroup, finished, group_packets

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
    """Trace a workload on a guest that is running. Its machine needs `runner.needs([workload])`."""
    symbols = KernelSymbols(machine, guest.image.sha256)
    finder = PathFinder(machine, workload.reachable().with_route(needed=(workload.entry,)), exact=True)
    with progress.task(f"loading {workload.entry} on {guest.label}"):
        seeded = seeding.seed(machine, symbols, workload)
        groups, left_out = group_packets(finder)
    # A first packet must find the maps as the user gave them, so it needs a fresh load.
    finder.workload = workload = finder.workload.with_route(kept=not first_packet)
    with progress.task(f"tracing {guest.label}") as advance:
        stepping = _Stepping(machine, finder, 0 if first_packet else _WARM_UPS, limit, advance)
        runs, replies = stepping.runs(groups)
        for _attempt, index in itertools.product(range(0 if first_packet else _RETRIES), range(len(runs))):
            if _slow_paths(runs[index], symbols):
                [again], _ = stepping.runs([groups[index]])
                runs[index] = min(runs[index], again, key=lambda run: run.instructions)

    programs = recorder.programs_in(replies, guest.label, machine.facts)
    ran = sorted({address for run in runs for address in run.addresses})
    code = places.LoadedCode(workload, programs, replies)
    functions = list(_functions(ran, lambda address: code.holding(address) or symbols.holding(address)))
    used = {function.program for function in functions}
    programs = [program for program in programs if program.name in used]
    recorder.add_origins(programs, workload)
    notes = [*workload.notes, *left_out, *seeding.notes(seeded, [function.name for function in functions])]
    if slow := sorted({name for run in runs for name in _slow_paths(run, symbols)}):
        notes.append(
            f"The kernel's allocator took a slow path ({', '.join(slow)}), which another boot may not."
        )
    code_places = code.places(ran)
    result = Trace(
        name=guest.label,
        kernel=machine.facts,
        objects=[member.path.name for member in workload.objects],
        bytecode_sha256=workload.bytecode_sha256,
        program_type=workload.program_type,
        first_packet=first_packet,
        runs=sorted(runs, key=lambda run: -run.weight),
        functions=functions,
        places=code_places,
        lines=code.lines(code_places),
        maps={at.map: Address(at.address) for at in of_kind(replies, MapAddressReply) if at.address},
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
    finder: PathFinder
    warm_ups: int
    limit: int
    advance: progress.Advance

    def runs(self, groups: Sequence[PacketGroup]) -> tuple[list[TracedRun], list[Reply]]:
        """Single-step one packet of each group, and return the replies that describe programs and maps.

        The caller fills in the runs' paths.
        """
        finder, handle, entry = self.finder, self.finder.workload.shape, self.finder.workload.entry
        # A relay stays in the slot of each program that is not loaded.
        script = [*finder.load(), *finder.relay(), *finder.fill()]
        script += [requests.DumpPrograms(handle), requests.DumpPlaces(handle)]
        for group in groups:
            run = finder.run(group.index)
            script += [*[run] * self.warm_ups, requests.Announce(handle, entry), run]
        stepped, replies = announced.follow(
            self.machine, script, lambda stub: Stepper(stub, self.limit).run(self.advance)
        )
        results = [
            finished(finder, run) for run in finder.runs_in(replies)[self.warm_ups :: self.warm_ups + 1]
        ]
        if len(stepped) != len(groups):
            # This says so if the JIT is off.
            recorder.programs_in(replies, self.machine.label, self.machine.facts)
            raise CannotMeasure(
                f"a test run on {self.machine.label} does not run {entry}",
                "Of tracing programs, it runs only those that attach to bpf_fentry_test1 and the like.",
            )
        return [_run(entry, *parts) for parts in zip(groups, stepped, results, strict=True)], replies


def _run(entry: str, group: PacketGroup, stepped: Stepped, result: RelayedRun) -> TracedRun:
    return TracedRun(
        packet=Hex(group.packet),
        number=group.number,
        weight=group.weight,
        path=[entry],
        returned=result.returned,
        instructions=stepped.instructions,
        gs_base=Address(stepped.gs_base),
        page_addresses=list(map(Address, stepped.pages)),
        packed_registers=pack_registers(stepped.rows),
        packed_pages=pack_pages(stepped.pages),
    )


def _slow_paths(run: TracedRun, symbols: KernelSymbols) -> set[str]:
    functions = _functions(sorted(set(run.addresses)), symbols.holding)
    names = {function.name.partition(".")[0] for function in functions}
    return set(filter(_SLOW_PATHS.fullmatch, names))


def _functions(addresses: Sequence[int], holding: Callable[[int], CodeRange | None]) -> Iterator[CodeRange]:
    """Yield the functions that hold these sorted addresses. Thunks made at run time have no name."""
    end = 0
    for address in addresses:
        if address >= end:
            function = holding(address) or CodeRange(Address(address), 1, traced.UNNAMED)
            end = function.address + function.size
            yield function
