"""Candidates for what a recording leaves out: which map is which, and what its context holds."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from tcprof_jit.relink.portable import Chain
from tcprof_jit.x86.trace import MemoryAccess, Trace
from tcprof_profile.replay.sandbox import memory

#: Offsets that no configuration moves: the start of an `xdp_buff`, and the control block of an `sk_buff`.
_XDP_DATA, _XDP_END, _XDP_META = 0, 8, 16
_SKB_META, _SKB_END = 0x48, 0x50
_ETHERTYPE = slice(12, 14)


def array_choices(chain: Chain) -> Iterator[dict[str, int]]:
    """Yield each way to match the prog arrays' names with addresses that all their callers hold."""
    if chain.offsets is None:
        yield {}
        return
    candidates: dict[str, frozenset[int]] = {}
    for call, link in enumerate(chain.links):
        held = chain.maps[chain.caller(call).program or ""]
        candidates[link.map] = candidates.get(link.map, held) & held
    for addresses in itertools.product(*map(sorted, candidates.values())):
        if len(set(addresses)) == len(addresses):
            yield dict(zip(candidates, addresses, strict=True))


def fields_read(steps: Trace) -> set[MemoryAccess]:
    """Find the fields of the context that the programs read, and did not write first."""
    read, written = set(), set()
    for step in steps:
        if step.load and memory.CONTEXT.covers(step.load) and step.load not in written:
            read.add(step.load)
        written.add(step.store)
    return read


def offset(field: MemoryAccess) -> int:
    return field.address - memory.CONTEXT.address


def pointers(chain: Chain, fields: Iterable[MemoryAccess]) -> dict[MemoryAccess, int]:
    """Pick the fields that point into the packet, and give their values."""
    packet = memory.packet_area(chain)
    wide = {offset(field): field for field in fields if field.size == 8}
    values = {
        _XDP_DATA: packet.address,
        _XDP_END: packet.end,
        _SKB_META: packet.address,
        _SKB_END: packet.end,
    }
    # An sk_buff has its device there.
    if _XDP_DATA in wide:
        values[_XDP_META] = packet.address
    # `data` moves from build to build. It is the one pointer after the control block that programs read.
    values |= {at: packet.address for at in wide if at > _SKB_END}
    return {field: values[at] for at, field in wide.items() if at in values}


def alternatives(
    chain: Chain, known: Mapping[MemoryAccess, int], fields: Iterable[MemoryAccess]
) -> Iterator[dict[MemoryAccess, int]]:
    """Yield `known` with one more field that is not zero in a test run: the protocol, or the length."""
    values = {2: int.from_bytes(chain.packet[_ETHERTYPE], "little"), 4: len(chain.packet)}
    for field in sorted(fields):
        if field.size in values and all(other.size != field.size for other in known):
            yield {**known, field: values[field.size]}
