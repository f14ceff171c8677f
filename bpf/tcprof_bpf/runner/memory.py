"""How much memory a workload's maps take."""

import os
from collections.abc import Iterable

from tcprof_bpf.workload import MapShape, Workload
from tcprof_core.files import MIB
from tcprof_kernels.machine import Needs

#: struct htab_elem, and a bucket or two.
_HASH_OVERHEAD = 48 + 2 * 16
_NO_PREALLOC = 1
_RINGS = ("ringbuf", "user_ringbuf")


def guest_mib(workloads: Iterable[Workload]) -> int:
    """Size a guest as the user asked, or else for the maps, up to three quarters of this host's memory."""
    workloads = list(workloads)
    if asked := [workload.memory for workload in workloads if workload.memory]:
        return -(-max(asked) // MIB)
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    wanted = sum(map(at_peak, workloads))
    return Needs.memory_mib + min(wanted, host * 3 // 4) // MIB


def at_peak(workload: Workload, *, cpus: int = 1, added: int = 0) -> int:
    """Estimate the bytes of a workload's maps, if its packets add up to so many entries to each hash."""
    maps = {name: shape for member in workload.objects for name, shape in member.maps.items()}
    state = workload.state
    maps |= {name: inner.shape for name, inner in state.inner_maps.items()}
    total = 0
    for name, shape in maps.items():
        max_entries = state.sizes.get(name, shape.max_entries)
        filled = len(state.entries.get(name, ())) + (added if "hash" in shape.type else 0)
        total += _bytes_of(shape, max_entries, min(filled, max_entries), cpus)
    # The kernel frees the maps of one load while those of the next are being made.
    return 2 * total


def _bytes_of(shape: MapShape, max_entries: int, filled: int, cpus: int) -> int:
    """Estimate the most memory that a map takes on a machine that can have so many CPUs."""
    key, value = (-(-size // 8) * 8 for size in (shape.key_size, shape.value_size))
    value *= cpus if "percpu" in shape.type else 1
    if shape.type in _RINGS:
        return max_entries
    if "array" in shape.type:
        return max_entries * (value + 8 * ("percpu" in shape.type))
    if shape.flags & _NO_PREALLOC:
        return 2 * filled * (key + value + _HASH_OVERHEAD) + 32 * max_entries * ("hash" in shape.type)
    return max_entries * (key + value + _HASH_OVERHEAD)
