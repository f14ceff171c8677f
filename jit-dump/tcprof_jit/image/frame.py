"""Recognises a function's prologue and its epilogues, and gives their instructions their roles."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from iced_x86 import FlowControl, Mnemonic, Register, RegisterExt

from tcprof_jit.x86.decode import ENDS_FLOW, Line
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.trace import use

CALLEE_SAVED = frozenset((Register.RBX, Register.R12, Register.R13, Register.R14, Register.R15))
#: The registers that r0 to r10 live in.
BPF_REGISTERS = (CALLEE_SAVED - {Register.R12}).union(
    (Register.RAX, Register.RDI, Register.RSI, Register.RDX, Register.RCX, Register.R8, Register.RBP)
)
#: The JIT's temporaries for the program's own instructions.
_TEMPORARIES = frozenset((Register.R10, Register.R11))
_LONGEST_PREAMBLE, _LONGEST_PROLOGUE = 16, 32
_BPF_STACK = 512


class Prologue(NamedTuple):
    #: Indexes into the function's lines: after `mov rbp, rsp`, and after the prologue.
    frame_end: int
    end: int
    #: The bytes below rbp that belong to the program. What lies beyond them is the JIT's.
    stack: int


def beyond_stack(line: Line, stack: int) -> bool:
    """Return whether an instruction reaches the JIT's own part of the frame, above rbp up to Linux 5.1."""
    if not line.has_memory(Register.RBP) or line.does(Mnemonic.LEA):
        return False
    return not 0 < -line.instruction.memory_displacement & 0xFFFFFFFF <= stack


def sets_counter(lines: Iterable[Line]) -> bool:
    """Return whether the counter is set before the frame, as from 5.10 in a main function with a site."""
    before = itertools.takewhile(lambda line: not line.does(Mnemonic.MOV, Register.RBP), lines)
    return any(_role_before_frame(line) is Role.COUNTER for line in before)


def drops_frame(line: Line) -> bool:
    return line.does(Mnemonic.LEAVE) or line.does(Mnemonic.POP, Register.RBP)


def _role_before_frame(line: Line) -> Role:
    if line.does(Mnemonic.ENDBR64):
        return Role.LANDING_PAD
    if line.does(Mnemonic.NOP) or line.target is not None:
        # Five bytes: a nop, or the call that replaces it while fentry is attached. Shorter nops are filler.
        return Role.HOOK if len(line.code) == 5 else Role.FRAME
    return Role.FRAME if Register.RBP in use(line).reads | use(line).writes else Role.COUNTER


def _mark_wrapper(preamble: Sequence[Line]) -> None:
    """Mark an entry that calls the rest of its own function, to restore a register when the chain ends."""
    for at, call in enumerate(preamble):
        if call.does(Mnemonic.CALL) and call.end < (call.target_offset or 0) < preamble[-1].end:
            call.role = Role.FRAME
            for line in preamble[at + 1 :]:
                if line.offset >= (call.target_offset or 0):
                    break
                ends = Role.RETURN if line.instruction.flow_control in ENDS_FLOW else Role.EPILOGUE
                line.role = Role.TRAP if line.does(Mnemonic.INT3) else ends


def _role_in_frame(line: Line) -> Role:
    instruction = line.instruction
    if line.does(Mnemonic.ENDBR64):
        return Role.LANDING_PAD
    if line.does(Mnemonic.NOP) or instruction.op0_register in (Register.RSP, Register.RBP):
        return Role.FRAME
    stored = instruction.op_register(max(instruction.op_count - 1, 0))
    return Role.SAVE if use(line).stores and stored in CALLEE_SAVED else Role.COUNTER


