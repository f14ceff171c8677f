"""Says in words how a call works, from its instructions."""

from collections.abc import Iterable, Sequence

from iced_x86 import MemorySizeExt, Mnemonic, Register

from tcprof_core.documents.recording import ALTERNATIVES
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import CallPath
from tcprof_jit.image.thunks import ITS_RETURN
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.roles import Kind, Role
from tcprof_jit.x86.text import text
from tcprof_jit.x86.trace import use

_STEPS = (Mnemonic.ADD, Mnemonic.INC, Mnemonic.SUB, Mnemonic.DEC, Mnemonic.LEA)


def describe(image: Image, path: CallPath) -> dict[str, str]:
    """Return a phrase for each aspect of the call. Equal phrases mean that the aspect did not change."""
    if image.name in ALTERNATIVES:
        return {"transfer": _transfer(path), "return": _return(path)}
    return {
        "prologue": _prologue(image, path),
        "counter": _counter(path),
        "unwind": _listed(path.site.with_role(Role.UNWIND)) or "none",
        "transfer": _transfer(path),
        "return": _return(path),
    }


def _listed(lines: Iterable[Line]) -> str:
    return "; ".join(map(text, lines))


def _prologue(image: Image, path: CallPath) -> str:
    main = image.functions(path.listing.program)[0]
    prologue = set(main.lines[: main.prologue_end])
    rerun = [step.line for step in path.steps if step.line in prologue]
    if not rerun:
        return "the callee skips it all, and inherits the frame"
    return f"the callee runs {_listed(rerun)}"


def _width(line: Line) -> int:
    return MemorySizeExt.size(line.instruction.memory_size)


def _counter(path: CallPath) -> str:
    site = set(path.site.lines)
    lines = [step.line for step in path.steps if step.line in site and step.line.role is Role.COUNTER]
    if not lines:
        return "none"
    down = next((_subtracts(line) for line in lines if line.instruction.mnemonic in _STEPS), False)
    return _where_counted(path, lines) + (", counted down" if down else "")


def _subtracts(line: Line) -> bool:
    amount = line.instruction.memory_displacement if line.does(Mnemonic.LEA) else line.immediate or 0
    return (line.does(Mnemonic.DEC) or line.does(Mnemonic.SUB)) != (amount & 0xFFFFFFFF >= 1 << 31)


def _where_counted(path: CallPath, lines: Sequence[Line]) -> str:
    store = next((line for line in reversed(lines) if use(line).stores), None)
    popped = any(line.does(Mnemonic.POP, Register.RAX) for line in path.site.lines)
    handed = ", which is popped and pushed again" if popped else ""
    if store is None:
        changed = next((line for line in reversed(lines) if use(line).writes & use(line).reads), None)
        return f"changed in a register ({text(changed)}){handed}" if changed else "tested, and never changed"
    if store.is_per_cpu:
        return f"{_width(store)} bytes in a per-CPU variable"
    if not (store.has_memory(Register.RBP) or store.has_memory(Register.RSP)):
        return f"{_width(store)} bytes behind a pointer{handed}"
    if popped:
        return f"stored as {_width(store)} bytes, popped as 8, pushed again by the callee"
    return f"{_width(store)} bytes in the shared frame"


def _transfer(path: CallPath) -> str:
    site = path.site
    if site.kind is Kind.DIRECT_CALL:
        return "direct call"
    if site.kind.direct:
        points = len(site.with_role(Role.PATCH))
        state = "direct jump" if site.kind is Kind.DIRECT_JMP else "direct, slot empty"
        return f"{state}, {points} patch point{'s' if points > 1 else ''}"
    thunk = site.transfer.symbol
    return {
        Kind.RETPOLINE_INLINE: "retpoline, inline",
        Kind.RETPOLINE_THUNK: f"retpoline, in {thunk or 'a thunk'}",
        Kind.ITS_THUNK: f"indirect jump, in {thunk or 'an ITS thunk'}",
        Kind.LFENCE_JMP: "lfence, then an indirect jump",
        Kind.INDIRECT_JMP: "plain indirect jump",
        Kind.UNKNOWN_THUNK: f"jump to {thunk or 'a thunk that the input does not name'}",
    }[site.kind]


def _return(path: CallPath) -> str:
    returns = [line for line in path.listing.lines[path.listing.frame_end :] if line.role is Role.RETURN]
    if not returns:
        return "none"
    if returns[0].is_spared:
        return f"ret, or at other addresses a jump to {ITS_RETURN}"
    return "ret" if returns[0].target is None else f"jump to {returns[0].symbol or 'a return thunk'}"


def caveats(path: CallPath) -> list[str]:
    """Return what a reader must know to trust the listing of this path."""
    notes = []
    if path.standard_thunks:
        notes.append(
            f"kernel text was not readable, so {' and '.join(path.standard_thunks)} "
            f"{'are' if len(path.standard_thunks) > 1 else 'is'} shown with the standard body."
        )
    if path.spared_returns:
        notes.append(f"the counts include a jump to {ITS_RETURN}, which a return needs at other addresses.")
    if not path.complete:
        notes.append("part of the path is code that the input does not hold, so it is not counted.")
    elif not path.exact:
        notes.append("the program branches or calls helpers, so this is its shortest path, without helpers.")
    if path.kind is Kind.DIRECT_NOP:
        notes.append(
            "the slot is empty, so no call takes place; the counts are those of the site once it is filled."
        )
    return notes
