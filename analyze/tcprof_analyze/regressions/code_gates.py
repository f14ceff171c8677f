"""Judging two recordings by their JIT code alone."""

from collections.abc import Iterator, Sequence

from tcprof_analyze.regressions import gates, site_gates
from tcprof_analyze.regressions.gates import Judgement
from tcprof_core import packet_path
from tcprof_core.documents.measurement import Series
from tcprof_core.documents.recording import BUILT_IN, OBJECT, Recording, Shape
from tcprof_core.errors import CannotMeasure
from tcprof_jit.diff.calls import Allowed, not_loaded_reasons
from tcprof_jit.diff.changes import diff
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import call_path


def comparable_shapes(a: Recording, b: Recording, shapes: Sequence[str]) -> tuple[list[str], list[str]]:
    """Give the shapes that neither kernel rejected, or all if there is none, and warnings on the two."""
    rejected = {
        shape: f"{side.name} rejected the {shape} shape, which was left out: {side.rejected[shape]}"
        for side in (a, b)
        for shape in shapes
        if shape in side.rejected
    }
    loaded = [shape for shape in shapes if shape not in rejected] or list(shapes)
    recompiled = [
        f"the two {shape} chains were compiled to different bytecode, so a change may be the compiler's."
        for shape in loaded
        if shape in BUILT_IN and a.shape(shape).bytecode_sha256 != b.shape(shape).bytecode_sha256
    ]
    reconstructed = [f"{side.name}: {side.reconstructed}" for side in (a, b) if side.reconstructed]
    return loaded, [*rejected.values(), *recompiled, *reconstructed]


def by_kind(a: Image, b: Image, shape: str, allowed: Allowed) -> list[Judgement]:
    """Judge the kind of the reference chain's site, or of each site of the user's programs."""
    if shape in BUILT_IN:
        before, after = (call_path(image.recording, shape).kind for image in (a, b))
        return [gates.by_kind(shape, [before], [after])]
    return site_gates.by_site(a, b, allowed)


def by_call(a: Recording, b: Recording, shape: str, limit: float) -> Judgement:
    """Judge the instructions of one call of the reference chain."""
    before, after = (_instructions_per_call(recording, shape) for recording in (a, b))
    return gates.by_count(f"{shape}, per call", before, after, limit)


def _instructions_per_call(recording: Recording, shape: str) -> int:
    count = call_path(recording, shape).instructions_per_call
    if count is None:
        raise CannotMeasure(
            f"a call of the {shape} shape on {recording.name} runs through a thunk whose code is not known",
            "Record it where /proc/kallsyms or /proc/kcore can be read, or use --measure kind.",
        )
    return count


def same_code(a: Recording, b: Recording, shape: str) -> bool:
    """Tell whether two recordings run the same. Equal images do other work on another packet or path."""
    one, other = ((side.packet, side.slots, side.retvals) for side in (a.shape(shape), b.shape(shape)))
    return one == other and diff(a, b).identical


def other_results(a: Recording, b: Recording) -> str:
    """Say what the user's programs returned in two recordings, if that differs for one packet."""
    x, y = (side.shapes.get(OBJECT) for side in (a, b))
    return _other_result(a.name, x, b.name, y) if x and y and x.packet == y.packet else ""


def other_results_timed(a: Series, b: Series) -> str:
    """Say the same of two timings. Traces are compared before they are timed, and packet by packet."""
    return _other_result(a.kernel, a, b.kernel, b) if a.shape == b.shape == OBJECT and not b.traced else ""


def _other_result(a_name: str, a: Shape | Series, b_name: str, b: Shape | Series) -> str:
    if a.returned is None or b.returned in (None, a.returned):
        return ""
    before, after = (packet_path.action(side.returned or 0, side.program_type) for side in (a, b))
    return f"the programs return {before} in {a_name}, and {after} in {b_name}"


def why_unseen(recording: Recording, shape: str) -> Iterator[str]:
    """Say why some of the user's programs are not in a recording."""
    missing = recording.shape(shape).not_loaded
    yield from (f"{recording.name} did not load {line}" for line in not_loaded_reasons(missing))
    if not all(program.refused for program in missing):
        yield f"{recording.name} holds only part of its object. `tcprof dump-jit -o` saves all of it."
