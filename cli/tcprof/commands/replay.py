"""`tcprof replay`"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from tcprof.commands import dry_run, groups, options
from tcprof.commands.cost_options import Costs
from tcprof.finish import finish
from tcprof_bpf.objects.choice import NO_OBJECT, ObjectChoice, words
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
    depths: options.Depths = None,
    budget: options.Budget = None,
    cpu_id: options.CpuId = None,
    ssbd: Ssbd = False,
    validate: Validate = False,
    *,
    choice: groups.Object,
    outputs: Costs,
    access: groups.KernelAccess,
) -> None:
    """Time the JIT code of any kernels natively on this CPU, at each depth of a chain.

    A recording needs no root, guest or compiler. Any other KERNEL is recorded first. A trace gives the
    time of a whole packet, helpers and maps included, and an object is traced if its path needs that.

    \b
    Examples:
      tcprof replay balancer-6.1 balancer-6.12
      tcprof replay v5.4 v5.9 v5.10 --plot cost.svg
    """
    from tcprof.engine import replay as engine
    from tcprof.engine import workloads
    from tcprof_core.documents.measurement import Measurement, parse_depths
    from tcprof_jit.relink.portable import CALL_LIMIT

    specs = list(dict.fromkeys(kernels or ["host"]))
    if access.dry_run:
        dry_run.show(specs, access, choice, "time")
        return
    chosen = None if depths is None else parse_depths(depths, CALL_LIMIT)
    outputs.check_depth(chosen or range(CALL_LIMIT + 1))
    if validate:
        if specs != ["host"] or ssbd:
            raise BadInput("--validate times the host as it is", "Leave out --ssbd, and any other KERNEL.")
        from tcprof.engine import validate as validation

        timed = functools.partial(workloads.choose, shape, choice, validation.DEFAULT_SHAPES)
        finish(
            outputs,
            lambda: validation.validate(timed(), depths=chosen, budget_s=budget, cpu_id=cpu_id)[0],
            functools.partial(outputs.present, validated=True),
        )
        return

    def work() -> Measurement:
        own: list[Workload] | None
        if choice.loads_object:
            shapes, own = list[str](), workloads.of_scenarios(shape, choice)
        else:
            shapes, own = shapes_or_object(shape, NO_OBJECT)
        return engine.replay(
            specs,
            own,
            shapes=shapes,
            depths=chosen,
            budget_s=budget,
            ssbd=ssbd,
            cpu_id=cpu_id,
            access=access,
            picked=words(choice.scenarios),
        )

    finish(outputs, work, outputs.present)


def shapes_or_object(
    shapes: Sequence[str] | None, choice: ObjectChoice
) -> tuple[list[str], "list[Workload] | None"]:
    """The reference chain's shapes stay names, since compiling them would take a compiler.

    With no shape named, the list is empty, and the recordings decide.
    """
    from tcprof.engine import workloads
    from tcprof_bpf import chain
    from tcprof_core.documents.recording import OBJECT

    if choice != NO_OBJECT:
        return [OBJECT], workloads.choose(shapes, choice)
    return [OBJECT] if shapes == [OBJECT] else chain.parse_shapes(shapes) if shapes else [], None
