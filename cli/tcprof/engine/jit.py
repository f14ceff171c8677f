"""Dumping and diffing JIT images. What only a live kernel needs is imported where it is used."""

from collections.abc import Sequence

from tcprof.engine import resolve
from tcprof.engine.resolve import DEFAULT_ACCESS, Access
from tcprof.engine.workloads import choose
from tcprof_bpf import chain
from tcprof_bpf.objects.choice import NO_OBJECT, ObjectChoice
from tcprof_bpf.objects.loaded import Selector
from tcprof_bpf.workload import Workload
from tcprof_core import progress
from tcprof_core.documents.recording import OBJECT, OWN_PROGRAMS, Recording
from tcprof_core.documents.verification import Verification
from tcprof_core.errors import BadInput
from tcprof_jit.diff.changes import Diff, diff
from tcprof_jit.image import shipped
from tcprof_kernels.machine import Needs


def one_shape(word: str | None) -> str | None:
    """The shape that a `--shape` option names."""
    if word is None or word in OWN_PROGRAMS:
        return word
    shapes = chain.parse_shapes([word])
    if len(shapes) > 1:
        raise BadInput(f"--shape {word} is more than one shape", f"Name one, such as {shapes[0]}.")
    return shapes[0]


def chosen_workloads(choice: ObjectChoice) -> list[Workload] | None:
    """The user's object, which needs no entry as it is only read. None stands for the reference chain."""
    return None if choice == NO_OBJECT else choose(None, choice, any_entry=True)


def dump_jit(
    spec: str, workloads: Sequence[Workload] | None = None, access: Access = DEFAULT_ACCESS
) -> Recording:
    """A recording of the reference chain, or of `workloads`."""
    return _recordings([spec], workloads, access)[0]


def dump_loaded(spec: str, chosen: Selector, access: Access = DEFAULT_ACCESS) -> Recording:
    """A recording of a program that is already loaded, and of all that it can tail-call."""
    from tcprof_bpf.runner import client as runner
    from tcprof_jit.record.recorder import record_loaded

    kernel = resolve.kernel_or_none(spec, access)
    if kernel is None:
        raise BadInput(f"{chosen} needs a running kernel, and {spec} is not one", "Use host or ssh://HOST.")
    with kernel.start(Needs(files=runner.files())) as machine:
        return record_loaded(machine, spec, chosen)


def diff_jit(
    a: str,
    b: str,
    workloads: Sequence[Workload] | None = None,
    access: Access = DEFAULT_ACCESS,
    *,
    shape: str | None = None,
    site: int | None = None,
) -> Diff:
    """What changed between two kernels' code for the reference chain, or for `workloads`."""
    left, right = _recordings([a, b], workloads, access)
    is_long = left.is_large or right.is_large
    with progress.if_long(f"comparing {left.name} and {right.name}", is_long, total=2) as advance:
        changes = diff(left, right, shape=shape, site=site)
        advance(1)
        if is_long:
            # Alignment waits until it is asked for, and must not wait until the bar is gone.
            _ = [shape_diff.alike for shape_diff in changes.shapes.values()]
    return changes


def verified(changes: Diff) -> list[Verification]:
    """Check both sides quickly: leave shipped recordings out, and replay none that its kernel checked."""
    own = [
        recording
        for recording in (changes.a, changes.b)
        if recording.name not in shipped.names() and recording.source != "imported"
    ]
    if not own:
        return []
    from tcprof_jit.verify.verdict import verify

    return [verify(recording, replay=not recording.verification) for recording in own]


def _recordings(
    specs: Sequence[str], workloads: Sequence[Workload] | None, access: Access
) -> list[Recording]:
    recordings = resolve.recordings(specs, workloads, access)
    check_loaded_object(recordings, workloads)
    return recordings


def check_loaded_object(recordings: Sequence[Recording], workloads: Sequence[Workload] | None) -> None:
    """Refuse `--object` with a recording of the reference chain, which would ignore it."""
    for recording in recordings:
        if workloads and workloads[0].shape == OBJECT and not set(OWN_PROGRAMS) & set(recording.shapes):
            raise BadInput(
                f"{recording.name} is a recording, so it cannot load {workloads[0].object}",
                "Use a kernel that runs, such as host or debian:bookworm.",
            )
