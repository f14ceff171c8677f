"""Prog arrays that programs of several types call through. The kernel lets each serve only one type."""

from collections.abc import Mapping, Sequence

from tcprof_bpf.bytecode.code import DeclaredFunction
from tcprof_bpf.bytecode.elf import GLOBAL, OBJECT, Elf, ElfSymbol
from tcprof_bpf.objects.preparing import maps
from tcprof_core.documents.recording import Slot


def split(
    elf: Elf,
    definitions: dict[ElfSymbol, maps.Definition],
    programs: list[DeclaredFunction],
    types: Mapping[str, str],
    filled: Sequence[Slot],
    notes: list[str],
) -> None:
    """Give each further type an empty copy of its array, as a loader must. `types` is by program.

    An array stays with the type of its slots, or else of its first caller. A subprogram serves all its
    callers, so its references stay too.
    """
    for array in [
        symbol for symbol, definition in definitions.items() if definition["type"] == maps.PROG_ARRAY
    ]:
        callers = [caller for caller in programs if array in caller.refers_to.values()]
        held = [slot.program for slot in filled if slot.map == array.name and slot.program in types]
        kinds = dict.fromkeys(types[name] for name in (*held[:1], *(caller.name for caller in callers)))
        for kind in list(kinds)[1:]:
            copy = _copy(elf, definitions, array, f"{array.name}_{kind}")
            for program in callers:
                if types[program.name] == kind:
                    _redirect(program, array, copy)
            notes.append(
                f"Programs of several types call through {array.name}, which the kernel does not allow. "
                f"Those of type {kind} get an array of their own, {copy.name}."
            )


def _copy(elf: Elf, definitions: dict[ElfSymbol, maps.Definition], array: ElfSymbol, name: str) -> ElfSymbol:
    while any(symbol.name == name for symbol in elf.symbols):
        name += "_"
    section = elf.ensure(maps.SECTION)
    section.data += bytes(-len(section.data) % 8)
    copy = ElfSymbol(name, OBJECT, GLOBAL, section, len(section.data), array.size)
    section.data += bytes(array.size)
    elf.symbols.append(copy)
    definitions[copy] = maps.Definition(dict(definitions[array].numbers))
    return copy


def _redirect(program: DeclaredFunction, old: ElfSymbol, new: ElfSymbol) -> None:
    symbol = program.symbol
    for relocation in symbol.section.relocations if symbol.section else ():
        if relocation.symbol is old and symbol.value <= relocation.offset < symbol.value + symbol.size:
            relocation.symbol = new
    program.refers_to = {at: new if target is old else target for at, target in program.refers_to.items()}
