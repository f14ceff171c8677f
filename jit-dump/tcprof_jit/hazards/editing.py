"""What all edits share: their input, their new instructions, their padding, and how they are shown."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from iced_x86 import Register, RegisterExt

from tcprof_jit.hazards.dataflow import Dataflow
from tcprof_jit.x86 import text
from tcprof_jit.x86.decode import ENDS_FLOW, Line
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.routines import TRAP, Op, Place, Routine, new_op
from tcprof_jit.x86.trace import Executed, use

# diff-jit loads every hazard to mark suspects, and starts sooner without the relinking code.
if TYPE_CHECKING:
    from tcprof_jit.relink.portable import Chain

#: The nops that Intel and AMD recommend, by length from 1.
_NOPS = (
    *("90", "6690", "0f1f00", "0f1f4000", "0f1f440000", "660f1f440000", "0f1f8000000000"),
    *("0f1f840000000000", "660f1f840000000000", "66660f1f840000000000"),
)
_NAMES = {getattr(Register, name): name.lower() for name in dir(Register) if name.isupper()}
#: The registers that an edit may borrow. The caller-saved ones come first.
_SPARE = ("r11", "r10", "r9", "r8", "r12", "r13", "r14", "r15")
LOCK = b"\xf0"
OPERAND = re.compile(r"(\w+ ptr )?\[.*\]")
#: The suffix that names a spare register's low bytes, by their number.
SUFFIXES = {8: "", 4: "d"}


class NoEdit(Exception):
    """Why a hazard cannot be edited out."""


class Evidence(NamedTuple):
    chain: "Chain"
    #: The dataflow of a run at full depth, and of one looped back on itself.
    flows: Sequence[Dataflow]
    #: The steps of those runs that the hazard implicates.
    steps: Sequence[Executed]


class Replacement(NamedTuple):
    """What takes the place of one instruction."""

    edit: Sequence[Op]
    control: Sequence[Op]


class Rewrite(NamedTuple):
    edited: "Chain"
    control: "Chain"


def register_name(register: int) -> str:
    return _NAMES[register]


def spare_registers(chain: "Chain", count: int) -> list[str]:
    """Choose `count` registers that no instruction of the chain touches."""
    uses = (use(op.line) for routine in chain.routines for op in routine.filled)
    taken = {_NAMES[register] for used in uses for register in used.reads | used.writes}
    spare = [name for name in _SPARE if name not in taken]
    if len(spare) < count:
        raise NoEdit(f"the edit takes {count} spare registers, and the code leaves {len(spare)}")
    return spare[:count]


def assembled(line: Line, *sources: str) -> list[Op]:
    try:
        return [new_op(source, role=line.role) for source in sources]
    except (ValueError, KeyError) as error:
        raise NoEdit(f"`{text.text(line)}` has no such form") from error


def memory_operand(line: Line, shift: int = 0) -> str:
    """Return an instruction's memory operand as text, moved by `shift` bytes."""
    instruction = line.instruction
    if instruction.memory_index != Register.NONE or not line.has_memory():
        raise NoEdit(f"`{text.text(line)}` has no plain address")
    displacement = instruction.memory_displacement - (instruction.memory_displacement >> 63 << 64)
    return f"[{register_name(instruction.memory_base)}{displacement + shift:+}]"


def stored_value(line: Line, *, whole: bool = False) -> str:
    """Return what a store or a push stores, as text. `whole` names all 64 bits of a register."""
    register = line.instruction.op_register(line.instruction.op_count - 1)
    if register == Register.NONE:
        return text.text(line).rpartition(" ")[2]
    return register_name(RegisterExt.full_register(register) if whole else register)


def copied(ops: Sequence[Op], home: int, routine: int) -> list[Op]:
    """Copy instructions from the routine `home` for use in `routine`. Their branches stay in the copy."""
    copies = [op.copy() for op in ops]
    places = {Place(home, op.label): Place(routine, copy.label) for op, copy in zip(ops, copies, strict=True)}
    return [replace(op, target=places.get(op.target, op.target)) if op.target else op for op in copies]


def inlined(chain: "Chain", jump: Executed) -> list[Op]:
    """Copy the thunk that this jump leads to, so that it can take the jump's place."""
    assert jump.op.target
    thunk = chain.routines[jump.op.target.routine]
    return copied(thunk.filled, thunk.index, jump.place.routine)


def nop(size: int) -> Op:
    return new_op(bytes.fromhex(_NOPS[size - 1]))


def _size(ops: Iterable[Op]) -> int:
    return sum(len(op.code) for op in ops)


def _padded(ops: Sequence[Op], size: int) -> list[Op]:
    padded = list(ops)
    if ops and ops[-1].line.instruction.flow_control in ENDS_FLOW:
        return padded + [new_op(TRAP, role=Role.TRAP) for _ in range(size - _size(ops))]
    while missing := size - _size(padded):
        padded.append(nop(min(missing, len(_NOPS))))
    return padded


def rewrite(chain: "Chain", pairs: Mapping[Place, Replacement]) -> Rewrite:
    """Make the edited chain and its control. Each pair is padded to one size, so that their layouts match."""
    edits, controls = {}, {}
    for place, pair in pairs.items():
        edits[place], controls[place] = (_padded(ops, max(map(_size, pair))) for ops in pair)
    return Rewrite(chain.edited(edits), chain.edited(controls))


def _listing(routine: Routine) -> list[str]:
    """List a routine, with one trap for a row of them. Padding shows its length, which alone may differ."""
    lines: list[str] = []
    for op in routine.filled:
        shown = text.text(op.line)
        if op.code and not (shown == "int3" and lines[-1:] == [shown]):
            lines.append(f"nop{len(op.code)}" if shown == "nop" and op.label < 0 else shown)
    return lines


def difference(before: "Chain", after: "Chain") -> list[str]:
    """Show the edit of one typical program, in lines that start with "-" or "+". "..." is the rest."""
    changed = [(old, new) for old, new in zip(before.routines, after.routines, strict=True) if old is not new]
    programs = [old.program for old, _ in changed]
    typical = before.caller(1).program
    shown = typical if typical in programs else next(iter(programs), None)
    lines: list[str] = []
    for old, new in (pair for pair in changed if pair[0].program == shown):
        left, right = _listing(old), _listing(new)
        matcher = difflib.SequenceMatcher(None, left, right, autojunk=False)
        for kind, start, end, new_start, new_end in matcher.get_opcodes():
            if kind == "insert" and start and lines[-1:] != [f"  {left[start - 1]}"]:
                lines.append(f"  {left[start - 1]}")
            if kind != "equal":
                lines += [f"- {line}" for line in left[start:end]]
                lines += [f"+ {line}" for line in right[new_start:new_end]]
            elif start and end < len(left):
                lines += [f"  {line}" for line in left[start:end]] if end - start <= 2 else ["  ..."]
    return lines
