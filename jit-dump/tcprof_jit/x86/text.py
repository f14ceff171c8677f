"""Instructions as text that is the same from one load to the next."""

import functools
from enum import StrEnum

from iced_x86 import Formatter, FormatterSyntax, Mnemonic, OpKind, Register

from tcprof_jit.x86.decode import IMMEDIATES, SYMBOL, Line, instructions


class Syntax(StrEnum):
    INTEL = "intel"
    ATT = "att"


@functools.cache
def _formatter(syntax: Syntax) -> Formatter:
    formatter = Formatter(FormatterSyntax.GAS if syntax is Syntax.ATT else FormatterSyntax.INTEL)
    formatter.hex_prefix, formatter.hex_suffix = "0x", ""
    formatter.uppercase_hex = False
    formatter.space_after_operand_separator = True
    formatter.show_branch_size = False
    formatter.rip_relative_addresses = True
    return formatter


def _format(line: Line, syntax: Syntax, label: str) -> str:
    instruction, formatter = line.instruction, _formatter(syntax)
    if instruction.mnemonic == Mnemonic.NOP:
        return "nop"
    if not label:
        return formatter.format(instruction)
    words = []
    for position in range(formatter.operand_count(instruction)):
        operand = formatter.get_instruction_operand(instruction, position)
        kind = None if operand is None else instruction.op_kind(operand)
        if kind in IMMEDIATES:
            words.append(f"${label}" if syntax is Syntax.ATT else label)
        else:
            words.append(
                label if kind == OpKind.NEAR_BRANCH64 else formatter.format_operand(instruction, position)
            )
    return f"{formatter.format_mnemonic(instruction)} {', '.join(words)}"


def text(line: Line, syntax: Syntax = Syntax.INTEL) -> str:
    """Format an instruction for people. A branch shows a name, or an offset in its own function."""
    if not (line.label or line.symbol) and line.target is None:
        return _of_bytes(line.code, syntax)
    local = line.label == "<local>"
    label = line.symbol or (f".{line.target_offset:x}" if local else line.label)
    return _format(line, Syntax(syntax), label)


@functools.lru_cache(1 << 14)
def _of_bytes(code: bytes, syntax: Syntax) -> str:
    """Format an instruction from its bytes, with a cache, since a large image repeats few of them."""
    return _format(next(instructions(code)), Syntax(syntax), "")


def key(line: Line, *, mask_displacement: bool, mask_address: bool = False) -> str:
    """Format an instruction for comparing. Two that differ only in addresses and encoding come out equal."""
    label = "<address>" if line.label == SYMBOL or (mask_address and line.may_be_address) else line.label
    if label and line.does(Mnemonic.MOV, Register.R10D):
        # The sign of a blinded constant is random, and decides whether r10 or r10d is loaded.
        return f"mov r10, {label}"
    if not (mask_displacement or line.names_address):
        return _format(line, Syntax.INTEL, label)
    masked = line.instruction.copy()
    masked.memory_displacement, masked.memory_displ_size = 0, 0
    if line.names_address:
        masked.memory_base = Register.NONE
    return _format(Line(line.offset, line.code, masked), Syntax.INTEL, label)
