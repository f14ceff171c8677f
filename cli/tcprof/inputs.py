"""What an argument holds, going by its content. A pipe may be asked about as often as a file."""

import os.path
from pathlib import Path

from tcprof_core import compression, files, saved
from tcprof_core.files import STDIN
from tcprof_jit.image import shipped

_START = 64 * 1024
_EM_BPF = (b"\xf7\0", b"\0\xf7")


def _file(spec: str) -> Path | None:
    """A kernel's name wins over a file of that name."""
    if spec in ("host", STDIN) or shipped.canonical(spec) in shipped.names():
        return None
    if example := shipped.trace_file(spec):
        return example
    # Path's methods raise on a name that is too long.
    return Path(spec) if os.path.exists(spec) and not os.path.isdir(spec) else None  # noqa: PTH110, PTH112


def _start(spec: str) -> bytes:
    return files.head(path, _START) if (path := _file(spec)) else b""


def is_object(spec: str) -> bool:
    start = _start(spec)
    return start.startswith(b"\x7fELF") and start[18:20] in _EM_BPF


def saved_format(spec: str) -> str | None:
    """The format of the saved document that an argument names, if it names one."""
    return saved.format_of(path) if (path := _file(spec)) else None


def is_trace(spec: str) -> bool:
    """Tell whether an argument names a saved trace, or one that ships with tcprof."""
    return saved_format(spec) == "tcprof-trace"


def document(spec: str, kind: type[saved.D]) -> saved.D | None:
    """The saved document that an argument names, if it is of this kind."""
    return saved.load(_file(spec) or Path(spec), kind) if saved_format(spec) == kind.FORMAT else None


def is_profile(spec: str) -> bool:
    """Whether an argument is a file of samples, and not a KERNEL."""
    from tcprof_core.documents.profiles import Profile
    from tcprof_flame import fold, sources
    from tcprof_jit.image.listed import lists_code
    from tcprof_kernels.fetch import image

    if _file(spec) is None:
        return spec == STDIN
    start = _start(spec)
    if start.startswith((b"\x7fELF", b"!<arch>")) or image.is_image(start[: image.HEAD_SIZE]):
        return False
    if compression.is_compressed(start) or start.startswith(sources.PERF_DATA_MAGIC):
        return True
    if format_name := saved_format(spec):
        return format_name == Profile.FORMAT
    text = files.decode_text(start)
    return fold.kind_of(text.encode()) is fold.ProfileKind.PERF or not ('"insns"' in text or lists_code(text))
