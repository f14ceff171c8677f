"""An object's functions: their tail calls, the functions that they call, and the maps that they refer to."""

import bisect
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from tcprof_bpf.bytecode.elf import EXECUTE, FUNC, GLOBAL, LOCAL, NOTYPE, OBJECT, Elf, ElfSection, ElfSymbol
from tcprof_bpf.bytecode.instructions import (
    ALU,
    ALU64,
    CALL,
    EXIT,
    JA,
    JMP,
    JMP32,
    LD,
    LDX,
    LOAD_64,
    MOV,
    Instruction,
    decode,
    jumps,
)

SUBPROGRAMS = ".text"

_SIZE = 8
_MOVE_CONSTANT = (ALU64 | MOV, ALU | MOV)
_COPY = ALU64 | MOV | 8
_PSEUDO_CALL = 1
_KEY_REGISTER = 3


@dataclass(eq=False)
class DeclaredFunction:
    symbol: ElfSymbol
    #: The name of the section that the object has it in.
    section: str
    code: list[Instruction] = field(default_factory=list)
    #: The offset in `code` of each tail call.
    sites: list[int] = field(default_factory=list)
    #: For each site, the constant that was last put in the key's register, if any.
    keys: set[int] = field(default_factory=set)
    #: The ids of the helpers that it calls.
    helpers: set[int] = field(default_factory=set)
    #: The data symbols that it refers to, which are maps and globals, by offset in `code`.
    refers_to: dict[int, ElfSymbol] = field(default_factory=dict)
    #: The functions that it calls, with those that it passes as callbacks.
    calls: list["DeclaredFunction"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.symbol.name

    @property
    def start(self) -> int:
        """The number of instructions before the function in its section."""
        return self.symbol.value // _SIZE

    def uses_kernel(self, prog_arrays: Collection[str]) -> bool:
        """Whether the function calls a helper or a kfunc, or refers to data other than these prog arrays."""
        calls = (
            sum(instruction.code == JMP | CALL for instruction in self.code)
            - len(self.sites)
            - len(self.calls)
        )
        return calls > 0 or any(target.name not in prog_arrays for target in self.refers_to.values())

    def with_callees(self) -> list["DeclaredFunction"]:
        """List the function and those that libbpf appends to it, in libbpf's depth-first order."""
        order: dict[DeclaredFunction, None] = {}
        pending = [self]
        while pending:
            if (function := pending.pop()) not in order:
                order[function] = None
                pending += reversed(function.calls)
        return list(order)

    @cached_property
    def _jumps(self) -> dict[int, list[int]]:
        return jumps(self.code)

    def before(self, offset: int) -> list[int]:
        """List the instructions that can run just before the one at `offset`."""
        last = offset - (2 if offset > 1 and self.code[offset - 2].code == LOAD_64 else 1)
        ends = (JMP | JA, JMP32 | JA, JMP | EXIT)
        falls = [last] if last >= 0 and self.code[last].code not in ends else []
        return [*falls, *self._jumps.get(offset, ())]

    def setter(self, offset: int, register: int) -> int | None:
        """Find the instruction that sets a register for the one at `offset`, if only one path leads here."""
        while len(earlier := self.before(offset)) == 1 and earlier[0] < offset:
            offset = earlier[0]
            instruction = self.code[offset]
            if instruction.kind in (LD, LDX, ALU, ALU64) and instruction.dst == register:
                if instruction.code != _COPY:
                    return offset
                register = instruction.src
        return None


def code_sections(elf: Elf) -> list[ElfSection]:
    return [section for section in elf.sections if section.flags & EXECUTE and section.data]


def programs(elf: Elf, notes: list[str]) -> list[DeclaredFunction]:
    """List the object's programs, and give each a global function symbol and a name of its own."""
    by_section = {
        section: [DeclaredFunction(symbol, section.name) for symbol in _function_symbols(elf, section)]
        for section in code_sections(elf)
    }
    for section, functions in by_section.items():
        relocated = {relocation.offset: relocation.symbol for relocation in section.relocations}
        for function in functions:
            _scan(function, section, relocated, by_section)
    everything = [function for functions in by_section.values() for function in functions]
    # libbpf takes an object's only function for a program, wherever it is.
    entry_points = [
        candidate for candidate in everything if candidate.section != SUBPROGRAMS or len(everything) == 1
    ]
    for program in entry_points:
        if program.symbol.binding == LOCAL:
            program.symbol.binding = GLOBAL
    _name_apart(entry_points, notes)
    return entry_points


def _function_symbols(elf: Elf, section: ElfSection) -> list[ElfSymbol]:
    """Find a section's functions. Before LLVM 8 their symbols had no type or size. Assembly may have none."""
    named = elf.symbols_in(section)
    starts = {s.value: s for s in named if s.kind == NOTYPE and s.binding != LOCAL}
    if typed := {s.value: s for s in named if s.kind == FUNC}:
        starts = typed
    if not starts:
        starts[0] = ElfSymbol(_identifier(section.name), FUNC, GLOBAL, section)
        elf.symbols.append(starts[0])
    for symbol, end in zip(starts.values(), [*list(starts)[1:], len(section.data)], strict=True):
        symbol.kind, symbol.size = FUNC, symbol.size or end - symbol.value
        if symbol.size <= 0 or symbol.value + symbol.size > len(section.data) or symbol.size % _SIZE:
            raise ValueError(f"{symbol.name} is not a whole number of instructions within {section.name}")
    return list(starts.values())


def _scan(
    function: DeclaredFunction,
    section: ElfSection,
    relocated: dict[int, ElfSymbol],
    known: dict[ElfSection, list[DeclaredFunction]],
) -> None:
    start, key = function.symbol.value, None
    function.code = decode(bytes(section.data[start : start + function.symbol.size]))
    for n, instruction in enumerate(function.code):
        if instruction.code in _MOVE_CONSTANT and instruction.dst == _KEY_REGISTER:
            key = instruction.imm
        if instruction.code not in (JMP | CALL, LOAD_64):
            continue
        offset = start + n * _SIZE
        symbol = relocated.get(offset)
        if instruction.code != LOAD_64 and instruction.src == _PSEUDO_CALL:
            home, base = (symbol.section, symbol.value) if symbol else (section, offset)
            function.calls.extend(
                _at(known.get(home) if home else None, base + (instruction.imm + 1) * _SIZE)
            )
        elif instruction.code != LOAD_64:
            if instruction.is_tail_call:
                function.sites.append(n)
                function.keys.update(() if key is None else (key,))
            function.helpers.add(instruction.imm)
            key = None
        elif symbol and symbol.section in known:
            function.calls.extend(_at(known[symbol.section], symbol.value + instruction.imm))
        elif symbol:
            function.refers_to[n] = symbol


def _at(functions: list[DeclaredFunction] | None, offset: int) -> Iterator[DeclaredFunction]:
    if functions and (
        n := bisect.bisect_right(functions, offset, key=lambda function: function.symbol.value)
    ):
        yield functions[n - 1]


def name_references(elf: Elf, section: ElfSection) -> None:
    """Make code refer to each variable of a section by its own symbol, which is how libbpf finds a map.

    A reference to a static variable is to its section, with the offset in the instruction.
    """
    variables = {s.value: s for s in elf.symbols_in(section) if s.kind == OBJECT}
    for code in code_sections(elf):
        for relocation in code.relocations:
            if relocation.symbol.section is section and not relocation.symbol.name:
                [load] = decode(bytes(code.data[relocation.offset : relocation.offset + _SIZE]))
                relocation.symbol = variables[relocation.symbol.value + load.imm]
                code.data[relocation.offset + 4 : relocation.offset + _SIZE] = bytes(4)


def _name_apart(entry_points: list[DeclaredFunction], notes: list[str]) -> None:
    taken, seen = {program.name for program in entry_points}, set()
    for program in entry_points:
        if (old := program.name) in seen:
            name = f"{old}_{_identifier(program.section)}"
            while name in taken:
                name += "_"
            taken.add(name)
            program.symbol.name = name
            notes.append(f"Several programs are named {old}. The one in {program.section} is {name} here.")
        seen.add(old)


def _identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)
