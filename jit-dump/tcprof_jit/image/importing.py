"""Reads a recording from a file: one that tcprof saved, or the output of `bpftool prog dump jited`."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from iced_x86 import Mnemonic

from tcprof_core import files, saved
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.recording import IMPORTED, SHAPES, Function, Program, Recording, Shape
from tcprof_core.errors import BadInput
from tcprof_jit.image import bpftool_dump
from tcprof_jit.image.bpftool_dump import DumpedFunction
from tcprof_jit.image.frame import is_zeroing
from tcprof_jit.image.listing import Image
from tcprof_jit.x86.decode import check_architecture, instructions

FILE_LIMIT = 128 * files.MIB
#: The verifier's limit of a million instructions makes about 5 MiB.
IMAGE_LIMIT = 16 * files.MIB

_JSON = re.compile(r'^\s*(\{\s*["}]|\[\s*[{\]])', re.MULTILINE)
_BPFTOOL_ERROR = re.compile(r"^\s*Error: (.*\S)", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_CONTROL_BYTES = re.compile("[\x00-\x08\x0e-\x1a]")


def read_recording(path: Path) -> Recording:
    name = str(path)
    data = files.read_bytes(path, limit=FILE_LIMIT)
    text = files.decode_text(data)
    if _CONTROL_BYTES.search(text, 0, 256):
        return _imported(_raw(data, name), name, "raw image")
    if found := saved.format_of(path):
        if found == Measurement.FORMAT:
            return opened(saved.decode(text, Measurement, name).recording(name), name)
        return opened(saved.decode(text, Recording, name), name)
    text = _COLOUR.sub("", text)
    if _JSON.search(text):
        document = saved.parse_json(text.replace("\N{NO-BREAK SPACE}", " "), name)
        return _imported(bpftool_dump.parse_json(document, name), name, "JSON")
    if bpftool_dump.looks_like_text(text):
        return _imported(bpftool_dump.parse_text(text, name), name, "text")
    if failure := _BPFTOOL_ERROR.search(text):
        raise bpftool_dump.reported_failure(failure[1], name)
    raise BadInput(
        f"{name} holds no JIT code" if text.strip() else f"{name} is empty",
        "Name a saved recording, or the output of: bpftool prog dump jited id ID opcodes",
    )


def opened(recording: Recording, name: str) -> Recording:
    """A recording that was saved, checked for damage and given the name that it was opened by."""
    if recording.kernel.arch != "x86_64":
        raise BadInput(f"{name} is a recording of {recording.kernel.arch}, and tcprof reads only x86-64")
    if not recording.shapes or not all(shape.filled for shape in recording.shapes.values()):
        raise BadInput(f"{name} is corrupt: it holds no programs", "Record it again.")
    for shape in recording.shapes.values():
        names = [program.name for program in shape.filled]
        if shape.empty and [program.name for program in shape.empty] != names:
            raise BadInput(f"{name} is corrupt: its empty and filled programs differ", "Record it again.")
    recording.name = name
    # Another tool may have reordered the keys, and the first shape is the one that is shown.
    recording.shapes = {s: recording.shapes[s] for s in (*SHAPES, *recording.shapes) if s in recording.shapes}
    if recording.source == "live":
        recording.source = "recorded"
    return _checked(recording)


def _raw(data: bytes, name: str) -> list[DumpedFunction]:
    if data.startswith(b"\x7fELF"):
        raise BadInput(
            f"{name} is an ELF file, not JIT output",
            f"To see what a kernel makes of a BPF object: tcprof dump-jit host --object {name}",
        )
    check_architecture(data, name)
    _check_size(len(data), name)
    return bpftool_dump.parse_raw(data)


def _check_size(size: int, name: str) -> None:
    if size > IMAGE_LIMIT:
        raise BadInput(
            f"{name} holds {size / files.MIB:.1f} MiB of code, over the limit of {IMAGE_LIMIT >> 20} MiB",
            "Check that it is the right file.",
        )


def _imported(dumped: Sequence[DumpedFunction], name: str, form: str) -> Recording:
    _check_size(sum(len(function.code) for function in dumped), name)
    for function in dumped:
        check_architecture(bytes(function.code), name)
    programs = _programs(dumped)
    recording = Recording(
        name=name,
        kernel=KernelFacts(release="unknown"),
        source="imported",
        shapes={IMPORTED: Shape(entry=programs[0].name, filled=programs)},
        provenance={"method": f"bpftool prog dump jited, as {form}"},
    )
    return _checked(recording)


def _programs(dumped: Sequence[DumpedFunction]) -> list[Program]:
    """A file may hold several dumps. A function starts a program if it cannot be a subprogram."""
    programs: dict[str, Program] = {}
    has_call = False
    for function in dumped:
        lines = list(instructions(bytes(function.code)))
        before_frame = itertools.takewhile(lambda line: not line.does(Mnemonic.PUSH), lines)
        if not has_call or any(map(is_zeroing, before_frame)):
            name = function.name or "program"
            name += f"#{len(programs) + 1}" if name in programs else ""
            program = programs[name] = Program(name=name, tag=function.tag, functions=[])
            has_call = False
        elif program.tag:
            # In a dump each function has a tag of its own, and only all of them identify the program.
            program.tag += f"+{function.tag}"
        program.functions.append(Function(code=saved.Hex(function.code)))
        size = len(function.code)
        has_call = has_call or any(x.does(Mnemonic.CALL) and (x.target_offset or 0) >= size for x in lines)
    return list(programs.values())


def _checked(recording: Recording) -> Recording:
    """Decodes everything now, so that damage anywhere in the file is an error in every command."""
    for name, shape in recording.shapes.items():
        for filled in (True, False) if shape.empty else (True,):
            list(Image(recording, name, filled=filled).listings())
    return recording
