"""Parsers for the three forms of `bpftool prog dump jited`. They trust only the bytes.

The disassembly is ignored: it differs between the libbfd and LLVM builds, and before bpftool 7.6
its branch targets assume that each function starts at address 0.
"""

import itertools
import re
from dataclasses import dataclass, field
from typing import Any

from iced_x86 import Mnemonic, Register

from tcprof_core.errors import BadInput
from tcprof_jit.x86.decode import ENDS_FLOW, instructions

# Not "42: xdp  name filter  tag 2e93ca9757293b1a", which stands above each of several programs.
_INSTRUCTION = re.compile(r"\s*([0-9a-f]{1,8}):\s+(?!.*\btag [0-9a-f]{16})[a-z(<]", re.IGNORECASE)
_BYTECODE = re.compile(r"\s*\d+: \([0-9a-f]{2}\) ")
_BYTES = re.compile(r"\s*((?:[0-9a-f]{2}\s+)*[0-9a-f]{2})\s*", re.IGNORECASE)
_SYMBOL = re.compile(r"\s*(?:bpf_prog_([0-9a-f]{16})(?:_(\S*?))?|0x([0-9a-f]{16})):?\s*")
_WITH_OPCODES = "Add `opcodes`: bpftool prog dump jited id ID opcodes"
_COPY_AGAIN = "Copy it again, whole."


@dataclass
class DumpedFunction:
    name: str = ""
    tag: str = ""
    code: bytearray = field(default_factory=bytearray)


def reported_failure(message: str, name: str) -> BadInput:
    return BadInput(
        f"{name} holds bpftool's error, and no code: {message}",
        "Read the program without bpftool: tcprof dump-jit host --id ID",
    )


def looks_like_text(text: str) -> bool:
    return any(_INSTRUCTION.match(line) for line in text[:1_000_000].split("\n"))


def _named(symbol: str) -> DumpedFunction:
    found = _SYMBOL.fullmatch(symbol)
    return DumpedFunction(found[2] or "", found[1] or "") if found else DumpedFunction()


# int link1(struct __sk_buff * skb):
# bpf_prog_2e93ca9757293b1a_link1:
# ; LINK(1)
#    0:<TAB>nopl<TAB>(%rax,%rax)        LLVM. libbfd: "nopl   0x0(%rax,%rax,1)"
# <TAB>0f 1f 44 00 00
def parse_text(text: str, name: str) -> list[DumpedFunction]:
    lines = text.split("\n")
    if any(map(_BYTECODE.match, lines[:100])):
        raise BadInput(
            f"{name} holds translated bytecode, not JIT output",
            "Dump the machine code: bpftool prog dump jited id ID opcodes",
        )
    if not any(map(_BYTES.fullmatch, lines)):
        raise BadInput(f"{name} holds a disassembly without its bytes", _WITH_OPCODES)
    functions: list[DumpedFunction] = []
    symbol = ""
    # An instruction counts once its bytes follow: a title can look like one.
    pending: tuple[int, int] | None = None
    for number, line in enumerate(lines, 1):
        if found := _INSTRUCTION.match(line):
            if pending and functions:
                break
            pending = number, int(found[1], 16)
        elif pending and (found := _BYTES.fullmatch(line)):
            if pending[1] == 0:
                functions.append(_named(symbol))
                symbol = ""
            _check_offset(pending[1], functions, f"{name}, line {pending[0]},")
            functions[-1].code += bytes.fromhex("".join(found[1].split()))
            pending = None
        elif _SYMBOL.fullmatch(line):
            symbol = line
    if pending:
        raise BadInput(
            f"{name} is cut off or corrupt: the instruction on line {pending[0]} has no bytes", _COPY_AGAIN
        )
    if symbol or not functions:
        raise BadInput(f"{name} is cut off: its last function has no code", _COPY_AGAIN)
    return functions


def _check_offset(offset: int, functions: list[DumpedFunction], where: str) -> None:
    expected = len(functions[-1].code) if functions else 0
    if offset != expected:
        raise BadInput(
            f"{where} is cut off or corrupt: an instruction is at offset {offset:#x}, "
            f"but the bytes before it end at {expected:#x}",
            _COPY_AGAIN,
        )


# [{"name": "bpf_prog_2e93ca9757293b1a_link1", "insns": [{"pc": "0x0", "opcodes": ["0x0f", "0x1f", ...]}]}]
# Without kernel symbols, the document is the bare list of instructions.
def parse_json(document: Any, name: str) -> list[DumpedFunction]:
    if isinstance(document, dict) and isinstance(document.get("error"), str):
        raise reported_failure(document["error"], name)
    try:
        return [_json_function(entry, name) for entry in _json_functions(document)]
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise BadInput(
            f"{name} is JSON, but neither a tcprof recording nor bpftool's JIT dump",
            "Make one with: bpftool --json prog dump jited id ID opcodes",
        ) from error


def _json_functions(document: Any) -> list[Any]:
    if "pc" in document[0]:
        return [{"insns": document}]
    # When several programs match, each is an object whose "insns" is a whole dump.
    if "id" in document[0]:
        return [function for program in document for function in _json_functions(program["insns"])]
    return list(document)


def _json_function(entry: Any, name: str) -> DumpedFunction:
    function = _named(entry.get("name", ""))
    for instruction in entry["insns"]:
        offset = int(instruction["pc"], 16)
        if "opcodes" not in instruction:
            raise BadInput(f"{name} holds a disassembly without its bytes", _WITH_OPCODES)
        _check_offset(offset, [function], name)
        function.code += bytes(int(byte, 16) for byte in instruction["opcodes"])
    return function


def parse_raw(image: bytes) -> list[DumpedFunction]:
    """`file` output: the functions back to back. Only a prologue pushes rbp, so each push starts one."""
    starts: list[int] = []
    after_last_exit = 0
    for line in instructions(image):
        if line.instruction.flow_control in ENDS_FLOW or line.does(Mnemonic.INT3):
            after_last_exit = line.end
        elif line.does(Mnemonic.PUSH, Register.RBP) and after_last_exit not in starts[-1:]:
            starts.append(after_last_exit)
    edges = [0, *(start for start in starts if start), len(image)]
    return [DumpedFunction(code=bytearray(image[a:b])) for a, b in itertools.pairwise(edges)]
