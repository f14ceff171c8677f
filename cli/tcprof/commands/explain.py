"""`tcprof explain`"""

from typing import Annotated

import typer

from tcprof import inputs
from tcprof.commands import dry_run, groups, options
from tcprof.commands.replay import shapes_or_object
from tcprof.finish import finish
from tcprof_bpf.objects.choice import NO_OBJECT
from tcprof_core.errors import BadInput

app = options.new_app()

Other = Annotated[
    str | None, typer.Argument(help="The other KERNEL. Leave it out for a saved result, or for one trace.")
]


@app.command()
@groups.expand
def explain(
    a: options.Kernel,
    b: Other = None,
    shape: options.Shape = None,
    depths: options.Depths = None,
    budget: options.Budget = None,
    cpu_id: options.CpuId = None,
    *,
    choice: groups.Object,
    outputs: groups.Saved,
    access: groups.KernelAccess,
) -> None:
    """Find the instructions that make one kernel's tail call slower than another's.

    Each suspect is edited out of the code, and the edit is proven right and timed on this CPU. For
    traces, it gives the gap by function, and what the tail calls cost in that packet.

    \b
    Examples:
      tcprof explain v5.9 v5.10
      tcprof explain balancer-6.1 balancer-6.12
    """
    from tcprof.engine import explain as workflow
    from tcprof_analyze.present.documents import present
    from tcprof_core.documents.experiment import Experiment
    from tcprof_core.documents.measurement import parse_depths
    from tcprof_jit.relink.portable import CALL_LIMIT

    if b is None and not inputs.is_trace(a) and (choice == NO_OBJECT or inputs.saved_format(a)):
        if (shown := inputs.document(a, Experiment)) is None:
            raise BadInput(f"{a} is not a saved explanation", "Name two kernels: tcprof explain v5.9 v5.10")
        if (shape, depths, budget, cpu_id, choice) != (None, None, None, None, NO_OBJECT):
            raise BadInput("a saved explanation is shown as it was measured", "Leave the other options out.")
        finish(outputs, lambda: shown, present)
        return
    if access.dry_run:
        dry_run.show([a] if b is None else [a, b], access, choice, "time")
        return
    shapes, own = shapes_or_object(None if shape is None else [shape], choice)
    if len(shapes) > 1:
        raise BadInput("explain takes one shape at a time", f"Try --shape {shapes[0]}.")
    chosen = None if depths is None else parse_depths(depths, CALL_LIMIT)
    shape = shapes[0] if shapes else None
    finish(
        outputs,
        lambda: workflow.explain(
            a, b, own, shape=shape, depths=chosen, budget_s=budget, cpu_id=cpu_id, access=access
        ),
        present,
    )
