"""Find the module that has an alias, or that holds a function or a type. The index is kept in the cache."""

import array
import fnmatch
import hashlib
import struct
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from tcprof_core import files, progress
from tcprof_core.errors import BadInput
from tcprof_kernels.fetch import modules
from tcprof_kernels.fetch.image import KernelImage
from tcprof_kernels.machine import Machine

#: By kind of BTF type: the 32-bit words that follow its header, and the words of each of its members.
_EXTRA_WORDS = {1: 1, 3: 3, 14: 1, 17: 1}
_MEMBER_WORDS = {4: 3, 5: 3, 6: 2, 13: 2, 15: 3, 19: 3}
#: A struct, union, enum, typedef, function, variable and 64-bit enum. A forward declaration is not one.
_DEFINING_KINDS = {4, 5, 6, 8, 12, 14, 19}


class IndexedModule(msgspec.Struct):
    #: The names that its BTF defines, each between two spaces.
    names: bytes
    #: Patterns, such as "rtnl_link_veth".
    aliases: list[str] = []
    dependencies: list[str] = []


class ModuleIndex(msgspec.Struct):
    vmlinux: IndexedModule
    modules: dict[str, IndexedModule]


def providing(machine: Machine, image: KernelImage, request: str) -> list[str]:
    """List the modules that `modprobe request` would load. One that is built in counts too."""
    name, paths = request.replace("-", "_"), modules.paths(image)
    if name in paths or name in modules.built_in(image):
        return [name]
    index = _index(machine, image, paths).modules if paths else {}
    return [
        module
        for module, indexed in index.items()
        if any(fnmatch.fnmatchcase(name, alias) for alias in indexed.aliases)
    ]


def holding(machine: Machine, image: KernelImage, names: Collection[str]) -> list[str]:
    """Choose modules that define those of these BTF names that the kernel's own image does not."""
    if not names or not (paths := modules.paths(image)):
        return []
    index = _index(machine, image, paths)
    holders = [
        [module for module, indexed in index.modules.items() if word in indexed.names]
        for word in (f" {name} ".encode() for name in sorted(names))
        if word not in index.vmlinux.names
    ]
    chosen: list[str] = []
    # A type is in every module that uses it. Its home is the one that the others depend on.
    for candidates in sorted(filter(None, holders), key=len):
        if not set(candidates) & set(chosen):
            needs = [index.modules[module].dependencies for module in candidates]
            ranks = [
                (-sum(name in other for other in needs), len(own))
                for name, own in zip(candidates, needs, strict=True)
            ]
            chosen.append(candidates[ranks.index(min(ranks))])
    return chosen


def _index(machine: Machine, image: KernelImage, paths: Mapping[str, Path]) -> ModuleIndex:
    """Read the index, or make it. That needs the image's own BTF, which only a running kernel shows."""
    stamps = [(name, path.stat().st_mtime_ns) for name, path in sorted(paths.items())]
    cached = files.cache_dir("modules") / hashlib.sha256(f"{image.sha256} {stamps}".encode()).hexdigest()
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(cached.read_bytes(), type=ModuleIndex)
    with progress.task(f"indexing the modules of Linux {image.release}", len(paths)) as advance:
        base = machine.run(["cat", "/sys/kernel/btf/vmlinux"], timeout=60).stdout
        index, base_strings = ModuleIndex(IndexedModule(_names(base, b"")), {}), _strings(base)
        for name, path in sorted(paths.items()):
            module = modules.read(path)
            # From Linux 6.11, a module built outside the tree carries the base that its BTF refers to.
            strings = _strings(module.section(".BTF.base")) or base_strings
            index.modules[name] = IndexedModule(
                _names(module.section(".BTF") if strings else b"", strings),
                [alias.replace("-", "_") for alias in module.info("alias")],
                module.dependencies,
            )
            advance(1)
    # A full disk must not cost the result.
    with suppress(BadInput):
        files.write_atomic(cached, msgspec.msgpack.encode(index), overwrite=True)
    return index


def _strings(btf: bytes) -> bytes:
    if not btf:
        return b""
    start, offset, size = struct.unpack_from("<4xI8xII", btf)
    return btf[start + offset : start + offset + size]


def _names(btf: bytes, base_strings: bytes) -> bytes:
    """Join the names that BTF defines. A module's offsets of strings go on from the end of its base's."""
    own, split = _strings(btf), len(base_strings)
    names = set()
    for offset in _name_offsets(btf) if btf else ():
        strings, start = (base_strings, offset) if offset < split else (own, offset - split)
        names.add(strings[start : strings.find(b"\0", start)])
    return b" %s " % b" ".join(sorted(names))


def _name_offsets(btf: bytes) -> Iterator[int]:
    """Skim the types, as Documentation/bpf/btf.rst lays them out. A kernel has a million with its modules."""
    start, offset, size = struct.unpack_from("<4xIII", btf)
    words, at = array.array("I", btf[start + offset : start + offset + size]), 0
    while at + 1 < len(words):
        kind, members = words[at + 1] >> 24 & 0x7F, words[at + 1] & 0xFFFFFF
        if kind in _DEFINING_KINDS:
            yield words[at]
        at += 3 + _EXTRA_WORDS.get(kind, 0) + members * _MEMBER_WORDS.get(kind, 0)
