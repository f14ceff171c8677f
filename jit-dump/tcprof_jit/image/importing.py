"""Reads a recording from a file: one that tcprof saved, or a dump of JIT code."""

import binascii
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from iced_x86 import Decoder, Mnemonic

from tcprof_core import escaping, files, progress, saved
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.recording import BUILT_IN, IMPORTED, Function, Program, Recording, Shape
from tcprof_core.errors import BadInput
from tcprof_jit.image import bpftool_dump
from tcprof_jit.image.bpftool_dump import DumpedFunction
from tcprof_jit.image.frame import sets_counter
from tcprof_jit.image.listed import past_margin
from tcprof_jit.image.listing import Image
from tcprof_jit.x86.decode import check_architecture, instructions

FILE_LIMIT = 128 * files.MIB
IMAGE_LIMIT = 16 * files.MIB
#: What costs memory. The verifier has the same limit for a program's bytecode.
INSTRUCTION_LIMIT = 1_000_000
_LONG_TEXT = 2 * files.MIB

_JSON = re.compile(r'^[ \t]*+(\{\s*+["}]|\[\s*+[{\]])', re.MULTILINE)
_JSON_IN_MARGIN = re.compile(r'^([^"\n]{1,200}?)\[\{(?="(?:proto|name|id|pc|src)"|$)', re.MULTILINE)
#: A mail's header, or else the space or tab that it encodes at the end of bytes or after an address.
_QUOTED_PRINTABLE = re.compile(
    r"(?i:transfer-encoding: quoted-printable)| [0-9a-f]{2}=20$|:=09", re.MULTILINE
)
_BASE64 = re.compile(r"(?i:transfer-encoding: base64)\n(?:.+\n){0,99}\n((?:[A-Za-z0-9+/=]++\n?)++)")
#: As JSON logs, rsyslog, web pages and word processors write them.
_ESCAPES = {
    "\\t": "\t",
    "\\n": "\n",
    "#011": "\t",
    "&nbsp;": " ",
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}0x": "-0x",
}
_CONTROL_BYTES = re.compile("[\x00-\x08\x0e-\x1a]")
_RECONSTRUCTED = (
    "The listing has no bytes, so its code was reconstructed by an assembler. "
    "Its offsets confirm each length, but an encoding may differ from the kernel's."
)


def read_recording(path: Path) -> Recording:
    name = str(path)
    data = files.read_bytes(path, limit=FILE_LIMIT)
    text = files.decode_text(data)
    if len(_CONTROL_BYTES.findall(text, 0, 256)) > 1:
        return _imported(_raw(data, name), name, "raw image")
    if saved_format := saved.format_of(path):
        if saved_format == Measurement.FORMAT:
            return opened(saved.decode(text, Measurement, name).recording(name), name)
        return opened(saved.decode(text, Recording, name), name)
    del data
    text = escaping.without_colours(_out_of_mail(text)).replace("\N{NO-BREAK SPACE}", " ")
    with progress.if_long(f"parsing {name}", len(text) > _LONG_TEXT):
        functions = bpftool_dump.parse_text(_unescaped(text), name)
    if functions:
        return _imported(functions, name, "text")
    if _JSON.search(text := _json_without_margin(text)):
        return _imported(bpftool_dump.parse_json(saved.parse_json(text, name), name), name, "JSON")
    raise BadInput(
        f"{name} holds no JIT code" if text.strip() else f"{name} is empty",
        "Name a saved recording, or the output of: bpftool prog dump jited id ID opcodes",
    )


def _out_of_mail(text: str) -> str:
    """Undo the transfer encodings of a raw mail."""
    if _QUOTED_PRINTABLE.search(text):
        text = files.decode_text(binascii.a2b_qp(text.encode()))
    with suppress(binascii.Error):
        text = _BASE64.sub(lambda part: "\n" + files.decode_text(binascii.a2b_base64(part[1])), text)
    return text


def _unescaped(text: str) -> str:
    for written, meant in _ESCAPES.items():
        text = text.replace(written, meant)
    return text


def _json_without_margin(text: str) -> str:
    margin = None if _JSON.search(text) else _JSON_IN_MARGIN.search(text)
    if not margin:
        return text
    lines = text[margin.start() :].split("\n")
    return "\n".join(past_margin(line, margin[1]).lstrip(" \t>+|") for line in lines)


def opened(recording: Recording, name: str) -> Recording:
    """Check a saved recording for damage, and give it the name that it was opened by."""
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
    recording.shapes = {
        s: recording.shapes[s] for s in (*BUILT_IN, *recording.shapes) if s in recording.shapes
    }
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
    _check_size([data], name)
    return bpftool_dump.parse_raw(data)


def _check_size(codes: Sequence[bytes], name: str) -> None:
    if (size := sum(map(len, codes))) > IMAGE_LIMIT:
        raise BadInput(
            f"{name} holds {size / files.MIB:.1f} MiB of code, over the limit of {IMAGE_LIMIT >> 20} MiB",
            "Check that it is the right file.",
        )
    decoded = itertools.chain.from_iterable(Decoder(64, code) for code in codes)
    if (
        size > INSTRUCTION_LIMIT
        and next(itertools.islice(decoded, INSTRUCTION_LIMIT, None), None) is not None
    ):
        raise BadInput(
            f"{name} is over the limit of {INSTRUCTION_LIMIT:,} instructions",
            "Dump one program at a time.",
        )


def _imported(dumped: Sequence[DumpedFunction], name: str, form: str) -> Recording:
    _check_size([bytes(function.code) for function in dumped], name)
    for function in dumped:
        check_architecture(bytes(function.code), name)
    programs = _programs(dumped)
    recording = Recording(
        name=name,
        kernel=KernelFacts(release="unknown"),
        source="imported",
        shapes={IMPORTED: Shape(entry=programs[0].name, filled=programs)},
        provenance={"method": f"a dump, as {form}"},
    )
    if assembled := [function.warnings for function in dumped if function.warnings is not None]:
        note = " ".join([_RECONSTRUCTED, *itertools.chain(*assembled)])
        recording.provenance["reconstructed"] = note
        recording.shapes[IMPORTED].notes.append(f"{name}: {note}")
    return _checked(recording)


def _programs(dumped: Sequence[DumpedFunction]) -> list[Program]:
    """Group functions into programs. A function starts a new program if it cannot be a subprogram."""
    programs: dict[str, Program] = {}
    has_call = False
    for function in dumped:
        code = bytes(function.code)
        if not has_call or sets_counter(instructions(code)):
            name = function.name or "program"
            name += f"#{len(programs) + 1}" if name in programs else ""
            program = programs[name] = Program(name=name, tag=function.tag, functions=[])
            has_call = False
        elif program.tag:
            # In a dump each function has a tag of its own, and only all of them identify the program.
            program.tag += f"+{function.tag}"
        program.functions.append(Function(code=saved.Hex(function.code)))
        calls = (instruction for instruction in Decoder(64, code) if instruction.mnemonic == Mnemonic.CALL)
        has_call = has_call or any(call.near_branch_target >= len(code) for call in calls)
    return list(programs.values())


def _checked(recording: Recording) -> Recording:
    """Decode everything now, so that damage anywhere in the file is an error in every command."""
    with progress.if_long(f"reading {recording.name}", recording.is_large):
        for name, shape in recording.shapes.items():
            for filled in (True, False) if shape.empty else (True,):
                list(Image(recording, name, filled=filled, lenient=True).listings())
    return recording
