"""Recognises a function's prologue and its epilogues, and gives their instructions their roles."""

from collections.abc import Sequence

from iced_x86 import Mnemonic, Register

from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.roles import Role

CALLEE_SAVED = frozenset((Register.RBX, Register.R12, Register.R13, Register.R14, Register.R15))

# From 6.12, a program that finds a count in rax and not a pointer to one makes that pointer:
# cmp rax, 33; ja 1f; push rax; mov rax, rsp; jmp 2f; 1: push rax; 2: push rax
_POINTER_SETUP = [Mnemonic.CMP, Mnemonic.JA, Mnemonic.PUSH, Mnemonic.MOV, Mnemonic.JMP]


def is_zeroing(line: Line) -> bool:
    return line.does(Mnemonic.XOR, Register.EAX, Register.EAX) or line.does(
        Mnemonic.XOR, Register.RAX, Register.RAX
    )


def _above_frame(line: Line) -> bool:
    """BPF code can reach only below rbp. Up to 5.1 the JIT kept its own state above it."""
    return line.has_memory(Register.RBP) and line.instruction.memory_displacement < 1 << 31


def _role_before_frame(line: Line) -> Role:
    if line.does(Mnemonic.ENDBR64):
        return Role.LANDING_PAD
    if is_zeroing(line):
        return Role.COUNTER
    # Five bytes: a nop, or the call that replaces it while fentry is attached. Shorter nops are filler.
    return Role.HOOK if len(line.code) == 5 else Role.FRAME


def _role_in_frame(line: Line, following: Line) -> Role | None:
    instruction = line.instruction
    if line.does(Mnemonic.ENDBR64):
        return Role.LANDING_PAD
    if line.does(Mnemonic.SUB, Register.RSP) or line.does(Mnemonic.SUB, Register.RBP):
        return Role.FRAME
    if line.does(Mnemonic.PUSH):
        if instruction.op0_register in CALLEE_SAVED:
            return Role.SAVE
        # A division saves rax and rdx, and may be the first thing that the body does.
        is_counter = line.immediate == 0 or line.does(Mnemonic.PUSH, Register.RAX)
        return Role.COUNTER if is_counter and not following.does(Mnemonic.PUSH, Register.RDX) else None
    if line.does(Mnemonic.MOV) and _above_frame(line):
        return Role.SAVE if instruction.op1_register in CALLEE_SAVED else Role.COUNTER
    if is_zeroing(line) and _above_frame(following) and following.instruction.op1_register == Register.RAX:
        return Role.COUNTER
    return None


def mark_prologue(lines: Sequence[Line]) -> tuple[int, int]:
    """Returns the index after `mov rbp, rsp`, and the index after the prologue."""
    push = next((i for i, line in enumerate(lines[:8]) if line.does(Mnemonic.PUSH, Register.RBP)), 0)
    for line in lines[:push]:
        line.role = _role_before_frame(line)
    for line in lines[push : push + 2]:
        line.role = Role.FRAME
    index = push + 2
    while index + 1 < len(lines):
        setup = lines[index : index + len(_POINTER_SETUP)]
        if [line.instruction.mnemonic for line in setup] == _POINTER_SETUP and setup[3].does(
            Mnemonic.MOV, Register.RAX, Register.RSP
        ):
            for line in setup:
                line.role = Role.COUNTER
            index += len(setup)
            continue
        role = _role_in_frame(lines[index], lines[index + 1])
        if role is None:
            break
        lines[index].role = role
        index += 1
    return push + 2, index


def _restores(line: Line) -> bool:
    register = line.instruction.op0_register
    if line.does(Mnemonic.POP):
        return register in CALLEE_SAVED
    return line.does(Mnemonic.ADD, Register.RBP) or (register in CALLEE_SAVED and _above_frame(line))


def mark_epilogues(lines: Sequence[Line]) -> None:
    for index, line in enumerate(lines):
        mnemonic = line.instruction.mnemonic
        if mnemonic == Mnemonic.INT3:
            line.role = Role.TRAP
        if mnemonic != Mnemonic.LEAVE or index + 1 == len(lines):
            continue
        line.role = Role.EPILOGUE
        lines[index + 1].role = Role.RETURN
        before = index - 1
        while _restores(lines[before]):
            lines[before].role = Role.EPILOGUE
            before -= 1
