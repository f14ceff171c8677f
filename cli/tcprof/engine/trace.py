"""Exact traces of the user's programs: made in guests, or opened from files."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tcprof import inputs
from tcprof.engine import resolve, workloads
from tcprof.engine.resolve import DEFAULT_ACCESS, Access
from tcprof_analyze.traces import changes
from tcprof_bpf.workload import Workload
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput
from tcprof_jit.image import shipped
from tcprof_kernels import parallel

if TYPE_CHECKING:
    from tcprof_kernels.guest.boot import Guest


def is_trace(spec: str) -> bool:
    """Whether an argument names a saved trace, or one that ships with tcprof."""
    return inputs.saved_format(spec) == Trace.FORMAT


def trace(
    kernels: Sequence[str],
    workload: Workload | Sequence[Workload] | None = None,
    access: Access = DEFAULT_ACCESS,
    *,
    first_packet: bool = False,
) -> list[Trace]:
    """A trace for each of `kernels`. Those that are not saved traces are booted, side by side.

    With no `access.cpu`, guests get the CPU model of the first saved trace, or else one like this CPU.
    """
    kernels = resolve.expand(kernels)
    found = {spec: _open(spec) for spec in kernels if is_trace(spec)}
    if booted := [spec for spec in dict.fromkeys(kernels) if spec not in found]:
        from tcprof_profile.trace import tracer

        subject = _only_object(workload, booted[0])
        model = access.cpu or next((each.kernel.guest_cpu for each in found.values()), None)
        outcomes = parallel.on_each(
            [guest_for(spec, dataclasses.replace(access, cpu=model)) for spec in booted],
            lambda guest: tracer.trace(cast("Guest", guest), subject, first_packet=first_packet),
            timing=False,
        )
        found |= zip(booted, parallel.values(outcomes), strict=True)
    return changes.named_apart([found[spec] for spec in kernels], kernels)


def guest_for(spec: str, access: Access) -> "Guest":
    from tcprof_profile.trace import guests

    model = access.cpu or guests.model_like()
    return guests.guest_for(resolve.runnable(spec, dataclasses.replace(access, cpu=model)), model)


def of_builds(
    kernels: Sequence[str],
    baseline: Path,
    choice: workloads.ObjectChoice,
    access: Access = DEFAULT_ACCESS,
    *,
    first_packet: bool = False,
) -> list[Trace]:
    """On one kernel, a trace of `baseline`, which is another build of the object, and one of the object."""
    from tcprof.engine.check import other_build

    if kernels[1:] or is_trace(kernels[0]):
        raise BadInput("two builds are traced on one kernel", "Name just one, such as debian:trixie.")
    if is_trace(str(baseline)):
        return traces([str(baseline), *kernels], choice, access, first_packet=first_packet)
    builds = other_build(str(baseline), choice, "instructions"), workloads.choose(None, choice)[0]
    found = [trace(kernels, each, access, first_packet=first_packet)[0] for each in builds]
    return changes.named_apart(found, [f"{path} on {kernels[0]}" for path in builds[0].differing(builds[1])])


def traces(
    kernels: Sequence[str],
    choice: workloads.ObjectChoice = workloads.NO_OBJECT,
    access: Access = DEFAULT_ACCESS,
    *,
    first_packet: bool = False,
) -> list[Trace]:
    """`trace`, from the options as they were typed."""
    asked = [option for option, _ in choice.options()] + ["--first-packet"] * first_packet
    if asked and all(map(is_trace, kernels)):
        raise BadInput(
            f"{kernels[0]} is a saved trace, so {asked[0]} does not apply",
            f"Leave {asked[0]} out, or name a kernel to trace, such as debian:trixie.",
        )
    chosen = workloads.choose(None, choice) if any(choice.options()) else None
    return trace(kernels, chosen, access, first_packet=first_packet)


def _open(spec: str) -> Trace:
    found = inputs.document(spec, Trace)
    assert found
    return found


def _only_object(workload: Workload | Sequence[Workload] | None, spec: str) -> Workload:
    given = [workload] if isinstance(workload, Workload) else list(workload or ())
    if len(given) == 1 and given[0].objects:
        return given[0]
    examples = " ".join(shipped.trace_names())
    if kind := inputs.saved_format(spec):
        raise BadInput(f"{spec} is a {kind} file, not a trace", "Name a file that `tcprof trace -o` saved.")
    if os.path.lexists(spec) and resolve.kernel_or_none(spec) is None:
        raise BadInput(f"{spec} is neither a trace nor a kernel", "Name a file that `tcprof trace -o` saved.")
    # A mistyped name is the likelier fault.
    resolve.runnable(spec)
    raise BadInput(
        f"tracing {spec} needs a program of yours",
        f"Add --object FILE or --setup FILE. For an example, run `tcprof trace {examples}`.",
    )
