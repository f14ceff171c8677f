"""From the few forms of BPF assembly that cases are written in, to bytecode."""

import functools
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from tcprof_bpf.bytecode.instructions import (
    ALU64,
    CALL,
    EXIT,
    JEQ,
    JMP,
    JNE,
    LDX,
    LOAD_64,
    MOV,
    STX,
    XOR,
    Instruction,
)

#: The maps, in the order of the table in runner/src/case_steps.h. An instruction names one by its index.
MAPS = ("journal", "hash", "array0", "array1", "arena0", "arena1")

_OPERATIONS = {"": MOV, "+": 0x00, "/": 0x30, "|": 0x40, "&": 0x50, "<<": 0x60, "^": XOR}
_CONDITIONS = {"==": JEQ, ">": 0x20, "!=": JNE}
_MEMORY = {"32": 0x60, "16": 0x68, "8": 0x70, "64": 0x78}
_HELPERS = {
    "bpf_map_update_elem": 2,
    "bpf_ktime_get_ns": 5,
    "bpf_get_prandom_u32": 7,
    "bpf_get_smp_processor_id": 8,
    "bpf_tail_call": 12,
    "bpf_csum_diff": 28,
    "bpf_loop": 181,
}
_FROM_REGISTER = 8
#: What the source register of a 64-bit load, and of a call, says of its immediate.
_MAP, _MAP_VALUE, _CALLBACK = 1, 2, 4
_SUBPROGRAM, _KFUNC = 1, 2
_PLACE = r"\*\(u(\d+) \*\)\(r(\d+) ([+-] \d+)\)"
_LAYOUT = struct.Struct("<BBhi")


class Bytecode(NamedTuple):
    code: bytes
    #: The index of the instruction at each label.
    labels: dict[str, int]

    @property
    def functions(self) -> list[tuple[int, int]]:
        """The start and the number of each function."""
        return [(start, int(label[1:])) for label, start in self.labels.items() if label[1:].isdigit()]


def assemble(lines: Sequence[str]) -> Bytecode:
    code, labels, references = bytearray(), {}, []
    for line in lines:
        if line.endswith(":"):
            labels[line[:-1]] = len(code) // _LAYOUT.size
            continue
        encoded, label = encode(line)
        if label:
            references.append((len(code), label, line.startswith("if")))
        code += encoded
    for offset, label, is_jump in references:
        form, field = ("<h", 2) if is_jump else ("<i", 4)
        struct.pack_into(form, code, offset + field, labels[label] - offset // _LAYOUT.size - 1)
    return Bytecode(bytes(code), labels)


@functools.lru_cache(maxsize=4096)
def encode(line: str) -> tuple[bytes, str]:
    """Return a line's bytes, and the label whose distance they still lack, if any."""
    (code, dst, src, offset, imm), label = _parse(line)
    low, high = struct.unpack("<ii", struct.pack("<q", imm))
    second_half = _LAYOUT.pack(0, 0, 0, high) if code == LOAD_64 else b""
    return _LAYOUT.pack(code, src << 4 | dst, offset, low) + second_half, label


def _parse(line: str) -> tuple[Instruction, str]:
    if match := re.fullmatch(r"r(\d+) (\S*)= (?:r(\d+)|(-?\d\w*))", line):
        code = ALU64 | _OPERATIONS[match[2]] | (_FROM_REGISTER if match[3] else 0)
        return Instruction(code, int(match[1]), int(match[3] or 0), 0, int(match[4] or "0", 0)), ""
    if match := re.fullmatch(rf"r(\d+) = {_PLACE}", line):
        offset = int(match[4].replace(" ", ""))
        return Instruction(LDX | _MEMORY[match[2]], int(match[1]), int(match[3]), offset, 0), ""
    if match := re.fullmatch(rf"{_PLACE} = r(\d+)", line):
        offset = int(match[3].replace(" ", ""))
        return Instruction(STX | _MEMORY[match[1]], int(match[2]), int(match[4]), offset, 0), ""
    if match := re.fullmatch(r"if r(\d+) (\S+) (\d+) goto (\w+)", line):
        return Instruction(JMP | _CONDITIONS[match[2]], int(match[1]), 0, 0, int(match[3])), match[4]
    if match := re.fullmatch(r"r(\d+) = (\w+) ll", line):
        return _wide_load(int(match[1]), match[2])
    if match := re.fullmatch(r"r(\d+) = addr_space_cast\(r(\d+), 0, 1\)", line):
        return Instruction(ALU64 | MOV | _FROM_REGISTER, int(match[1]), int(match[2]), 1, 1), ""
    if match := re.fullmatch(r"call (f\d)", line):
        return Instruction(JMP | CALL, 0, _SUBPROGRAM, 0, 0), match[1]
    if line == "call bpf_throw":
        return Instruction(JMP | CALL, 0, _KFUNC, 0, 0), ""
    if line == "exit":
        return Instruction(JMP | EXIT, 0, 0, 0, 0), ""
    return Instruction(JMP | CALL, 0, 0, 0, _HELPERS[line.removeprefix("call ")]), ""


def _wide_load(register: int, name: str) -> tuple[Instruction, str]:
    if name.isdigit():
        return Instruction(LOAD_64, register, 0, 0, int(name)), ""
    if name in MAPS:
        source = _MAP_VALUE if name == "journal" else _MAP
        return Instruction(LOAD_64, register, source, 0, MAPS.index(name)), ""
    return Instruction(LOAD_64, register, _CALLBACK, 0, 0), name
