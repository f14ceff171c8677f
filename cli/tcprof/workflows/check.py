"""Whether a kernel has regressed from a baseline."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from tcprof.workflows import resolve, run, sides
from tcprof.workflows.workloads import ObjectChoice
from tcprof_analyze.regressions import gates, site_gates
from tcprof_analyze.regressions.checking import Check
from tcprof_analyze.regressions.gates import Judgement, Measure, Verdict
from tcprof_bpf.objects import setup
from tcprof_bpf.objects.compose import from_object
from tcprof_bpf.workload import Workload
from tcprof_core.documents.measurement import Series
from tcprof_core.documents.recording import SHAPES, Recording
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_jit.diff.calls import Allowed, not_loaded_reasons
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import call_path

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
) -> Check:
    """Hold `kernel` against `baseline`. Each is any KERNEL. Emulated time is never used.

    A `baseline` that is a workload is another build of the object, and `kernel` loads both.
    """
    run.check_seconds("--budget", settings.budget_s)
    if allow_indirect and measure != "kind":
        raise BadInput("--allow-indirect is for judging the kinds of sites", "Add --measure kind.")
    if isinstance(baseline, str):
        before, after = sides.Side(baseline, access, prefer=kernel), sides.Side(kernel, access)
        shapes = sides.agree_on_shapes([before, after], workloads, every=measure != "time")
    else:
        before, after = sides.of_builds(kernel, baseline, workloads or (), access)
        shapes = [baseline.shape]
    allowed = Allowed(allow_indirect)
    checks, warnings = judge(before, after, shapes, measure, max_regression, settings, allowed=allowed)
    verdicts = {each.verdict for each in checks}
    return Check(
        baseline=before.name,
        kernel=after.name,
        measure=measure,
        max_regression=max_regression,
        regression=Verdict.REGRESSION in verdicts,
        inconclusive=Verdict.INCONCLUSIVE in verdicts and Verdict.REGRESSION not in verdicts,
        checks=checks,
        warnings=warnings + allowed.warnings(),
        unseen=Verdict.UNSEEN in verdicts,
    )


def judge(
    a: sides.Side,
    b: sides.Side,
    shapes: Sequence[str],
    measure: Measure,
    limit: float,
    settings: run.RunSettings,
    *,
    replay: bool = False,
    either_way: bool = False,
    allowed: Allowed | None = None,
) -> tuple[list[Judgement], list[str]]:
    """A judgement of `b` for each shape, and warnings. With `replay`, time is never taken in a kernel.

    A time gets a second opinion if it leaves a regression open, or with `either_way`, an improvement.
    """
    if measure == "time":
        return _by_time(a, b, _time(a, b, shapes, settings, replay), limit, settings, either_way)
    shapes, notes = sides.loadable_shapes(a.recording, b.recording, shapes)
    pairs = a.recording, b.recording
    notes += [
        f"the two {shape} chains were compiled to different bytecode, so a change may be the compiler's."
        for shape in shapes
        if shape in SHAPES and len({each.shape(shape).bytecode_sha256 for each in pairs}) > 1
    ]
    checks: list[Judgement] = []
    for shape in shapes:
        if shape not in SHAPES:
            found = _own_programs(*pairs, shape, measure, limit, allowed or Allowed())
        elif measure == "kind":
            found = [gates.by_kind(shape, *([call_path(each, shape).kind] for each in pairs))]
        else:
            found = [_by_instructions(*pairs, shape, limit)]
        checks += [msgspec.structs.replace(each, shape=shape) for each in found]
    if any(each.verdict is Verdict.UNSEEN for each in checks):
        notes += [note for each in pairs for shape in shapes for note in _why_unseen(each, shape)]
    return checks, notes


def _why_unseen(recording: Recording, shape: str) -> Iterator[str]:
    missing = recording.shape(shape).not_loaded
    yield from (f"{recording.name} did not load {line}" for line in not_loaded_reasons(missing))
    if not all(each.refused for each in missing):
        yield f"{recording.name} holds only part of its object. `tcprof dump-jit -o` saves all of it."


def _time(
    a: sides.Side, b: sides.Side, shapes: Sequence[str], settings: run.RunSettings, replay: bool
) -> sides.Timed:
    timed = sides.time_alike(a, b, shapes, settings, replay=replay)
    cpus = [side[0].machine.cpu for side in (timed.a, timed.b)]
    if cpus[0] != cpus[1] or any(each.emulated for each in (*timed.a, *timed.b)):
        timed = sides.replay_both(a, b, shapes, settings)
        timed.notes.append(
            f"the two sides were not timed on one real CPU ({'; '.join(cpus)}), so both were replayed."
        )
    if any(each.emulated for each in timed.b):
        raise CannotMeasure(
            "this machine is itself emulated", "Use --measure instructions or --measure kind."
        )
    return timed


def _by_time(
    a: sides.Side,
    b: sides.Side,
    timed: sides.Timed,
    limit: float,
    settings: run.RunSettings,
    either_way: bool,
) -> tuple[list[Judgement], list[str]]:
    from tcprof.workflows.compare import compare_timed
    from tcprof.workflows.second_opinion import second_opinion

    report = compare_timed(timed)
    checks: list[Judgement] = []
    for comparison in report.comparisons:
        first = gates.by_time(comparison, limit)
        if timed.interleaved or not first.leaves_open(limit, either_way=either_way):
            checks.append(first)
            continue
        one, other = (_series_of(side, comparison.label) for side in (timed.a, timed.b))
        found, notes = second_opinion(first, (a, one), (b, other), limit, settings)
        checks += found
        report.warnings += notes
    return checks, list(dict.fromkeys(report.warnings))


def _series_of(side: Sequence[Series], label: str) -> Series:
    """A lone series is compared whatever its shape."""
    return next((each for each in side if label.startswith(f"{each.shape},")), side[0])


def _by_instructions(a: Recording, b: Recording, shape: str, limit: float) -> Judgement:
    counts = []
    for each in a, b:
        count = call_path(each, shape).instructions_per_call
        if count is None:
            raise CannotMeasure(
                f"a call of the {shape} shape on {each.name} runs through a thunk whose code is not known",
                "Record it where /proc/kallsyms or /proc/kcore can be read, or use --measure kind.",
            )
        counts.append(count)
    return gates.by_count(f"{shape}, per call", counts[0], counts[1], limit)


def _own_programs(
    a: Recording, b: Recording, shape: str, measure: Measure, limit: float, allowed: Allowed
) -> list[Judgement]:
    """Instructions are those that the packet runs, or where a helper hides those, all in the images."""
    if measure == "kind":
        return site_gates.by_site(Image(a, shape), Image(b, shape), allowed)
    from tcprof.workflows.replay import instructions_per_run

    try:
        before, after = (instructions_per_run(each, shape) for each in (a, b))
    except TcprofError:
        return site_gates.by_size(Image(a, shape), Image(b, shape), limit)
    return [gates.by_count(f"{shape}, per run", before, after, limit)]
