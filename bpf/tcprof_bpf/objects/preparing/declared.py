"""What a user's object declares, and a private copy of it that libbpf opens."""

import io
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tcprof_bpf.bytecode import btf, code, identity, kernel_names
from tcprof_bpf.bytecode.elf import Elf, ElfSymbol
from tcprof_bpf.objects.preparing import externs, libbpf, maps, program_types, sections, slots, split_arrays
from tcprof_bpf.runner.replies import DeclaredMapReply, DeclaredProgramReply, of_kind
from tcprof_bpf.workload import MapShape, Object
from tcprof_core import files
from tcprof_core.documents.recording import Slot
from tcprof_core.errors import BadInput

SIZE_LIMIT = 256 * files.MIB

_COMPILE = "Compile one with: clang -O2 -g -target bpf -c prog.bpf.c -o prog.o"
_AGAIN = "Copy or compile it again."
#: Files that users mistake for an object, by their first bytes.
_NOT_ELF = {
    b"BC\xc0\xde": ("LLVM bitcode", "Leave out -emit-llvm, or finish with: llc -march=bpf -filetype=obj"),
    b"\x1f\x8b": ("compressed with gzip", "Unpack it first."),
    b"!<arch>": ("an archive", "Take the object out of it with: ar x"),
    b"version https://git-lfs": ("a Git LFS pointer", "Get the file with: git lfs pull"),
}

#: BPF_F_INNER_MAP
_ANY_SIZE = 1 << 12


class DeclaredMap(MapShape, frozen=True):
    #: The ids of the key's and the value's types in the prepared copy's BTF, or 0.
    key_type: int = 0
    value_type: int = 0
    #: In a map of maps, the template of its inner maps.
    inner: "DeclaredMap | None" = None

    @property
    def shape(self) -> MapShape:
        return MapShape(self.type, self.key_size, self.value_size, self.max_entries, self.flags)


@dataclass(frozen=True, kw_only=True)
class Declared(Object):
    """An object under its own names, with what is needed to apply the user's options to it."""

    maps: Mapping[str, DeclaredMap]
    #: The type of each program, by name.
    programs: dict[str, str]
    slots: tuple[Slot, ...]
    #: The digest of the object's code as it was given.
    bytecode_sha256: str
    #: The section that the given object has each program in.
    sections: dict[str, str]
    #: The XDP programs that do not take a frame in fragments.
    one_buffer: frozenset[str]
    #: The section that the prepared copy has each program in.
    prepared_sections: dict[str, str]
    #: What the preparation guessed or left out.
    notes: tuple[str, ...]


def read(path: Path, types: Sequence[str] = (), sizes: Mapping[str, int] | None = None) -> Declared:
    """Read an object without loading it. `types` are the words of `--type`, and `sizes` are of maps."""
    if path.is_dir():
        raise BadInput(f"{path} is not a regular file", "Name a BPF object.")
    data = files.read_bytes(path, limit=SIZE_LIMIT)
    _check_header(data, path)
    try:
        return _prepare(data, path, types, sizes or {})
    except (ValueError, LookupError, struct.error) as error:
        raise BadInput(f"{path} is cut off or corrupt: {error}", _AGAIN) from error


def _check_header(data: bytes, path: Path) -> None:
    from elftools.elf.elffile import ELFFile

    for start, (what, remedy) in _NOT_ELF.items():
        if data.startswith(start):
            raise BadInput(f"{path} is not a BPF object: it is {what}", remedy)
    if not data.startswith(b"\x7fELF"):
        raise BadInput(f"{path} is not a BPF object: it is not an ELF file", _COMPILE)
    try:
        elf = ELFFile(io.BytesIO(data))
    except Exception as error:  # pyelftools lets many kinds through on a damaged file.
        raise BadInput(f"{path} is cut off or corrupt: {error}", _AGAIN) from error
    # Before LLVM 3.9, BPF had no machine number.
    if elf["e_machine"] not in ("EM_BPF", "EM_NONE") or elf.elfclass != 64:
        raise BadInput(
            f"{path} is not a BPF object: it is ELF for {elf.get_machine_arch()}",
            "Compile it with -target bpf."
            if elf["e_type"] == "ET_REL"
            else "If it is a loader, name the BPF object that its build makes.",
        )
    if not elf.little_endian:
        raise BadInput(
            f"{path} is big-endian BPF, which x86-64 cannot load", "Compile it with -target bpfel."
        )


