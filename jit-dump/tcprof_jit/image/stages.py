"""The stages of an alternative to tail calls: where each begins, and what takes control there."""

from typing import NamedTuple

from iced_x86 import Mnemonic

from tcprof_core.documents.recording import JUMP_TABLE
from tcprof_core.errors import CannotMeasure
from tcprof_jit.image.listing import Image
from tcprof_jit.image.sites import Site
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.roles import Kind, Role


class Stage(NamedTuple):
    #: The call or jump that leads to it, in the main function.
    site: Site
    #: The function's index in the program, and the offset in it.
    function: int
    offset: int


def stages(image: Image) -> list[Stage]:
    """Find the stages of an alternative shape, from stage 1 on."""
    functions = image.functions(image.shape.entry)
    lines = functions[0].lines
    in_order = []
    if image.name == JUMP_TABLE:
        jumps = [index for index, line in enumerate(lines) if line.role is Role.TRANSFER]
        for index, offset in zip(jumps, image.shape.jump_table, strict=False):
            kind = _kind_of_jump(image, *lines[index - 1 : index + 1])
            in_order.append(Stage(Site(kind, [lines[index]], lines[index]), 0, offset))
    else:
        calls = [(line, image.locate(line.target)) for line in lines if line.role is Role.CALL]
        in_order = [Stage(Site(Kind.DIRECT_CALL, [line], line), *place[1:]) for line, place in calls if place]
    whole = len(in_order) >= max(2, image.shape.depth)
    if not whole or any(stage.offset not in functions[stage.function].index_at for stage in in_order):
        raise CannotMeasure(
            f"tcprof does not find the stages of the {image.name} shape in {image.recording.name}",
            "`tcprof run` times them, and `tcprof dump-jit` shows the code.",
        )
    return in_order


def _kind_of_jump(image: Image, before: Line, jump: Line) -> Kind:
    if jump.target is not None:
        return image.thunks.kind(jump)
    return Kind.LFENCE_JMP if before.does(Mnemonic.LFENCE) else Kind.INDIRECT_JMP
