"""An object's functions as they were compiled, before libbpf links them and the verifier rewrites them."""

import io
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from tcprof_bpf.objects import instructions as bpf
from tcprof_bpf.objects.instructions import Instruction
from tcprof_core.documents.recording import SourceLine

_PSEUDO_CALL = 1
_COPY = bpf.ALU64 | bpf.MOV | 8


def jumps(code: Sequence[Instruction]) -> dict[int, list[int]]:
    """The instructions that jump to each offset."""
    found = defaultdict(list)
    for offset, each in enumerate(code):
        if each.kind in (bpf.JMP, bpf.JMP32) and each.operation not in (bpf.CALL, bpf.EXIT):
            far = each.code == bpf.JMP32 | bpf.JA
            found[offset + 1 + (each.imm if far else each.offset)].append(offset)
    return found


@dataclass(eq=False)
class CompiledFunction:
    name: str
    #: The index of its ELF section, and its first instruction there.
    section: int
    start: int
    code: list[Instruction]
    #: The symbol that each relocated instruction refers to, by offset in `code`.
    symbols: dict[int, Any]

    @cached_property
    def calls(self) -> list[int]:
        return [offset for offset, each in enumerate(self.code) if each.is_tail_call]

    @cached_property
    def _jumps(self) -> dict[int, list[int]]:
        return jumps(self.code)

    def before(self, offset: int) -> list[int]:
        """The instructions that can run just before this one."""
        last = offset - (2 if offset > 1 and self.code[offset - 2].code == bpf.LOAD_64 else 1)
        ends = (bpf.JMP | bpf.JA, bpf.JMP32 | bpf.JA, bpf.JMP | bpf.EXIT)
        falls = [last] if last >= 0 and self.code[last].code not in ends else []
        return [*falls, *self._jumps.get(offset, ())]

    def setter(self, offset: int, register: int) -> int | None:
        """The instruction that gives a register its value for this one, if a single path leads from there."""
        while len(earlier := self.before(offset)) == 1 and earlier[0] < offset:
            offset = earlier[0]
            each = self.code[offset]
            if each.kind in (bpf.LD, bpf.LDX, bpf.ALU, bpf.ALU64) and each.dst == register:
                if each.code != _COPY:
                    return offset
                register = each.src
        return None


class ObjectCode:
    def __init__(self, data: bytes) -> None:
        from elftools.elf.elffile import ELFFile

        self._elf: Any = ELFFile(io.BytesIO(data))
        self.functions = list(self._functions())
        self._at = {(each.section, each.start): each for each in self.functions}

    def _functions(self) -> Iterator[CompiledFunction]:
        from elftools.elf.constants import SH_FLAGS

        sections = list(self._elf.iter_sections())
        table = next(each for each in sections if each["sh_type"] == "SHT_SYMTAB")
        symbols = list(table.iter_symbols())
        relocations = {each["sh_info"]: each for each in sections if each["sh_type"] == "SHT_REL"}
        for index, section in enumerate(sections):
            if not section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR:
                continue
            code = bpf.decode(section.data())
            entries = struct.iter_unpack("<Q4xI", relocations[index].data()) if index in relocations else ()
            refers = {offset // 8: symbols[symbol] for offset, symbol in entries}
            # Old compilers give a function's symbol neither a type nor a size.
            names = {
                each["st_value"] // 8: each.name
                for each in symbols
                if each["st_shndx"] == index
                and (each["st_info"]["type"] == "STT_FUNC" or each["st_info"]["bind"] == "STB_GLOBAL")
            }
            starts = sorted(names)
            for start, end in zip(starts, [*starts[1:], len(code)], strict=False):
                own = {n - start: refers[n] for n in range(start, end) if n in refers}
                yield CompiledFunction(names[start], index, start, code[start:end], own)

    def linked(self, main: CompiledFunction) -> list[CompiledFunction]:
        """A program and its subprograms, depth first, which is how libbpf lays them out."""
        order: dict[CompiledFunction, None] = {}
        pending = [main]
        while pending:
            if (function := pending.pop()) not in order:
                order[function] = None
                pending += reversed(list(self._callees(function)))
        return list(order)

    def _callees(self, function: CompiledFunction) -> Iterator[CompiledFunction]:
        for offset, each in enumerate(function.code):
            symbol = function.symbols.get(offset)
            if each.code == bpf.JMP | bpf.CALL and each.src == _PSEUDO_CALL:
                place = function.section, function.start + offset + each.imm + 1
                if symbol:
                    place = symbol["st_shndx"], symbol["st_value"] // 8 + each.imm + 1
            elif symbol:  # It may take the address of a callback.
                place = symbol["st_shndx"], (symbol["st_value"] + each.imm) // 8
            else:
                continue
            if place in self._at:
                yield self._at[place]

    def lines(self) -> dict[int, list[tuple[int, SourceLine]]]:
        """BTF's source lines, each with its first instruction, by the index of their ELF section."""
        btf, ext = (self._elf.get_section_by_name(name) for name in (".BTF", ".BTF.ext"))
        if not (btf and ext):
            return {}
        strings, data = btf.data(), ext.data()
        base = sum(struct.unpack_from("<4xI8xI", strings))

        @cache
        def string(offset: int) -> str:
            return str(strings[base + offset : strings.index(0, base + offset)], "utf-8", "replace").strip()

        header, start, size = struct.unpack_from("<4xI8xII", data)
        table = data[header + start : header + start + size]
        found, at = {}, 4
        while at < len(table):
            [stride], (name, count) = struct.unpack_from("<I", table), struct.unpack_from("<II", table, at)
            offsets = range(at + 8, at + 8 + count * stride, stride)
            found[self._elf.get_section_index(string(name))] = [
                (byte // 8, SourceLine(string(file), place >> 10, string(text)))
                for byte, file, text, place in (struct.unpack_from("<IIII", table, each) for each in offsets)
            ]
            at = offsets.stop
        return found
