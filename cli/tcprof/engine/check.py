"""Whether a kernel has regressed from a baseline."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from tcprof.engine import resolve, run, sides
from tcprof.engine.workloads import NO_OBJECT, ObjectChoice
from tcprof_analyze.regressions.checking import Check, Gate
from tcprof_analyze.regressions.gates import Measure
from tcprof_bpf.objects import setup
from tcprof_bpf.objects.compose import from_object
from tcprof_bpf.workload import Workload
from tcprof_core.errors import BadInput
from tcprof_jit.diff.calls import Allowed

DEFAULT_LIMIT = 0.05


def parse_share(option: str, text: str) -> float:
    """A percentage, such as "5%" or "5", as a share."""
    found = re.fullmatch(r"\s*([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+)\s*(%?)\s*", text)
    if not found:
        raise BadInput(f"{option} {text} is not a percentage", "Write it as 5% or 2.5%.")
    value = float(found[1])
    if not found[2] and 0 < value < 1:
        raise BadInput(
            f"{option} {text} could mean {value:g}% or {value * 100:g}%", "Write it with its % sign."
        )
    return value / 100


def other_build(baseline: str, choice: ObjectChoice, measure: Measure) -> Workload:
    """With the same options, in place of the object of the same file name, or else of the first."""
    choice, path = setup.resolve(choice), Path(baseline)
    if not choice.objects:
        raise BadInput(
            f"the baseline {path} is a BPF object, and no other build is named", "Add --object FILE."
        )
    replaced = next((each for each in choice.objects if each.name == path.name), choice.objects[0])
    objects = [path if each == replaced else each for each in choice.objects]
    return from_object(dataclasses.replace(choice, object=objects), any_entry=measure == "kind")


def check(
    baseline: str | Workload,
    kernel: str = "host",
    measure: Measure = "time",
    max_regression: float = DEFAULT_LIMIT,
    workloads: Sequence[Workload] | None = None,
    settings: run.RunSettings = run.DEFAULT_SETTINGS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    *,
    allow_indirect: Sequence[str] = (),
    choice: ObjectChoice = NO_OBJECT,
) -> Check:
    """Hold `kernel` against `baseline`. Each is any KERNEL. Emulated time is never used.

    A `baseline` that is a workload is another build of the object, and `kernel` loads both. It does the
    same with the objects in a saved result, given the `choice` that `workloads` were made of.
    """
    run.check_seconds("--budget", settings.budget_s)
    if allow_indirect and measure != "kind":
        raise BadInput("--allow-indirect is for judging the kinds of sites", "Add --measure kind.")
    if isinstance(baseline, str):
        a, b = (
            sides.open_side(baseline, settings, access, kernel, choice),
            sides.open_side(kernel, settings, access),
        )
        shapes = sides.agree_on_shapes([a, b], workloads, every=measure != "time")
    else:
        a, b = sides.of_builds(kernel, baseline, workloads or (), settings, access)
        shapes = [baseline.shape]
    return Gate(sides.HostMeter(settings), shapes, measure, max_regression, Allowed(allow_indirect)).check(
        a, b
    )
