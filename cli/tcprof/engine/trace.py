"""Exact traces of the user's programs: made in guests, or opened from files."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tcprof import inputs
from tcprof.engine import open, scenarios, sides, workloads
from tcprof.engine.resolve import DEFAULT_ACCESS, Access
from tcprof.engine.sources import Source, sources_of
from tcprof_analyze.traces.scenarios import bundled
from tcprof_bpf.objects.choice import words
from tcprof_bpf.workload import Workload
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput, TcprofError

#: Takes a finished trace, and its place among those asked for, when the job cannot be finished.
Rescue = Callable[[int, Trace], None] | None


def trace(
    kernels: Sequence[str],
    workload: Workload | Sequence[Workload] | None = None,
    access: Access = DEFAULT_ACCESS,
    *,
    first_packet: bool = False,
    picked: Sequence[str] = (),
    rescue: Rescue = None,
) -> list[Trace]:
    """Give a trace of each of `kernels`. Those that are not saved traces are booted, side by side.

    With no `access.cpu`, guests get the CPU model of the first saved trace, or else one like this CPU.
    A kernel that fails a check of `verify` raises `BrokenKernel`.

    With several scenarios, each trace is of the first, and holds the others in `further_scenarios`.
    `picked` chooses among those of saved traces. After Ctrl-C or a failure, `rescue` gets each new trace.
    """
    chosen = [workload] if isinstance(workload, Workload) else workload
    parts = scenarios.of(kernels, chosen, picked)
    return _traces(
        [sources_of(kernels, part.workloads, access, part.name) for part in parts], first_packet, rescue
    )


def from_options(
    kernels: Sequence[str],
    choice: workloads.ObjectChoice = workloads.NO_OBJECT,
    access: Access = DEFAULT_ACCESS,
    *,
    baseline: Path | None = None,
    first_packet: bool = False,
    rescue: Rescue = None,
) -> list[Trace]:
    """Trace as the options were typed. A `baseline` is a saved trace, or another build of the object."""
    saved = [spec for spec in kernels if inputs.is_trace(spec)]
    if baseline and (saved or len(kernels) > 1):
        raise BadInput("two builds are traced on one kernel", "Name just one, such as debian:trixie.")
    given = [option for option, _ in choice.options() if option != "--scenario"]
    if len(saved) == len(kernels) and (given or first_packet):
        option = given[0] if given else "--first-packet"
        raise BadInput(
            f"{kernels[0]} is a saved trace, so {option} does not apply",
            f"Leave {option} out, or name a kernel to trace, such as debian:trixie.",
        )
    chosen = workloads.of_scenarios(None, choice) if given else None
    if baseline and not inputs.is_trace(str(baseline)):
        before = sides.other_builds(str(baseline), choice)
        parts = scenarios.of((), chosen)
        builds = [sides.of_builds(kernels[0], part.among(before), part.workloads, access) for part in parts]
        return _traces(builds, first_packet, rescue)
    specs = [str(baseline), *kernels] if baseline else kernels
    return trace(
        specs, chosen, access, first_packet=first_packet, picked=words(choice.scenarios), rescue=rescue
    )


def _traces(by_scenario: Sequence[Sequence[Source]], first_packet: bool, rescue: Rescue) -> list[Trace]:
    try:
        opened = [open.subjects(sources, "trace", first_packet=first_packet) for sources in by_scenario]
    except (KeyboardInterrupt, TcprofError):
        for place, sources in enumerate(zip(*by_scenario, strict=True)):
            finished = [source.trace for source in sources if source.trace and not source.is_saved_trace]
            if rescue and finished:
                rescue(place, bundled(finished))
        raise
    return [
        bundled([subject.document for subject in subjects if isinstance(subject.document, Trace)])
        for subjects in zip(*opened, strict=True)
    ]
