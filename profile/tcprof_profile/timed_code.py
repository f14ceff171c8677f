"""What a measurement says of the code that it timed."""

from tcprof_core import saved
from tcprof_core.documents.measurement import Measurement, Series
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.image.path import CallPath, call_path
from tcprof_jit.x86.roles import Kind

_RETPOLINE = {
    Kind.RETPOLINE_INLINE: True,
    Kind.RETPOLINE_THUNK: True,
    Kind.INDIRECT_JMP: False,
    Kind.LFENCE_JMP: False,
    Kind.ITS_THUNK: False,
}


def keep_recording(measurement: Measurement, recording: Recording) -> None:
    """Put the code that was timed into the result, which makes the saved file a KERNEL."""
    measurement.recordings[recording.name] = saved.pack(recording)
    retpoline = uses_retpolines(recording)
    for series in measurement.series:
        if series.kernel == recording.name:
            series.retpoline = retpoline


def uses_retpolines(recording: Recording) -> bool | None:
    """Tell from the bytes of an indirect site whether it is a retpoline. None if there is no such site."""
    shapes = sorted(recording.shapes, key=lambda shape: shape != "indirect")
    kinds = (path.kind for shape in shapes if (path := _path(recording, shape)))
    return next((_RETPOLINE[kind] for kind in kinds if kind in _RETPOLINE), None)


def describe_code(series: Series, recording: Recording) -> None:
    """Fill in what the JIT image says of one call."""
    if path := _path(recording, series.shape):
        series.kind = str(path.kind)
        # One of a user's programs says nothing of the others.
        if path.exact and series.shape != "object":
            series.instructions_per_call = path.instructions_per_call
            series.taken_branches_per_call = path.taken_branches_per_call


def _path(recording: Recording, shape: str) -> CallPath | None:
    try:
        return call_path(recording, shape)
    except (BadInput, CannotMeasure):
        return None
