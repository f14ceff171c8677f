"""The functions in a dump of JIT code: a listing, bpftool's JSON, or a raw image.

Where there are bytes, only they are trusted: the disassembly differs from tool to tool.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from iced_x86 import Mnemonic, Register

from tcprof_core.errors import BadInput
from tcprof_jit.image.listed import COPY_AGAIN, ListedLine, beside, listed_lines, symbol_in
from tcprof_jit.x86.decode import ENDS_FLOW, X86_FRAME, check_architecture, instructions

_LONGEST_INSTRUCTION, _LONGEST_ROW = 15, 16
_BYTECODE = re.compile(r"\d: \([0-9a-f]{2}\) \w|:\s[0-9a-f ]{0,50}\s[rw]\d\d? = ")
_ARM64 = re.compile(r"\bstp\s+x29, x30\b")
_NO_ADDRESSES = re.compile(r"^[^:\n]{0,80}\bpushq?[ \t]+%?rbp", re.MULTILINE)
_DIFF_MARK = re.compile(r"^([-+])[ \t]*+(?:[0-9a-f]++:\s|[0-9a-f]{2}(?: [0-9a-f]{2})*+ ?$)", re.MULTILINE)
_NO_INSTRUCTIONS = "no instructions returned"
_FAILURE = re.compile(rf"(?:\bError: (?=\S)|(?={_NO_INSTRUCTIONS}))(.{{1,200}})")


@dataclass
class DumpedFunction:
    name: str = ""
    tag: str = ""
    code: bytearray = field(default_factory=bytearray)
    #: What is uncertain in code that was assembled from a listing without bytes. None if it had bytes.
    warnings: list[str] | None = None


@dataclass
class _Run:
    """Lines whose addresses follow on from each other."""

    first: ListedLine
    last: ListedLine
    #: The line above it, which it does not follow on from.
    above: ListedLine | None
    #: The latest run that is quoted more deeply.
    quoted: "_Run | None"
    code: bytearray = field(default_factory=bytearray)
    without_bytes: list[ListedLine] = field(default_factory=list)

    @property
    def is_stray_line(self) -> bool:
        """One line on its own is a quotation, or a sentence that starts like an instruction."""
        return self.first is self.last and self.first.address != 0 and len(self.code) <= _LONGEST_INSTRUCTION

    def takes(self, line: ListedLine) -> bool:
        step = line.address - self.last.address
        if self.last.code:
            return step == len(self.last.code)
        return 0 < step <= _LONGEST_INSTRUCTION and not line.after_elision


def _reported_failure(message: str, name: str) -> BadInput:
    if message.startswith(_NO_INSTRUCTIONS):
        return BadInput(
            f"{name} holds bpftool's error, and no code: {_NO_INSTRUCTIONS}",
            "The kernel hides JIT code while kernel.kptr_restrict is 2, and makes none while "
            "net.core.bpf_jit_enable is 0. Set each to 1, and dump it again as root.",
        )
    return BadInput(
        f"{name} holds bpftool's error, and no code: {message}",
        "Read the program without bpftool: tcprof dump-jit host --id ID",
    )


def why_no_code(text: str, name: str) -> BadInput | None:
    """Return an error that says what a text without JIT code holds instead, if that can be told."""
    if _BYTECODE.search(text):
        return BadInput(
            f"{name} holds translated bytecode, not JIT output",
            "Dump the machine code: bpftool prog dump jited id ID opcodes",
        )
    if _ARM64.search(text):
        return BadInput(
            f"{name} is arm64 code, and tcprof reads only x86-64", "Dump it on an x86-64 machine."
        )
    if _NO_ADDRESSES.search(text):
        return BadInput(
            f"{name} lists instructions without their addresses, so their lengths cannot be told",
            "Keep the `5:` before each, as in: bpftool prog dump jited id ID",
        )
    failure = _FAILURE.search(text)
    return _reported_failure(failure[1].strip(), name) if failure else None


def _two_listings(message: str) -> BadInput:
    return BadInput(message, "Save each listing, whole, in a file of its own: tcprof diff-jit BEFORE AFTER")


def parse_text(text: str, name: str) -> list[DumpedFunction]:
    """Parse the functions in a listing. Return an empty list if it holds no instruction."""
    if len({mark[1] for mark in _DIFF_MARK.finditer(text)}) > 1:
        raise _two_listings(f"{name} is a diff of two listings")
    runs = list(_runs(text, name))
    # A reply may suggest a few instructions between those that it quotes.
    runs = [run for run in runs if _starts_function(run) or not _interrupts(run)]
    runs = [run for run in runs if not run.is_stray_line]
    for run in runs:
        if run.code and run.without_bytes:
            raise BadInput(
                f"{name} is cut off or corrupt: the instruction on line {run.without_bytes[0].number} "
                "has no bytes, and others have",
                COPY_AGAIN,
            )
    if not any(map(_starts_function, runs)) and (reason := why_no_code(text, name)):
        raise reason
    for run in runs:
        if run.first.address and not _starts_function(run):
            raise _gap(run, name)
    assembled: Iterator[tuple[bytes, list[str]]] = iter(())
    if bare := [run.without_bytes for run in runs if not run.code]:
        from tcprof_jit.image.reconstruction import reconstruct  # pyelftools is slow to import.

        assembled = iter(reconstruct(bare, name))
    functions = []
    for run in runs:
        code, warnings = (bytes(run.code), None) if run.code else next(assembled)
        check_architecture(code, f"the code on line {run.first.number} of {name}")
        parts = parse_raw(code)
        parts[0].name, parts[0].tag = run.first.symbol or ("", "")
        parts[0].warnings = warnings
        functions += parts
    return functions


def _runs(text: str, name: str) -> Iterator[_Run]:
    """Yield the runs of lines. Each depth of quotation has its own, unless a line continues the last."""
    by_depth: dict[int, _Run] = {}
    run, signs = None, set()
    for line in listed_lines(text, name):
        signs.add(line.sign)
        if signs >= {"+", "-"}:
            raise _two_listings(f"{name} is a diff of two listings")
        if line.quoted in by_depth or not (run and run.last.code and line.code and run.takes(line)):
            run = by_depth.get(line.quoted)
        if not (run and run.takes(line)):
            deeper = (other for depth, other in by_depth.items() if depth > line.quoted)
            quoted = max(deeper, key=lambda other: other.last.number, default=None)
            run = by_depth[line.quoted] = _Run(line, line, run.last if run else None, quoted)
            yield run
        elif run.last is run.first and _side_by_side(run.first, line):
            raise _two_listings(f"{name} has two listings side by side")
        run.last = line
        if line.code:
            run.code += line.code
        else:
            run.without_bytes.append(line)


def _interrupts(run: _Run) -> bool:
    return run.quoted is not None and run.quoted.last.number > run.last.number


def _side_by_side(first: ListedLine, second: ListedLine) -> bool:
    """Return whether the text after these two lines is a second listing, and not a remark."""
    above, below = beside(first), beside(second)
    return above is not None and below is not None and 0 < below - above <= _LONGEST_ROW


def _starts_function(run: _Run) -> bool:
    """Return whether the run starts a function: it makes a frame at once, after any landing pad or hook."""
    if 0 < run.first.address < 32:
        return False
    if run.code:
        first = next(instructions(bytes(run.code[:_LONGEST_INSTRUCTION])))
        is_entry = len(first.code) == 5 or first.does(Mnemonic.ENDBR64) or first.does(Mnemonic.PUSH)
        return bool(X86_FRAME.search(run.code[:48])) and (is_entry or not run.first.address)
    start = run.without_bytes[:8]
    hook = any(line.address == run.first.address + 5 for line in start[1:2])
    is_entry = hook or run.first.rest.startswith(("endbr64", "push"))
    return any(re.match(r"pushq?\s+%?rbp", line.rest) for line in start) and (
        is_entry or not run.first.address
    )


def _gap(run: _Run, name: str) -> BadInput:
    line, above = run.first, run.above
    where = f"the instruction on line {line.number} is at {line.address:#x}"
    if line.after_elision and above:
        problem = f"instructions were left out between lines {above.number} and {line.number}"
    elif not above:
        problem = f"{where}, and the start of its function is missing"
    elif above.code:
        problem = f"{where}, but the bytes before it end at {above.address + len(above.code):#x}"
    else:
        problem = f"{where}, but the one before it is at {above.address:#x}"
    return BadInput(f"{name} is cut off or corrupt: {problem}", COPY_AGAIN)


# [{"name": "bpf_prog_2e93ca9757293b1a_link1", "insns": [{"pc": "0x0", "opcodes": ["0x0f", "0x1f", ...]}]}]
# Without kernel symbols, the document is the bare list of instructions.
def parse_json(document: Any, name: str) -> list[DumpedFunction]:
    if isinstance(document, dict) and isinstance(document.get("error"), str):
        raise _reported_failure(document["error"], name)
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
    function = DumpedFunction(*symbol_in(entry.get("name", "") + ":") or ("", ""))
    for instruction in entry["insns"]:
        offset = int(instruction["pc"], 16)
        if "opcodes" not in instruction:
            # LLVM's operands lose their parentheses there, so that a load cannot be told from a move.
            raise BadInput(
                f"{name} is bpftool's JSON without bytes, whose operands are too incomplete to assemble",
                "Add `opcodes`, or leave out --json: bpftool prog dump jited id ID opcodes",
            )
        if offset != len(function.code):
            raise BadInput(
                f"{name} is cut off or corrupt: an instruction is at {offset:#x}, "
                f"but the bytes before it end at {len(function.code):#x}",
                COPY_AGAIN,
            )
        function.code += bytes(int(byte, 16) for byte in instruction["opcodes"])
    return function


def parse_raw(image: bytes) -> list[DumpedFunction]:
    """Split bpftool's `file` output into functions. Only a prologue pushes rbp, so each push starts one."""
    starts: list[int] = []
    after_last_exit, called = 0, None
    for line in instructions(image) if len(X86_FRAME.findall(image)) > 1 else ():
        if line.does(Mnemonic.CALL):
            called = line.target_offset, after_last_exit
        elif line.does(Mnemonic.PUSH, Register.RBP) and called and called[0] == line.offset:
            # An entry that calls its own body. A subprogram is called at its hook, before the push.
            starts.append(called[1])
        elif line.instruction.flow_control in ENDS_FLOW or line.does(Mnemonic.INT3):
            after_last_exit = line.end
        elif line.does(Mnemonic.PUSH, Register.RBP) and after_last_exit not in starts[-1:]:
            starts.append(after_last_exit)
    edges = [0, *(start for start in starts if start), len(image)]
    return [DumpedFunction(code=bytearray(image[a:b])) for a, b in itertools.pairwise(edges)]
