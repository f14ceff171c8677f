"""`tcprof explain`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tcprof import inputs, terminal
from tcprof.commands import deliver, groups, options
from tcprof.commands.replay import shapes_or_object
from tcprof_bpf.objects.choice import NO_OBJECT
from tcprof_core import files, saved
from tcprof_core.errors import BadInput

if TYPE_CHECKING:
    from tcprof_core.documents.experiment import Experiment

app = options.new_app()

Other = Annotated[str | None, typer.Argument(help="The other KERNEL. Leave it out to show a saved result.")]


@app.command()
@groups.expand
def explain(
    a: options.Kernel,
    b: Other = None,
    shape: options.Shape = None,
    depths: deliver.Depths = None,
    budget: deliver.Budget = None,
    cpu_id: deliver.CpuId = None,
    *,
    choice: groups.Object,
    json: options.Json = False,
    output: options.Output = None,
    force: options.Force = False,
    access: groups.KernelAccess,
) -> None:
    """Find the instructions that make one kernel's tail call slower than another's.

    Each suspect is edited out of the code, and the edit is proven right and timed on this CPU.

    \b
    Example:
      tcprof explain v5.9 v5.10
    """
    from tcprof.workflows import explain as workflow
    from tcprof_core.documents.experiment import Experiment
    from tcprof_core.documents.measurement import parse_depths
    from tcprof_jit.relink.portable import CALL_LIMIT

    if output:
        files.check_writable(output, overwrite=force)
    if b is None:
        if (shown := inputs.document(a, Experiment)) is None:
            raise BadInput(f"{a} is not a saved explanation", "Name two kernels: tcprof explain v5.9 v5.10")
        if (shape, depths, budget, cpu_id, choice) != (None, None, None, None, NO_OBJECT):
            raise BadInput("a saved explanation is shown as it was measured", "Leave the other options out.")
        _deliver(shown, json, output, force)
        return
    if access.dry_run:
        from tcprof.views import dry_run as view

        view.show([a, b], access, choice)
        return
    shapes, own = shapes_or_object(None if shape is None else [shape], choice)
    if len(shapes) > 1:
        raise BadInput("explain takes one shape at a time", f"Try --shape {shapes[0]}.")
    chosen = None if depths is None else parse_depths(depths, CALL_LIMIT)
    shape = shapes[0] if shapes else None
    experiment = workflow.explain(
        a, b, own, shape=shape, depths=chosen, budget_s=budget, cpu_id=cpu_id, access=access
    )
    _deliver(experiment, json, output, force)
    if not experiment.complete:
        raise KeyboardInterrupt


def _deliver(experiment: "Experiment", json: bool, output: Path | None, force: bool) -> None:
    import msgspec

    from tcprof.views import explain as view
    from tcprof_analyze.explanation import findings as explanation
    from tcprof_analyze.present import explanation_text

    if output:
        saved.save(output, experiment, overwrite=force)
        terminal.note(f"saved {output}")
    result = explanation.explain(experiment)
    if json:
        terminal.print_json(
            {"conclusion": explanation_text.conclusion(result), **msgspec.structs.asdict(result)}
        )
    else:
        view.show(result)
    view.warn(result)
