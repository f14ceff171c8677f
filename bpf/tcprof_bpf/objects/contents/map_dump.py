"""`--map NAME=FILE`: a map's entries, from what `bpftool map dump` prints or from a compact file."""

import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from tcprof_bpf import entries as packing
from tcprof_bpf.bytecode.btf import Btf
from tcprof_bpf.entries import Entries
from tcprof_bpf.objects.contents import dump_text, values
from tcprof_bpf.objects.contents.dump_text import HOW_TO_DUMP
from tcprof_bpf.objects.preparing.declared import DeclaredMap
from tcprof_core import compression, files, pipes
from tcprof_core.errors import BadInput, CannotMeasure

SIZE_LIMIT = 64 << 30

ARRAYS = ("array", "percpu_array")
PER_CPU = ("percpu_array", "percpu_hash", "lru_percpu_hash")
OF_MAPS = ("array_of_maps", "hash_of_maps")
#: The types whose entries are plain data. Those of the others stand for things in the dumped kernel.
FILLABLE = ("array", "hash", "rhash", "lru_hash", "lpm_trie", *PER_CPU, "devmap", "devmap_hash", "cpumap")
#: What bpftool says of an empty slot, and of an entry that was deleted during the dump.
_NO_ENTRY = "No such file or directory"
_SAME_BUILD = "Check that the dump is of this map, from this build of the object."


def read(path: Path, name: str, declared: DeclaredMap, btf: Btf) -> Entries:
    """Read a dump's keys and values. A per-CPU map's value is those of its CPUs, end to end."""
    if declared.type not in FILLABLE:
        remedies = dict.fromkeys(OF_MAPS, f"Fill each of its inner maps with --map '{name}[KEY]=FILE'.")
        remedies["prog_array"] = "Use --slot MAP:INDEX=PROGRAM."
        raise BadInput(
            f"{name} is a {declared.type}, which a dump cannot fill",
            remedies.get(declared.type, f"--map fills these: {', '.join(FILLABLE)}."),
        )
    try:
        entries = _read_file(path, name, declared, btf)
        if len(entries) > declared.max_entries:
            # A dump of a map that changes meanwhile may list a key twice.
            entries = Entries.of(dict(entries).items())
    except MemoryError:
        raise CannotMeasure(
            f"this machine ran out of memory while it read {path}", "Free some memory, or use fewer entries."
        ) from None
    needed = len(entries)
    if declared.type in (*ARRAYS, "devmap", "cpumap"):
        needed = max((int.from_bytes(key, "little") + 1 for key, _ in entries), default=0)
    if needed > declared.max_entries:
        raise BadInput(
            f"{path} needs room for {needed} entries, and {name} has {declared.max_entries}",
            f"Add --max-entries {name}={needed}.",
        )
    return entries


def _read_file(path: Path, name: str, declared: DeclaredMap, btf: Btf) -> Entries:
    # Each build of a comparison reads the dump, so a pipe is kept.
    readable = files.on_disk(path, limit=SIZE_LIMIT)
    with files.reading(path), readable.open("rb") as stored, compression.unpacked(stored, path) as content:
        start, stream = pipes.peek(content, len(packing.MAGIC))
        if start == packing.MAGIC:
            return _from_compact(stream, path, name, declared)
        text = io.TextIOWrapper(stream, json.detect_encoding(start), errors="replace")
        return Entries.of(_encoded(dump_text.elements(text, path), path, name, declared, btf))


def _from_compact(stream: IO[bytes], path: Path, name: str, declared: DeclaredMap) -> Entries:
    entries, value_size, copies = packing.read_compact(stream, path)
    if (entries.key_size, value_size) != (declared.key_size, declared.value_size):
        raise BadInput(
            f"{path} has keys of {entries.key_size} bytes and values of {value_size}, "
            f"and {name} has {declared.key_size} and {declared.value_size}",
            _SAME_BUILD,
        )
    if copies > 1 and declared.type not in PER_CPU:
        raise BadInput(f"{path} has a value for each CPU, and {name} is a {declared.type}", _SAME_BUILD)
    return entries


def _encoded(
    elements: Iterable[Any], path: Path, name: str, declared: DeclaredMap, btf: Btf
) -> Iterator[tuple[bytes, bytes]]:
    for number, element in enumerate(_unwrapped(elements, path), 1):
        if isinstance(element, tuple):
            key, value = element
            if len(key) == declared.key_size and len(value) == declared.value_size:
                yield element
                continue
        try:
            entry = _entry(element, name, declared, btf)
        except BadInput as error:
            raise BadInput(f"{path}, entry {number}: {error.message}", error.remedy) from error
        if entry:
            yield entry


def _unwrapped(elements: Iterable[Any], path: Path) -> Iterator[Any]:
    """Pass on the elements. `map dump name NAME` wraps those of each map, if several have that name."""
    ids = []
    for element in elements:
        if isinstance(element, dict) and "error" in element:
            raise BadInput(f"{path} holds an error of bpftool's: {element['error']}", HOW_TO_DUMP)
        if isinstance(element, dict) and "elements" in element:
            ids.append(str(element.get("id")))
            inner = element["elements"] if len(ids) == 1 else []
            yield from inner if isinstance(inner, list) else [inner]
        else:
            yield element
    if len(ids) > 1:
        raise BadInput(f"{path} holds {len(ids)} maps, with the ids {', '.join(ids)}", HOW_TO_DUMP)


def _entry(element: Any, name: str, declared: DeclaredMap, btf: Btf) -> tuple[bytes, bytes] | None:
    """Encode one entry of a dump, or return None if bpftool found no value for its key.

    With -j its "key" and "value" are bytes, and without it they follow BTF.
    """
    if isinstance(element, tuple):
        element = dict(zip(("key", "value"), element, strict=True))
    if isinstance(element, dict) and "key" not in element:
        element = element.get("formatted")
    if not (isinstance(element, dict) and "key" in element and ("value" in element or "values" in element)):
        raise BadInput('it does not have a "key" and a "value"', HOW_TO_DUMP)
    if element.get("value") == {"error": _NO_ENTRY}:
        return None
    per_cpu = element.get("values", [element])
    if "values" in element and declared.type not in PER_CPU:
        raise BadInput(
            f"it has a value for each CPU, and {name} is a {declared.type}", "Check the map's name."
        )
    if not (
        isinstance(per_cpu, list) and per_cpu and all(isinstance(x, dict) and "value" in x for x in per_cpu)
    ):
        raise BadInput('its "values" are not a list with a "value" for each CPU', HOW_TO_DUMP)

    def encode(part: str, value: Any, type_id: int, size: int) -> bytes:
        data = value if isinstance(value, bytes) else values.raw_bytes(value)
        if data is None:
            if not type_id:
                raise BadInput(
                    f"its {part} is not bytes, and the object has no BTF for {name}'s", HOW_TO_DUMP
                )
            place, typed = values.VariablePart(btf, type_id, part), bytearray(size)
            place.write(typed, value)
            return bytes(typed)
        if len(data) != size:
            raise BadInput(
                f"its {part} has {len(data)} bytes, and a {part} of {name} has {size}", _SAME_BUILD
            )
        return data

    key = encode("key", element["key"], declared.key_type, declared.key_size)
    return key, b"".join(
        encode("value", x["value"], declared.value_type, declared.value_size) for x in per_cpu
    )
