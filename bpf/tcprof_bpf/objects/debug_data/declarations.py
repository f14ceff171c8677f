"""What a trace keeps of a workload's objects, so that it can be read and judged without them."""

import re
from collections.abc import Sequence

from tcprof_bpf.bytecode import btf
from tcprof_bpf.bytecode.btf import Btf, BtfKind
from tcprof_bpf.bytecode.elf import Elf
from tcprof_bpf.objects.debug_data import layouts, origins
from tcprof_bpf.objects.preparing import maps
from tcprof_bpf.workload import Workload
from tcprof_core.documents.object_facts import Layout, MapLayout, ObjectFacts
from tcprof_core.documents.recording import SourceFrame

_LPM_TRIE = 11


def facts(workload: Workload) -> ObjectFacts:
    """Describe the maps, the kfuncs and the source lines of a workload's objects."""
    described = ObjectFacts()
    for member in workload.objects:
        elf = Elf(member.prepared)
        types = btf.of_object(elf)
        shared_names = {own: name for name, own in member.own_names.items()}
        for symbol, definition in maps.read(elf, types, notes=[]).items():
            described.maps.setdefault(shared_names.get(symbol.name, symbol.name), _map(types, definition))
        kfuncs = types.find(BtfKind.DATASEC, ".ksyms")
        for declared in (types[symbol.type] for symbol in (kfuncs.members if kfuncs else ())):
            if declared.kind == BtfKind.FUNC:
                returned = types.resolve(types[declared.type].type).kind
                if returned == BtfKind.VOID:
                    described.void_kfuncs.append(declared.name)
                elif returned == BtfKind.PTR:
                    described.pointer_kfuncs.append(declared.name)
        if source := origins.of_object(member):
            described.lines += source.code_lines
    return described


def _map(types: Btf, definition: maps.Definition) -> MapLayout:
    def layout(part: str) -> Layout:
        if typed := definition.typed.get(part):
            return layouts.of_btf(types, types.resolve(typed.type).type)
        return Layout("bytes", definition[f"{part}_size"])

    inner = _map(types, definition.inner) if definition.inner else None
    return MapLayout(layout("key"), layout("value"), definition["type"] == _LPM_TRIE, inner)


def event_layout(workload: Workload, program: str, frames: Sequence[SourceFrame], size: int) -> Layout | None:
    """Find the type of an event that the call at `frames` wrote.

    It is that of the struct of this size that the call's line names. Where the call goes on beyond its line,
    it is that of the function's only struct of this size.
    """
    source = origins.of_object(next(member for member in workload.objects if program in member.sites))
    for frame in frames if source else ():
        assert source
        text = source.text(frame)
        fitting = [(name, held) for name, held in source.structs_in(frame.function) if held.size == size]
        named = {held for name, held in fitting if name in re.findall(r"\w+", text)}
        if candidates := named if named or text.endswith(";") else {held for _, held in fitting}:
            return candidates.pop() if len(candidates) == 1 else None
    return None
