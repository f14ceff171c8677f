"""Decides which shapes and programs of two recordings stand for each other."""

import difflib
import itertools
from collections.abc import Sequence

from tcprof_core.documents.recording import ALTERNATIVES, IMPORTED, OWN_PROGRAMS, Recording
from tcprof_core.errors import BadInput
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import typical_program
from tcprof_jit.x86 import text

#: Programs by name. None where one side has no such program.
Pairs = Sequence[tuple[str | None, str | None]]


def counterpart(recording: Recording, other: Recording, wanted: str | None) -> str:
    """Choose the shape of `recording` to set against `other`, when the two have no shape in common."""
    own = [name for name in recording.shapes if name in OWN_PROGRAMS]
    if own:
        return own[0]
    theirs = next((name for name in other.shapes if name in OWN_PROGRAMS), None)
    if theirs is None:
        raise BadInput(
            f"{recording.name} and {other.name} have no shape in common", "Record both with all shapes."
        )
    if wanted in recording.shapes or wanted in recording.rejected:
        return str(wanted)
    outline = _outline(Image(other, theirs, lenient=True))
    return max(
        [name for name in recording.shapes if name not in ALTERNATIVES] or recording.shapes,
        key=lambda name: difflib.SequenceMatcher(
            None, outline, _outline(Image(recording, name, lenient=True))
        ).ratio(),
    )


def _outline(image: Image) -> Sequence[int]:
    """Return the operations of a typical program's own body, which the JIT's version hardly changes."""
    functions = image.functions(typical_program(image) or next(iter(image.programs)))
    return [line.instruction.code for f in functions for line in f.lines if line.role.part == "body"][:200]


def pair_programs(a: Image, b: Image) -> Pairs:
    if (a.name == IMPORTED) != (b.name == IMPORTED):
        # A dump is of a few programs, often one, so the rest of a recording is left out.
        shared = [(name, name) for name in a.programs if name in b.programs]
        if shared:
            return shared
        if min(len(a.programs), len(b.programs)) == 1:
            return [(_stand_in(a, b), _stand_in(b, a))]
    # Loaded programs that share a name are told apart by "#id", which differs from load to load.
    groups: dict[str, tuple[list[str], list[str]]] = {}
    for side, image in enumerate((a, b)):
        for name in image.programs:
            groups.setdefault(name.partition("#")[0], ([], []))[side].append(name)
    if len(a.programs) == len(b.programs) == 1:
        return [(next(iter(a.programs)), next(iter(b.programs)))]
    return [pair for left, right in groups.values() for pair in itertools.zip_longest(left, right)]


def _stand_in(image: Image, other: Image) -> str:
    """Choose the program to set against a nameless dump: one with the same body, or else a typical one."""

    def body(source: Image, program: str) -> list[str]:
        lines = (line for f in source.functions(program) for line in f.lines if line.role.part == "body")
        return [text.key(line, mask_displacement=line.structure_offset) for line in lines]

    if len(image.programs) > 1:
        wanted = body(other, next(iter(other.programs)))
        for name in image.programs:
            if body(image, name) == wanted:
                return name
    return typical_program(image) or next(iter(image.programs))


def same_bytecode(a: Image, b: Image, pairs: Pairs) -> bool | None:
    if a.shape.bytecode_sha256 and b.shape.bytecode_sha256:
        return a.shape.bytecode_sha256 == b.shape.bytecode_sha256
    if not all(x and y for x, y in pairs):
        return False
    tags = [(a.programs[x].tag, b.programs[y].tag) for x, y in pairs if x and y]
    if not all(x and y for x, y in tags):
        return None
    if all(x == y for x, y in tags):
        return True
    # The hash behind a tag changed between releases, so unequal tags prove something only on one release.
    return False if a.recording.kernel.release == b.recording.kernel.release != "unknown" else None
