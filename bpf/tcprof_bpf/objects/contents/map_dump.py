"""`--map NAME=FILE`: a map's entries, from the JSON that `bpftool map dump` prints."""

from pathlib import Path
from typing import Any

from tcprof_bpf.bytecode.btf import Btf
from tcprof_bpf.objects.contents import values
from tcprof_bpf.objects.preparing.declared import DeclaredMap
from tcprof_core import files
from tcprof_core.errors import BadInput

SIZE_LIMIT = 256 * files.MIB

_ARRAYS = ("array", "percpu_array")
_PER_CPU = ("percpu_array", "percpu_hash", "lru_percpu_hash")
#: The types whose entries are plain data. Those of the others stand for things in the dumped kernel.
_FILLABLE = ("array", "hash", "lru_hash", "lpm_trie", *_PER_CPU, "devmap", "devmap_hash", "cpumap")
_DUMP = "Save it with: bpftool map dump -j id ID > FILE"


def read(path: Path, name: str, declared: DeclaredMap, btf: Btf) -> list[tuple[bytes, bytes]]:
    """Read a dump's keys and values. A per-CPU map's value is those of its CPUs, end to end."""
    if declared.type not in _FILLABLE:
        slots = declared.type == "prog_array"
        raise BadInput(
            f"{name} is a {declared.type}, which a dump cannot fill",
            "Use --slot MAP:INDEX=PROGRAM." if slots else f"--map fills these: {', '.join(_FILLABLE)}.",
        )
    entries = {}
    for number, element in enumerate(_elements(path), 1):
        try:
            key, value = _entry(element, name, declared, btf)
        except BadInput as error:
            raise BadInput(f"{path}, entry {number}: {error.message}", error.remedy) from error
        entries[key] = value
    needed = len(entries)
    if declared.type in _ARRAYS:
        needed = max((int.from_bytes(key, "little") + 1 for key in entries), default=0)
    if needed > declared.max_entries:
        raise BadInput(
            f"{path} needs room for {needed} entries, and {name} has {declared.max_entries}",
            f"Add --max-entries {name}={needed}.",
        )
    return list(entries.items())


def _elements(path: Path) -> list[Any]:
    text = files.read_text(path, limit=SIZE_LIMIT)
    try:
        document = values.parse_json(text)
    except ValueError as error:
        raise BadInput(f"{path} is not JSON, or is cut off: {error}", _DUMP) from error
    if isinstance(document, dict) and "error" in document:
        raise BadInput(f"{path} holds an error of bpftool's: {document['error']}", _DUMP)
    # `map lookup` prints one entry alone.
    elements = document if isinstance(document, list) else [document]
    # `map dump name NAME` wraps the entries of each map if several have that name.
    if elements and all(isinstance(wrapper, dict) and "elements" in wrapper for wrapper in elements):
        if len(elements) > 1:
            ids = ", ".join(str(wrapper.get("id")) for wrapper in elements)
            raise BadInput(f"{path} holds {len(elements)} maps, with the ids {ids}", _DUMP)
        inner = elements[0]["elements"]
        return inner if isinstance(inner, list) else [inner]
    return elements


def _entry(element: Any, name: str, declared: DeclaredMap, btf: Btf) -> tuple[bytes, bytes]:
    """Encode one entry of a dump. With -j its "key" and "value" are bytes, and without it they follow BTF."""
    if isinstance(element, dict) and "key" not in element:
        element = element.get("formatted")
    if not (isinstance(element, dict) and "key" in element and ("value" in element or "values" in element)):
        raise BadInput('it does not have a "key" and a "value"', _DUMP)
    per_cpu = element.get("values", [element])
    if "values" in element and declared.type not in _PER_CPU:
        raise BadInput(
            f"it has a value for each CPU, and {name} is a {declared.type}", "Check the map's name."
        )
    if not (
        isinstance(per_cpu, list) and per_cpu and all(isinstance(x, dict) and "value" in x for x in per_cpu)
    ):
        raise BadInput('its "values" are not a list with a "value" for each CPU', _DUMP)

    def encode(part: str, value: Any, type_id: int, size: int) -> bytes:
        data = values.raw_bytes(value)
        if data is None:
            if not type_id:
                raise BadInput(f"its {part} is not bytes, and the object has no BTF for {name}'s", _DUMP)
            place, typed = values.VariablePart(btf, type_id, part), bytearray(size)
            place.write(typed, value)
            return bytes(typed)
        if len(data) != size:
            raise BadInput(
                f"its {part} has {len(data)} bytes, and a {part} of {name} has {size}",
                "Check that the dump is of this map, from this build of the object.",
            )
        return data

    key = encode("key", element["key"], declared.key_type, declared.key_size)
    return key, b"".join(
        encode("value", x["value"], declared.value_type, declared.value_size) for x in per_cpu
    )