def _prepare(original: bytes, path: Path, words: Sequence[str], sizes: Mapping[str, int]) -> Declared:
    elf = Elf(original)
    if elf.section(maps.SECTION) and not elf.section(".BTF"):
        raise BadInput(
            f"{path} has no BTF, which its maps need", "Compile it with -g, and strip only with -g."
        )
    digest = identity.digest(elf)
    notes: list[str] = []
    types = btf.of_object(elf)
    externs.cut_undefined(elf, types, notes)
    definitions = maps.read(elf, types, notes)
    for symbol, definition in definitions.items():
        if symbol.name in sizes:
            definition.numbers["max_entries"], definition.original = sizes[symbol.name], None
        inner_sizes = [size for name, size in sizes.items() if name.startswith(f"{symbol.name}[")]
        if inner_sizes and definition.inner and definition.inner["type"] in maps.ARRAYS:
            if len(set(inner_sizes)) > 1 and not definition.inner["map_flags"] & _ANY_SIZE:
                raise BadInput(
                    f"the inner arrays of {symbol.name} are given different sizes",
                    "Give them one size. The kernel takes others only if they have BPF_F_INNER_MAP.",
                )
            # The verifier builds the size of the template into each lookup in an inner array.
            definition.inner.numbers["max_entries"], definition.inner.original = max(inner_sizes), None
    programs = code.programs(elf, notes)
    if not programs:
        raise BadInput(f"{path} holds no program to load", 'Give each program a section, as in SEC("xdp").')
    filled = slots.find(types, definitions, programs, notes)
    reach = {program.name: program.with_callees() for program in programs}
    uses, arrays = _uses(reach, definitions), _prog_arrays(definitions)
    keys = [(slot.map, slot.index) for slot in filled]
    keys += [(array, key) for p in reach for array in uses[p] & arrays for f in reach[p] for key in f.keys]
    maps.give_sizes(definitions, dict(sorted(keys)), notes)
    ties = {name: (uses[name] & arrays) | {s.map for s in filled if s.program == name} for name in reach}
    names = program_types.choose(path, types, programs, ties, words, notes)
    kinds = libbpf.section_types(names.values())
    type_of = {program.name: kinds[names[program.section]] for program in programs}
    split_arrays.split(elf, definitions, programs, type_of, filled, notes)
    uses, arrays = _uses(reach, definitions), _prog_arrays(definitions)
    maps.write(elf, types, definitions)
    sections.rename(elf, types, names)
    prepared = _encode(elf, types)

    replies = libbpf.inspect(prepared, path)
    defined = {symbol.name for symbol in definitions}
    shapes = {
        reply.name: DeclaredMap(*msgspec.structs.astuple(reply)[1:])
        for reply in of_kind(replies, DeclaredMapReply)
    }
    declared_maps = {
        name: msgspec.structs.replace(shape, inner=shapes.get(f"{name}.inner"))
        for name, shape in shapes.items()
        if name in defined
    }
    typed = {reply.name: reply.type for reply in of_kind(replies, DeclaredProgramReply)}
    return Declared(
        path=path,
        original=original,
        programs={name: typed[name] for name in reach},
        slots=filled,
        bytecode_sha256=digest,
        prepared=prepared,
        maps=declared_maps,
        sites={name: sum(len(function.sites) for function in functions) for name, functions in reach.items()},
        uses=uses,
        use_kernel={
            name: sorted({number for function in functions for number in function.helpers})
            for name, functions in reach.items()
            if any(function.uses_kernel(arrays) for function in functions)
        },
        kernel_names=kernel_names.needed(elf, types, names.values()),
        sections={program.name: program.section for program in programs},
        one_buffer=frozenset(
            program.name
            for program in programs
            if type_of[program.name] == "xdp" and not names[program.section].startswith("xdp.frags")
        ),
        prepared_sections={program.name: names[program.section] for program in programs},
        notes=tuple(notes),
    )


def _uses(
    reach: Mapping[str, Sequence[code.DeclaredFunction]], definitions: Mapping[ElfSymbol, maps.Definition]
) -> dict[str, frozenset[str]]:
    return {
        name: frozenset(
            s.name for function in functions for s in function.refers_to.values() if s in definitions
        )
        for name, functions in reach.items()
    }


def _prog_arrays(definitions: Mapping[ElfSymbol, maps.Definition]) -> set[str]:
    return {
        symbol.name for symbol, definition in definitions.items() if definition["type"] == maps.PROG_ARRAY
    }


def _encode(elf: Elf, types: btf.Btf) -> bytes:
    if len(types.types) > 1:
        elf.ensure(".BTF").data = bytearray(types.encode())
    for section in elf.sections:
        if section.name in (".BTF", ".BTF.ext"):
            # Their offsets no longer hold, and libbpf does not read them.
            section.relocations = []
    return elf.encode()
