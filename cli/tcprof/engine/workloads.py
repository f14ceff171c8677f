"""From `--shape`, or `--object` and its options, to workloads."""

from collections.abc import Sequence

from tcprof_bpf import chain
from tcprof_bpf.objects.choice import NO_OBJECT as NO_OBJECT
from tcprof_bpf.objects.choice import ObjectChoice as ObjectChoice
from tcprof_bpf.workload import Workload
from tcprof_core.documents.recording import OBJECT
from tcprof_core.errors import BadInput


def choose(
    shapes: Sequence[str] | None,
    choice: ObjectChoice = NO_OBJECT,
    default: Sequence[str] = ("direct",),
    *,
    any_entry: bool = False,
) -> list[Workload]:
    """The reference chain's shapes, or the user's object, which `path.settle` must then see."""
    if not any(choice.options()):
        return [chain.workload(shape) for shape in chain.parse_shapes(shapes, default)]
    if (choice.objects or choice.setup) and shapes and list(shapes) != [OBJECT]:
        raise BadInput(
            "--shape is for the reference chain, which --object replaces", "Give only one of them."
        )
    from tcprof_bpf.objects.compose import from_object

    return [from_object(choice, any_entry=any_entry)]


def of_scenarios(
    shapes: Sequence[str] | None,
    choice: ObjectChoice = NO_OBJECT,
    default: Sequence[str] = ("direct",),
    *,
    any_entry: bool = False,
) -> list[Workload]:
    """The reference chain's shapes, or the user's object in each scenario that the choice takes."""
    from tcprof_bpf.objects import setup

    return [
        workload
        for one in setup.split(choice)
        for workload in choose(shapes, one, default, any_entry=any_entry)
    ]


def has_trigger(choice: ObjectChoice) -> bool:
    """Tell whether the options, or their setup file, ask for events, which only a trace can show."""
    from tcprof_bpf.objects import setup

    return any(setup.resolve(one).trigger is not None for one in setup.split(choice))
