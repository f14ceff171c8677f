"""A small assembler for Intel syntax, over iced-x86's encoder, so that replay needs no compiler.

It knows labels, `#` comments, `.byte`, `.rept` of one instruction, registers, a scaled index, and sums of
numbers and names. Branches are always near.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from iced_x86 import Code, Encoder, Instruction, MemoryOperand, MemorySizeExt, Register

_REGISTERS = {name.lower(): getattr(Register, name) for name in dir(Register) if name.isupper()}
_WIDTHS = {"byte": 1, "word": 2, "dword": 4, "qword": 8}
_MEMORY = re.compile(r"(?:(\w+) ptr )?\[(.+)\]")
_ALIASES = {"jz": "je", "jnz": "jne", "ret": "retnq", "leave": "leaveq"}


def assemble(
    source: str, origin: int = 0, names: Mapping[str, int] | None = None
) -> tuple[bytes, dict[str, int]]:
    """Assemble `source` at `origin`. Return the code and each label's address. `names` are constants."""
    lines = [line for raw in source.splitlines() if (line := raw.partition("#")[0].strip())]
    labels = {line[:-1]: origin for line in lines if line.endswith(":")}
    # No length depends on a label's value, so the second pass is final.
    for _ in range(2):
        code, times = b"", 1
        for line in lines:
            if line.endswith(":"):
                labels[line[:-1]] = origin + len(code)
            elif line.startswith((".rept", ".endr")):
                times = int(line[5:] or 1)
            elif line.startswith(".byte"):
                code += bytes(int(byte, 0) for byte in line[5:].split(","))
            else:
                code += times * encode(line, origin + len(code), {**(names or {}), **labels})
    return code, labels


def encode(line: str, address: int = 0, names: Mapping[str, int] | None = None) -> bytes:
    """Return the shortest encoding of one instruction."""
    mnemonic, _, rest = " ".join(line.split()).partition(" ")
    operands = [operand.strip() for operand in rest.split(",") if operand]
    encodings = list(_encodings(_ALIASES.get(mnemonic, mnemonic), operands, address, names or {}))
    if not encodings:
        raise ValueError(f"cannot assemble {line!r}")
    return min(encodings, key=len)


@functools.cache
def _codes() -> dict[str, list[tuple[str, int]]]:
    """Group iced's forms by mnemonic, which their names start with: ADD_RM64_IMM8, JNE_REL32_64."""
    forms = defaultdict(list)
    for name in dir(Code):
        if name.isupper() and not re.search("REL8|REL16|MOFFS", name):
            forms[name.partition("_")[0].lower()].append((name, getattr(Code, name)))
    return forms


def _encodings(mnemonic: str, operands: list[str], address: int, names: Mapping[str, int]) -> Iterator[bytes]:
    kinds: list[str] = []
    values: list[object] = []
    width = None
    for operand in operands:
        if memory := _MEMORY.fullmatch(operand):
            kinds.append("mem")
            values.append(_memory(memory[2], names))
            width = _WIDTHS.get(memory[1])
        elif operand in _REGISTERS:
            kinds.append("reg")
            values.append(_REGISTERS[operand])
        else:
            kinds.append("i64" if kinds == ["reg"] else "i32")
            values.append(sum(_number(term, names) for term in _terms(operand)))
    for name, code in _codes().get(mnemonic, []):
        if name.count("_") != len(operands) + name.endswith("_64") or name.endswith(("_16", "_32")):
            continue
        create = "create_branch" if "_REL" in name else "_".join(["create", *kinds])
        # Most forms do not fit the operands, and iced says so.
        with suppress(ValueError, TypeError, OverflowError):
            instruction = getattr(Instruction, create)(code, *values)
            if width is None or MemorySizeExt.size(instruction.memory_size) == width:
                encoder = Encoder(64)
                encoder.encode(instruction, address)
                yield bytes(encoder.take_buffer())


def _terms(expression: str) -> list[str]:
    return re.findall(r"-?[^+-]+", expression.replace(" ", ""))


def _number(term: str, names: Mapping[str, int]) -> int:
    if term.startswith("-"):
        return -_number(term[1:], names)
    return names[term] if term in names else int(term, 0)


def _memory(expression: str, names: Mapping[str, int]) -> MemoryOperand:
    base, *terms = _terms(expression)
    index, _, scale = terms.pop(0).partition("*") if terms and "*" in terms[0] else ("none", "", "1")
    displacement = sum(_number(term, names) for term in terms)
    size = 1 if displacement else 0
    return MemoryOperand(_REGISTERS[base], _REGISTERS[index], int(scale), displacement, size)
