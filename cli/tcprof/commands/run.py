"""`tcprof run`"""

import dataclasses
import datetime
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tcprof import inputs, terminal
from tcprof.commands import deliver, groups, options
from tcprof_core import files, saved
from tcprof_core.documents.measurement import Measurement, merge
from tcprof_core.errors import BadInput, TcprofError

if TYPE_CHECKING:
    from tcprof.workflows.resolve import Access
    from tcprof.workflows.run import RunSettings
    from tcprof_bpf.workload import Workload

app = options.new_app()

Method = Annotated[
    Literal["auto", "perf", "bpftool", "stats", "time"],
    typer.Option("--method", help="What to count besides time. auto: perf where there are counters."),
]
Jit = Annotated[Literal["on", "off"], typer.Option("--jit", help="off times the interpreter, in a guest.")]
Duration = Annotated[
    float | None, typer.Option("--duration", metavar="SECONDS", help="How long to watch a loaded program.")
]


@app.command()
@groups.expand
def run(
    kernels: options.KernelsOrHost = None,
    shape: options.Shapes = None,
    depths: deliver.Depths = None,
    method: Method = "auto",
    budget: deliver.Budget = None,
    cpu_id: deliver.CpuId = None,
    jit: Jit = "on",
    *,
    choice: groups.Object,
    selector: groups.Loaded,
    duration: Duration = None,
    json: options.Json = False,
    output: options.Output = None,
    csv: deliver.Csv = None,
    plot: options.Plot = None,
    plot_depth: deliver.PlotDepth = None,
    published: deliver.Published = False,
    force: options.Force = False,
    access: groups.LiveAccess,
) -> None:
    """Time a tail call inside a running kernel, at each depth of a chain.

    A saved result in place of a KERNEL is shown again. To resume an interrupted run, repeat its command.

    \b
    Example:
      tcprof run host --shape direct,indirect -o host.json --plot host.svg
    """
    from tcprof.workflows import run as workflow
    from tcprof.workflows import workloads

    outputs = deliver.Outputs(json, output, csv, plot, plot_depth, published, force)
    specs = kernels or ["host"]
    shown = {spec: found for spec in specs if (found := inputs.document(spec, Measurement))}
    live = [spec for spec in specs if spec not in shown]
    if jit == "off":
        live = [workflow.without_jit(spec, access) for spec in live]
    if access.dry_run:
        from tcprof.views import dry_run as view

        view.show(live, access, choice)
        return

    timing = {"--shape": shape, "--depths": depths, "--budget": budget, "--cpu-id": cpu_id}
    timing |= dict(choice.options())
    if chosen := selector:
        _refuse(timing, f"{chosen} only watches a program")
        if shown or len(live) != 1:
            raise BadInput(f"{chosen} is a program of one running kernel", "Name host, or one ssh:// host.")
        outputs.check()
        seconds = workflow.DEFAULT_DURATION_S if duration is None else duration
        deliver.deliver(workflow.watch(live[0], chosen, seconds, method, access), outputs)
        return

    _refuse({"--duration": duration}, "no program is being watched: --budget sets how long a run takes")
    if not live:
        _refuse(timing, "a saved result is shown as it was measured")
        outputs.check()
        deliver.deliver(merge(shown), outputs)
        return
    settings = workflow.RunSettings(depths, method, budget, cpu_id)
    _measure(live, workloads.choose(shape, choice), settings, access, outputs, shown)


def _refuse(given: Mapping[str, object], reason: str) -> None:
    for option, value in given.items():
        if value is not None:
            raise BadInput(f"{option} does not apply, as {reason}", "Leave it out.")


def _measure(
    specs: Sequence[str],
    workloads: Sequence["Workload"],
    settings: "RunSettings",
    access: "Access",
    outputs: deliver.Outputs,
    earlier: Mapping[str, Measurement],
) -> None:
    from tcprof.workflows import run as workflow

    asked = workflow.request(specs, workloads, settings, access)
    outputs.check_depth(asked["depths"])
    resume = _resumable(outputs, asked)
    dataclasses.replace(outputs, output=None if resume else outputs.output).check()
    if resume:
        terminal.note(f"resuming {outputs.output}, which holds {len(resume.series[-1].rounds)} rounds")
    stamp = f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
    keep = outputs.output or files.cache_root() / "interrupted" / f"run-{stamp}.json"
    kept: list[Measurement] = []

    def checkpoint(measurement: Measurement) -> None:
        saved.save(keep, measurement, overwrite=bool(kept or resume or outputs.force))
        kept[:] = [measurement]

    try:
        measurement = workflow.run(specs, workloads, settings, access, resume=resume, checkpoint=checkpoint)
    except (KeyboardInterrupt, TcprofError) as error:
        if kept and isinstance(error, TcprofError) and any(len(s.rounds) > 1 for s in kept[0].series):
            deliver.deliver(kept[0], deliver.Outputs(json=outputs.json))
        if kept:
            how = "Repeat the command" + ("" if outputs.output else f" with -o {keep}")
            terminal.note(f"The finished rounds are in {keep}. {how} to resume.")
        raise
    whole = merge({**earlier, "now": measurement})
    if outputs.output:
        checkpoint(whole)
        terminal.note(f"saved {outputs.output}")
    elif kept:
        keep.unlink(missing_ok=True)
    deliver.deliver(whole, dataclasses.replace(outputs, output=None))


def _resumable(outputs: deliver.Outputs, asked: dict[str, object]) -> Measurement | None:
    """The interrupted run of this same request that -o names, if it names one."""

    path: Path | None = outputs.output
    found = inputs.document(str(path.absolute()), Measurement) if path and not outputs.force else None
    if found is None or found.complete or not found.series:
        return None
    if changed := [key for key, value in asked.items() if found.request.get(key) != value]:
        raise BadInput(
            f"{path} holds an interrupted run of another request: its {changed[0]!r} differs",
            "Repeat its own command to resume it, choose another path, or add --force to replace it.",
        )
    return found
