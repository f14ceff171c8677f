"""`tcprof replay`"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from tcprof.commands import deliver, groups, options
from tcprof_bpf.objects.choice import NO_OBJECT, ObjectChoice
from tcprof_core.errors import BadInput

if TYPE_CHECKING:
    from tcprof_bpf.workload import Workload

app = options.new_app()

Ssbd = Annotated[bool, typer.Option("--ssbd", help="Disable speculative store bypass for the replay.")]
Validate = Annotated[
    bool, typer.Option("--validate", help="Time the host both by replay and in its kernel. Needs root.")
]


@app.command()
@groups.expand
def replay(
    kernels: options.KernelsOrHost = None,
    shape: options.Shapes = None,
    depths: deliver.Depths = None,
    budget: deliver.Budget = None,
    cpu_id: deliver.CpuId = None,
    ssbd: Ssbd = False,
    validate: Validate = False,
    *,
    choice: groups.Object,
    json: options.Json = False,
    output: options.Output = None,
    csv: deliver.Csv = None,
    plot: options.Plot = None,
    plot_depth: deliver.PlotDepth = None,
    published: deliver.Published = False,
    force: options.Force = False,
    access: groups.KernelAccess,
) -> None:
    """Time the JIT code of any kernels natively on this CPU, at each depth of a chain.

    A recording needs no root, guest or compiler. Any other KERNEL is recorded first.

    \b
    Example:
      tcprof replay v5.4 v5.9 v5.10 --plot cost.svg
    """
    from tcprof.workflows import replay as workflow
    from tcprof_core.documents.measurement import parse_depths
    from tcprof_jit.relink.portable import CALL_LIMIT

    specs = list(dict.fromkeys(kernels or ["host"]))
    if access.dry_run:
        from tcprof.views import dry_run as view

        view.show(specs, access, choice)
        return
    outputs = deliver.Outputs(json, output, csv, plot, plot_depth, published, force)
    outputs.check()
    chosen = None if depths is None else parse_depths(depths, CALL_LIMIT)
    outputs.check_depth(chosen or range(CALL_LIMIT + 1))
    if validate:
        if specs != ["host"] or ssbd:
            raise BadInput("--validate times the host as it is", "Leave out --ssbd, and any other KERNEL.")
        _validate(shape, choice, chosen, budget, cpu_id, outputs)
        return
    shapes, own = shapes_or_object(shape, choice)
    measurement = workflow.replay(
        specs, own, shapes=shapes, depths=chosen, budget_s=budget, ssbd=ssbd, cpu_id=cpu_id, access=access
    )
    deliver.deliver(measurement, outputs)
    if not measurement.complete:
        raise KeyboardInterrupt


def shapes_or_object(
    shapes: Sequence[str] | None, choice: ObjectChoice
) -> tuple[list[str], "list[Workload] | None"]:
    """The reference chain's shapes stay names, since compiling them would take a compiler.

    With no shape named, the list is empty, and the recordings decide.
    """
    from tcprof.workflows import workloads
    from tcprof_bpf import chain
    from tcprof_core.documents.recording import OBJECT

    if choice != NO_OBJECT:
        return [OBJECT], workloads.choose(shapes, choice)
    return [OBJECT] if shapes == [OBJECT] else chain.parse_shapes(shapes) if shapes else [], None


def _validate(
    shapes: Sequence[str] | None,
    choice: ObjectChoice,
    depths: Sequence[int] | None,
    budget: float | None,
    cpu_id: int | None,
    outputs: deliver.Outputs,
) -> None:
    from tcprof.views.replay import show_agreement
    from tcprof.workflows import validate, workloads

    chosen = workloads.choose(shapes, choice, validate.DEFAULT_SHAPES)
    measurement, agreements = validate.validate(chosen, depths=depths, budget_s=budget, cpu_id=cpu_id)
    deliver.deliver(measurement, outputs, {"validation": agreements})
    if not outputs.json:
        show_agreement(agreements)
