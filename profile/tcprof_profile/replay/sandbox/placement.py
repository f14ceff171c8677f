"""Where a chain's code is put: as it was recorded, or at random in the way that its kernel chooses."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass

from tcprof_jit.relink.portable import Chain
from tcprof_jit.x86.routines import Routine
from tcprof_profile.replay.sandbox.harness import CODE_WINDOW, PAGE

RECORDED, RANDOM = "recorded", "random"

_KERNEL_CODE = range(0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_FF00_0000)
_MODULES = 0xC000_0000
_HEADER, _CHUNK, _PACK = 8, 64, 2 << 20


@dataclass(frozen=True)
class Placement:
    kind: str
    #: Of each routine, in the replay process.
    addresses: Sequence[int]
    #: How far below its top the stack starts. A kernel's varies with the caller.
    stack_offset: int


def _low(address: int | None) -> int | None:
    # A range tests a subclass of int by walking through all of its members.
    return address & 0xFFFFFFFF if address is not None and int(address) in _KERNEL_CODE else None


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _overlap(addresses: Sequence[int], sizes: Sequence[int]) -> bool:
    spans = sorted(zip(addresses, sizes, strict=True))
    return any(start + size > after for (start, size), (after, _) in itertools.pairwise(spans))


def _thunk_addresses(thunks: Sequence[Routine]) -> list[int]:
    """Place the thunks. They are kernel code, and stay where they are unless one would cover another."""
    addresses, free = {}, _KERNEL_CODE.start & 0xFFFFFFFF
    for thunk in sorted(thunks, key=lambda thunk: _low(thunk.address) or 0):
        addresses[thunk.index] = max(_low(thunk.address) or 0, free)
        free = addresses[thunk.index] + thunk.size
    return [addresses[thunk.index] for thunk in thunks]


def _split(chain: Chain) -> tuple[list[Routine], list[int]]:
    """Give a chain's functions, which come first among its routines, and the addresses of its thunks."""
    thunks = [routine for routine in chain.routines if routine.program is None]
    return [routine for routine in chain.routines if routine.program is not None], _thunk_addresses(thunks)


def _placement(kind: str, addresses: Sequence[int], rng: random.Random) -> Placement:
    return Placement(kind, [CODE_WINDOW + address for address in addresses], rng.randrange(0, PAGE, 16))


def recorded(chain: Chain, rng: random.Random) -> Placement | None:
    """Place a chain where its kernel had it. Give None if the kernel did not say where that was."""
    functions, thunks = _split(chain)
    addresses = [address for function in functions if (address := _low(function.address))] + thunks
    sizes = [routine.size for routine in chain.routines]
    if len(addresses) < len(sizes) or _overlap(addresses, sizes):
        return None
    return _placement(RECORDED, addresses, rng)


def shuffled(chain: Chain, rng: random.Random) -> Placement:
    """Draw one of the placements that the chain's kernel could have chosen."""
    sizes = [routine.size for routine in chain.routines]
    functions, thunks = _split(chain)
    spans = sorted(
        (function.address, function.address + function.size) for function in functions if function.address
    )
    packed = any(end // PAGE == start // PAGE for (_, end), (start, _) in itertools.pairwise(spans))
    alignment = 4 if spans and all(start % 4 == 0 for start, _ in spans) else 1
    order = sorted(functions, key=lambda function: function.address or 0)
    while True:
        free = _MODULES + rng.randrange(0, 16 * _PACK, _CHUNK if packed else PAGE)
        starts = {}
        for function in order:
            offset, taken = _allocate(sizes[function.index], packed, rng.random())
            starts[function.index] = free + _HEADER + offset // alignment * alignment
            free += taken
        addresses = [starts[function.index] for function in functions] + thunks
        if not _overlap(addresses, sizes):
            return _placement(RANDOM, addresses, rng)


def _allocate(size: int, packed: bool, draw: float) -> tuple[int, int]:
    """Give an image's offset after its header, and the space that it takes.

    As bpf_jit_binary_pack_alloc() does, in chunks of a shared page; or as bpf_jit_binary_alloc()
    does, in pages of its own with a guard page after them.
    """
    unit, slack, guard = (_CHUNK, 16, 0) if packed else (PAGE, 128, PAGE)
    taken = _round_up(size + _HEADER + slack, unit)
    return int(draw * min(taken - size - _HEADER, unit - _HEADER)), taken + guard
