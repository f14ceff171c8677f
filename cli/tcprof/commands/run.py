"""`tcprof run`"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tcprof import inputs, terminal
from tcprof.commands import dry_run, groups, options
from tcprof.commands.cost_options import CostOutputs, Costs
from tcprof.finish import Checkpoint, Outputs, finish
from tcprof_core.documents.measurement import Measurement, merge
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_profile.in_kernel.methods import MethodName

if TYPE_CHECKING:
    from tcprof.engine.resolve import Access
    from tcprof.engine.run import RunSettings
    from tcprof_bpf.workload import Workload

app = options.new_app()

Method = Annotated[
    MethodName,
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
    depths: options.Depths = None,
    method: Method = "auto",
    budget: options.Budget = None,
    cpu_id: options.CpuId = None,
    jit: Jit = "on",
    *,
    flows: groups.ManyFlows,
    choice: groups.Object,
    selector: groups.Loaded,
    duration: Duration = None,
    outputs: Costs,
    access: groups.LiveAccess,
) -> None:
    """Time a tail call inside a running kernel, at each depth of a chain.

    With --flows, --stream or --cpus, time your own programs under that traffic instead.

    A saved result in place of a KERNEL is shown beside the others. To resume an interrupted run, repeat its
    command.

    \b
    Examples:
      tcprof run host --shape direct,indirect -o host.json --plot host.svg
      tcprof run host --setup balancer.toml --flows 1,1k,1M --cpus 1,2
    """
    from tcprof.engine import open, workloads
    from tcprof.engine import run as engine

    specs = kernels or ["host"]
    shown = {spec: earlier for spec in specs if (earlier := inputs.document(spec, Measurement))}
    for spec, measurement in shown.items():
        open.require_sound(measurement, spec)
    live = [spec for spec in specs if spec not in shown]
    if jit == "off":
        live = [engine.without_jit(spec, access) for spec in live]
    if access.dry_run:
        dry_run.show(live, access, choice)
        return

    timing = {"--shape": shape, "--depths": depths, "--budget": budget, "--cpu-id": cpu_id, "--flows": flows}
    timing |= dict(choice.options())
    if selector:
        _refuse(timing, f"{selector} only watches a program")
        if shown or len(live) != 1:
            raise BadInput(f"{selector} is a program of one running kernel", "Name host, or one ssh:// host.")
        seconds = engine.DEFAULT_DURATION_S if duration is None else duration
        finish(outputs, lambda: engine.watch(live[0], selector, seconds, method, access), outputs.present)
        return

    _refuse({"--duration": duration}, "no program is being watched: --budget sets how long a run takes")
    if not live:
        _refuse(timing, "a saved result is shown as it was measured")
        finish(outputs, lambda: merge(shown), outputs.present)
        return
    settings = engine.RunSettings(depths, method, budget, cpu_id, flows=flows)
    if flows:
        _refuse(
            {"--plot-depth": outputs.plot_depth, "--published": outputs.published or None},
            "no depth is timed",
        )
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
    outputs: CostOutputs,
    earlier: Mapping[str, Measurement],
) -> None:
    from tcprof.engine import run as engine

    asked = engine.request(specs, workloads, settings, access)
    outputs.check_depth(asked["depths"])
    resume = _resumable(outputs, asked)
    # A run that went on without some hosts has written its plot and its CSV before.
    outputs = dataclasses.replace(outputs, force=outputs.force or bool(resume and resume.failures))
    checkpoint = Checkpoint(outputs.output, overwrite=outputs.force or bool(resume))

    def work() -> Measurement:
        if resume:
            terminal.note(f"resuming {outputs.output}, which holds {len(resume.series[-1].rounds)} rounds")
        now = engine.run(specs, workloads, settings, access, resume=resume, checkpoint=checkpoint.save)
        return merge({**earlier, "now": now})

    whole = finish(outputs, work, outputs.present, checkpoint=checkpoint)
    if any(failure.kernel in specs for failure in whole.failures):
        raise typer.Exit(CannotMeasure.exit_status)


def _resumable(outputs: Outputs, asked: dict[str, object]) -> Measurement | None:
    """The interrupted run of this same request that -o names, if it names one."""

    path: Path | None = outputs.output
    interrupted = inputs.document(str(path.absolute()), Measurement) if path and not outputs.force else None
    if interrupted is None or interrupted.complete or not interrupted.series:
        return None
    if changed := [
        key for key in asked | interrupted.request if interrupted.request.get(key) != asked.get(key)
    ]:
        raise BadInput(
            f"{path} holds an interrupted run of another request: its {changed[0]!r} differs",
            "Repeat its own command to resume it, choose another path, or add --force to replace it.",
        )
    return interrupted