def _is_jits(line: Line, following: Line, own: set[int], stack: int) -> bool:
    """Return whether only the JIT could have put this instruction here. `own` holds its registers."""
    instruction = line.instruction
    if line.does(Mnemonic.PUSH):
        # A division saves rax and rdx, and may be the first thing that the body does.
        divides = line.does(Mnemonic.PUSH, Register.RAX) and following.does(Mnemonic.PUSH, Register.RDX)
        return not divides and instruction.op0_register in (*own, *CALLEE_SAVED, Register.NONE)
    if line.does(Mnemonic.ENDBR64) or line.does(Mnemonic.SUB, Register.RBP) or use(line).reads & own:
        return True
    if beyond_stack(line, stack):
        return use(line).stores
    # Such a register may also hold the address of an arena or of a private stack, which is no counter.
    spare = use(line).writes - BPF_REGISTERS - _TEMPORARIES
    return bool(spare) and not line.has_memory() and (line.immediate or 0) < _BPF_STACK


def mark_prologue(lines: Sequence[Line]) -> Prologue:
    """Find and mark the prologue, which ends with the last instruction that only the JIT could have made.

    BPF code starts with r0 unset and cannot name rsp, so whatever reads those is the JIT's.
    """
    start = enumerate(lines[:_LONGEST_PREAMBLE], 1)
    frame_end = next((i for i, line in start if line.does(Mnemonic.MOV, Register.RBP, Register.RSP)), 2)
    for line in lines[:frame_end]:
        line.role = _role_before_frame(line)
    _mark_wrapper(lines[:frame_end])
    own: set[int] = {Register.RAX, Register.RSP}
    end, stack, reach = frame_end, 0, 0
    for index in range(frame_end, min(frame_end + _LONGEST_PROLOGUE, len(lines) - 1)):
        line = lines[index]
        flow = line.instruction.flow_control
        if flow in (FlowControl.CONDITIONAL_BRANCH, FlowControl.UNCONDITIONAL_BRANCH):
            if (line.target_offset or 0) <= line.offset:
                break
            reach, jits = max(reach, line.target_offset or 0), end == index
        elif flow != FlowControl.NEXT or line.does(Mnemonic.POP) or line.does(Mnemonic.LEAVE):
            break
        elif jits := _is_jits(line, lines[index + 1], own, stack):
            own |= use(line).writes - {Register.RBP}
            if line.does(Mnemonic.SUB, Register.RSP) and not stack:
                stack = min(line.immediate or 0, 2 * _BPF_STACK)
        elif (
            line.does(Mnemonic.PUSH) or use(line).stores or use(line).writes & BPF_REGISTERS - {Register.RAX}
        ):
            break
        else:
            own -= use(line).writes
        if jits and reach <= line.end:
            end = index + 1
    for line in lines[frame_end:end]:
        line.role = _role_in_frame(line)
    return Prologue(frame_end, end, stack)


def _restores(line: Line) -> bool:
    register = RegisterExt.full_register(line.instruction.op0_register)
    if line.role is not Role.BODY:
        return False
    if line.does(Mnemonic.POP):
        return register in CALLEE_SAVED
    above = line.has_memory(Register.RBP) and line.instruction.memory_displacement < 1 << 31
    return register in (Register.RBP, Register.RSP) or (register in CALLEE_SAVED and above)


_ENDINGS = frozenset((Mnemonic.INT3, Mnemonic.LEAVE, Mnemonic.POP))


def mark_epilogues(lines: Sequence[Line]) -> None:
    """Mark the epilogues and traps among the instructions that belong to no site."""
    for index, line in enumerate(lines):
        if line.instruction.mnemonic not in _ENDINGS or line.role is not Role.BODY:
            continue
        if line.does(Mnemonic.INT3):
            line.role = Role.TRAP
        elif drops_frame(line) and index + 1 < len(lines):
            _mark_epilogue(lines, index)


def _mark_epilogue(lines: Sequence[Line], leave: int) -> None:
    after = range(leave + 1, min(leave + _LONGEST_PREAMBLE, len(lines)))
    last = next((i for i in after if lines[i].instruction.flow_control != FlowControl.NEXT), leave + 1)
    first = leave
    while _restores(lines[first - 1]):
        first -= 1
    for line in lines[first:last]:
        line.role = Role.EPILOGUE
    lines[last].role = Role.RETURN
