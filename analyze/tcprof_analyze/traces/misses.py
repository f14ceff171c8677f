"""Why a lookup missed: the map is wholly empty, or it holds the key in another byte order."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from tcprof_analyze.traces import decoding
from tcprof_analyze.traces.calls import MadeCall
from tcprof_core.documents.object_facts import MapLayout, NearMiss
from tcprof_core.documents.trace import Trace
from tcprof_core.saved import Hex

#: Each combination of a key's members is tried, so only this many of them are.
_MOST_MEMBERS = 10
_WORDS = (16, 32, 64)
#: A trie's key starts with the length of its prefix.
_LENGTH = 4


def in_empty_maps(trace: Trace, made: Iterable[MadeCall]) -> Iterator[str]:
    """Note each map in which a lookup missed, and which held nothing even after the last packet."""
    for name, layout in {one.map: one.layout for one in made if one.call.missed}.items():
        if name in trace.map_digests and trace.map_digests[name].entries == 0:
            option = f"--map {name}[KEY]=FILE" if layout and layout.inner else f"--map {name}=FILE"
            yield (
                f"A lookup missed in {name}, which is empty, so the packet may take a path that production "
                f"never does. {option} fills it, and --calls shows the key."
            )


def in_other_order(
    name: str, layout: MapLayout, keys: Iterable[bytes], held: Iterable[bytes]
) -> Iterator[NearMiss]:
    """For each key that missed, find the fewest members to turn round so that it hits one of those `held`."""
    hits = _by_prefix(held) if layout.by_prefix else set(held).__contains__
    for key in keys:
        near = (miss for miss in _reorderings(name, layout, key) if hits(miss.swapped))
        # A key that the map was given, and that missed all the same, was deleted or evicted.
        yield from itertools.islice(near, 0 if hits(key) else 1)


def _reorderings(name: str, layout: MapLayout, key: bytes) -> Iterator[NearMiss]:
    spans = {
        field.name: slice(field.bit_offset // 8, (field.bit_offset + field.bits) // 8)
        for field in decoding.fields(layout.key, key)
        if field.bits in _WORDS and not field.bit_offset % 8 and field.layout.kind != "text"
        if field.bit_offset or not layout.by_prefix
    }
    members = [member for member, span in spans.items() if key[span] != key[span][::-1]][:_MOST_MEMBERS]
    for count in range(1, len(members) + 1):
        for chosen in itertools.combinations(members, count):
            swapped = bytearray(key)
            for member in chosen:
                swapped[spans[member]] = key[spans[member]][::-1]
            yield NearMiss(name, Hex(key), Hex(swapped), tuple(filter(None, chosen)))


def _by_prefix(held: Iterable[bytes]) -> Callable[[bytes], bool]:
    """Make the test of whether a trie of these keys holds a prefix of a key."""

    def length(key: bytes) -> int:
        return min(int.from_bytes(key[:_LENGTH], "little"), 8 * (len(key) - _LENGTH))

    def prefix(key: bytes, bits: int) -> tuple[int, int]:
        return bits, int.from_bytes(key[_LENGTH:], "big") >> 8 * (len(key) - _LENGTH) - bits

    prefixes = {prefix(key, length(key)) for key in held}
    return lambda key: any(prefix(key, bits) in prefixes for bits in range(length(key) + 1))
