"""Where a guest's addresses go in the replay process.

The kernel's image, its modules and BPF code lie in the top 2 GiB, which instructions name with 32
bits. They go to the bottom 2 GiB, which can be named so too. All else keeps its low 47 bits.
"""

from tcprof_profile.replay.sandbox.harness import CODE_WINDOW

_KERNEL, IMAGE = 0xFFFF_8000_0000_0000, 0xFFFF_FFFF_8000_0000
#: From here on are the fixmap, where devices are, and numbers such as -1 and error codes.
_DEVICES = 0xFFFF_FFFF_FF00_0000
#: Nothing of the guest goes here, and all of its code is within reach of a near jump.
DETOURS = _DEVICES - IMAGE
PRELUDE = DETOURS + (1 << 20)

#: Thunks that an edit adds.
THUNKS, THUNKS_SIZE = DETOURS + (8 << 20), 8 << 20
#: No moved address is lower.
LOWEST = 1 << 20
_REST = range(1 << 32, 0x7F00 << 32)
_HARNESS = range(CODE_WINDOW, CODE_WINDOW + (3 << 32))


def is_kernel(value: int) -> bool:
    return _KERNEL <= value < _DEVICES


def shift(value: int) -> int:
    """Give what is added to a guest's address to move it, or 0 for a number that cannot be an address."""
    return -(IMAGE if value >= IMAGE else _KERNEL) if is_kernel(value) else 0


def moved(address: int) -> int:
    return address + shift(address)


def objection(address: int) -> str:
    """Say why the replay process cannot have this address, if it cannot."""
    if address >= _DEVICES:
        return "a device, such as the interrupt controller or a clock"
    if not is_kernel(address):
        return "not kernel memory with 4-level paging"
    native = moved(address)
    fits = native >= LOWEST if address >= IMAGE else native in _REST and native not in _HARNESS
    return "" if fits else "where the replay process has no room"
