"""Finds the operands of a program's body that depend on the load or on the kernel's build."""

from collections.abc import Sequence

from iced_x86 import Mnemonic, OpKind, Register, RegisterExt

from tcprof_jit.image.frame import CALLEE_SAVED
from tcprof_jit.x86.decode import IMMEDIATES, SYMBOL, Line
from tcprof_jit.x86.roles import Role

#: Documentation/arch/x86/x86_64/mm.rst: the direct map and vmalloc area with four and with five levels
#: of page tables, then the kernel's text and modules. Masks such as 0xffffffff00000000 lie outside.
_KERNEL_MEMORY = (
    range(0xFFFF_8880_0000_0000, 0xFFFF_FC00_0000_0000),
    range(0xFF11_0000_0000_0000, 0xFFD6_0000_0000_0000),
    range(0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_FF00_0000),
)
#: JIT images lie at or above this, with or without KASLR.
_MODULES_START = 0xFFFF_FFFF_A000_0000
_LOW_HALF = 0xFFFF_FFFF
_BLINDING_REGISTERS = (Register.R10, Register.R10D)
_WRITES_NOTHING = (Mnemonic.CMP, Mnemonic.TEST, Mnemonic.PUSH)


def _is_kernel_address(value: int) -> bool:
    return any(value in area for area in _KERNEL_MEMORY)


def mask_constants(lines: Sequence[Line]) -> None:
    """Label pointers, and the random numbers of constant blinding."""
    for index, line in enumerate(lines[:-2]):
        if line.instruction.op1_kind not in IMMEDIATES or line.label or not line.does(Mnemonic.MOV):
            continue
        if line.immediate is None or line.has_memory():
            continue
        if _blinded(lines, index) is not None:
            _mask_blinded(lines, index)
        elif line.instruction.op1_kind == OpKind.IMMEDIATE64 and _is_kernel_address(line.immediate):
            line.label = "<map>" if line.role is Role.MAP else "<address>"
        elif _is_used_as_address(line, lines[index + 1], line.immediate):
            line.label = SYMBOL
        else:
            # Newer JITs load an address in the kernel's image as they do a negative constant.
            line.may_be_address = _is_kernel_address(line.immediate)


def _is_used_as_address(load: Line, following: Line, value: int) -> bool:
    register = RegisterExt.full_register(load.instruction.op0_register)
    if following.does(Mnemonic.ADD, register) and following.is_per_cpu:
        return True
    return _is_kernel_address(value) and following.has_memory(register)


def _blinded(lines: Sequence[Line], index: int) -> int | None:
    """Return the constant in bpf_jit_harden's `mov r10, constant ^ random; xor r10, random`, or None."""
    if index + 2 >= len(lines):
        return None
    load, unblind = lines[index : index + 2]
    if not (load.does(Mnemonic.MOV) and unblind.does(Mnemonic.XOR)):
        return None
    if any(line.instruction.op0_register not in _BLINDING_REGISTERS for line in (load, unblind)):
        return None
    if load.immediate is None or unblind.immediate is None:
        return None
    return (load.immediate ^ unblind.immediate) & _LOW_HALF


def _mask_blinded(lines: Sequence[Line], index: int) -> None:
    value = _blinded(lines, index) or 0
    use, *rest = lines[index + 2 : index + 4]
    halves = {index: value}
    # A 64-bit constant is two pairs, with `shl r10, 32; mov reg, r10` between them.
    if use.does(Mnemonic.SHL, Register.R10) and (low := _blinded(lines, index + 4)) is not None:
        halves[index + 4] = low
        label = "<address>" if _is_kernel_address(value << 32 | low) else ""
    else:
        extended = _LOW_HALF << 32 | value
        label = (
            SYMBOL if rest and use.does(Mnemonic.MOV) and _is_used_as_address(use, rest[0], extended) else ""
        )
    for at, half in halves.items():
        lines[at].label = label or f"<blinded {half:#x}>"
        lines[at + 1].label = "<random>"


def may_be_callback(line: Line) -> bool:
    """Return whether an instruction loads what could be a JIT image's address into a callback argument."""
    value = line.immediate or 0
    is_argument = line.instruction.op0_register in (Register.RSI, Register.RDX)
    return line.may_be_address and is_argument and value >= _MODULES_START and value % 4 == 0


def mark_context_fields(lines: Sequence[Line]) -> None:
    """Mark accesses through the context argument, whose fields move from build to build.

    It follows copies of rdi in address order, so it can miss an access that comes after a branch.
    """
    holders = {Register.RDI}
    for line in lines:
        if not holders:
            return
        instruction = line.instruction
        if line.role not in (Role.BODY, Role.KEY, Role.MAP, Role.CALL):
            continue
        if line.has_memory() and instruction.memory_base in holders:
            line.structure_offset = True
        if line.role is Role.CALL:
            holders &= CALLEE_SAVED
        elif line.does(Mnemonic.MOV) and instruction.op1_register in holders and not line.has_memory():
            holders.add(instruction.op0_register)
        elif instruction.mnemonic not in _WRITES_NOTHING:
            holders.discard(RegisterExt.full_register(instruction.op0_register))
