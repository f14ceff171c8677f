"""The functions and types that an object takes from the kernel, by their names in the kernel's BTF."""

import re
from collections.abc import Iterable

from tcprof_bpf.bytecode import btf_ext
from tcprof_bpf.bytecode.btf import Btf, BtfKind
from tcprof_bpf.bytecode.elf import Elf

#: The sections that name a kernel function, and those that name a tracepoint, which has a typedef.
_FUNCTION = re.compile(r"(?:kprobe|kretprobe|fentry|fexit|fmod_ret)(?:\.s)?/(?:\w+:)?(\w+).*")
_TRACEPOINT = re.compile(r"(?:tp|tracepoint|raw_tp|raw_tracepoint|tp_btf)(?:\.w)?/(?:\w+/)?(\w+)")


def needed(elf: Elf, btf: Btf, sections: Iterable[str]) -> frozenset[str]:
    """Name the object's kfuncs and kernel variables, the types that it relocates, and its sections' hooks."""
    externs = [data for data in btf.of_kind(BtfKind.DATASEC) if data.name == ".ksyms"]
    names = {btf[member.type].name for data in externs for member in data.members}
    names |= {btf[type_id].name for type_id in btf_ext.relocated_types(elf)}
    # libbpf ignores a suffix that starts with three underscores, as in task_struct___old.
    names = {re.sub(r"(?<=[^_])___[^_].*", "", name) for name in names}
    for section in sections:
        if function := _FUNCTION.fullmatch(section):
            names.add(function[1])
        elif tracepoint := _TRACEPOINT.fullmatch(section):
            names.add(f"btf_trace_{tracepoint[1]}")
    return frozenset(names - {""})
