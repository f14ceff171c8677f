"""The inlined frames at any instruction of an object, from its DWARF.

BTF gives an instruction only its innermost line, which for a tail call is often in a wrapper.
"""

import bisect
import io
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tcprof_core.documents.recording import SourceFrame

#: Every section starts at 0 in an object, so each is given its own 4 GiB of addresses.
_SECTION_SHIFT = 32
#: The field that each kind of relocation fills. Before LLVM 13, data used the kinds of instructions.
_FIELDS = {1: "<Q", 2: "<Q", 3: "<I", 10: "<I"}
_RELOCATED = ("info", "addr", "line", "ranges", "rnglists", "str_offsets")
_FUNCTIONS = ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine")


@dataclass(eq=False)
class Scope:
    """A function, or one inlined copy of it."""

    function: str
    ranges: list[tuple[int, int]]
    #: The file and line that call an inlined copy.
    call: tuple[str, int]
    #: Its entry in the DWARF, as pyelftools has it.
    entry: Any
    inner: list["Scope"] = field(default_factory=list)

    @property
    def instructions(self) -> int:
        return sum(end - start for start, end in self.ranges) // 8

    def holds(self, at: int) -> bool:
        return any(start <= at < end for start, end in self.ranges)


class _LineRow(NamedTuple):
    address: int
    file: str
    line: int


def address(section: int, instruction: int) -> int:
    """Give an address to an instruction, which counts from the start of the ELF section with that index."""
    return (section << _SECTION_SHIFT) + 8 * instruction


class Frames:
    """The inlined frames of an object. It has none if its DWARF is stripped or unreadable."""

    def __init__(self, data: bytes) -> None:
        self._functions: list[Scope] = []
        self._rows: list[_LineRow] = []
        try:
            self._read(data)
        except Exception:  # pyelftools raises many kinds, and the lines from BTF will do.
            self._functions = []

    def scopes(self, at: int) -> list[Scope]:
        """List the scopes that hold an `address`, innermost first."""
        holding: list[Scope] = []
        level = self._functions
        while scope := next((inner for inner in level if inner.holds(at)), None):
            holding.insert(0, scope)
            level = scope.inner
        return holding

    def named(self, function: str) -> Scope | None:
        """Find a function, or any inlined copy of it."""
        scopes = list(self._functions)
        for scope in scopes:
            if scope.function == function:
                return scope
            scopes += scope.inner
        return None

    def chain(self, at: int) -> list[SourceFrame]:
        """List a frame for each of `scopes`: the instruction's own line, and then each caller's."""
        scopes = self.scopes(at)
        position = bisect.bisect_right(self._rows, at, key=lambda row: row.address)
        row = self._rows[position - 1] if position else _LineRow(0, "", 0)
        places = [(row.file, row.line), *(scope.call for scope in scopes)]
        return [SourceFrame(scope.function, *place) for scope, place in zip(scopes, places, strict=False)]

    def _read(self, data: bytes) -> None:
        from elftools.elf.elffile import ELFFile

        elf: Any = ELFFile(io.BytesIO(_relocated(ELFFile(io.BytesIO(data)), data)))
        dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        for unit in dwarf.iter_CUs():
            program = dwarf.line_program_for_CU(unit)
            first = 0 if program["version"] >= 5 else 1
            files = {n: os.fsdecode(entry.name) for n, entry in enumerate(program["file_entry"], first)}
            self._functions += _scopes(unit.get_top_DIE(), files, dwarf.range_lists())
            states = (entry.state for entry in program.get_entries())
            self._rows += (
                _LineRow(s.address, files[s.file], s.line) for s in states if s and not s.end_sequence
            )
        self._rows.sort(key=lambda row: row.address)


def _relocated(elf: Any, data: bytes) -> bytearray:
    """Apply DWARF's relocations. pyelftools is slow at it, and leaves all code sections at one address."""
    from elftools.elf.constants import SH_FLAGS

    sections, copy = list(elf.iter_sections()), bytearray(data)
    code = {n for n, section in enumerate(sections) if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR}
    for section in sections:
        if section.name.removeprefix(".rel.debug_") not in _RELOCATED:
            continue
        symbols = list(struct.iter_unpack("<6xHQ8x", sections[section["sh_link"]].data()))
        start = sections[section["sh_info"]]["sh_offset"]
        for offset, kind, symbol in struct.iter_unpack("<QII", section.data()):
            index, value = symbols[symbol]
            if (value := value + (address(index, 0) if index in code else 0)) and kind in _FIELDS:
                [addend] = struct.unpack_from(_FIELDS[kind], copy, start + offset)
                struct.pack_into(_FIELDS[kind], copy, start + offset, addend + value)
    return copy


def _scopes(parent: Any, files: dict[int, str], lists: Any) -> Iterator[Scope]:
    for entry in parent.iter_children():
        if entry.tag == "DW_TAG_lexical_block":
            yield from _scopes(entry, files, lists)
        elif entry.tag in _FUNCTIONS and (ranges := list(_ranges(entry, lists))):
            call = files.get(_value(entry, "call_file"), ""), _value(entry, "call_line")
            yield Scope(_name(entry), ranges, call, entry, list(_scopes(entry, files, lists)))


def _value(entry: Any, name: str) -> int:
    attribute = entry.attributes.get(f"DW_AT_{name}")
    return attribute.value if attribute else 0


def _ranges(entry: Any, lists: Any) -> Iterator[tuple[int, int]]:
    if high := entry.attributes.get("DW_AT_high_pc"):
        low = _value(entry, "low_pc")
        yield low, high.value + (0 if high.form.startswith("DW_FORM_addr") else low)
    elif "DW_AT_ranges" in entry.attributes:
        base = _value(entry.cu.get_top_DIE(), "low_pc")
        for span in lists.get_range_list_at_offset(_value(entry, "ranges"), cu=entry.cu):
            if hasattr(span, "base_address"):
                base = span.base_address
            else:
                shift = 0 if span.is_absolute else base
                yield shift + span.begin_offset, shift + span.end_offset


def _name(entry: Any) -> str:
    if "DW_AT_abstract_origin" in entry.attributes:
        entry = entry.get_DIE_from_attribute("DW_AT_abstract_origin")
    return os.fsdecode(entry.attributes["DW_AT_name"].value)
