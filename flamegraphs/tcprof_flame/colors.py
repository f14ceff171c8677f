"""Choose the colours of frames. All are light enough to carry black text."""

import functools
import zlib

from tcprof_core.documents.profiles import BPF_PREFIX

Rgb = tuple[int, int, int]

PARTS = {
    "prologue": "#8ec5f0",
    "counter": "#f5d45e",
    "unwind": "#c7a6e8",
    "transfer": "#62d0b5",
    "thunk": "#f58fb0",
    "body": "#d3dbc4",
    "epilogue": "#c9b9a6",
}
BPF = "#a3d977"
OTHER = "#f4ad76"
NEUTRAL = "#e4e4e4"
_WARM: tuple[Rgb, Rgb] = (240, 146, 98), (249, 200, 138)
_GREEN: tuple[Rgb, Rgb] = (143, 206, 102), (183, 228, 137)
_WHITE, _RED, _BLUE = (244, 244, 244), (240, 100, 84), (98, 160, 232)
#: Below 1, a core mostly waits. From 3 up, it is close to the most that it can retire.
IPC_RANGE = 0.0, 1.0, 3.0


def _mix(start: Rgb, end: Rgb, amount: float) -> str:
    amount = min(1, max(0, amount))
    return "#" + "".join(f"{round(x + (y - x) * amount):02x}" for x, y in zip(start, end, strict=True))


@functools.lru_cache(maxsize=1 << 14)
def by_name(name: str) -> str:
    """Choose a shade from a frame's name, so that the frame keeps it from graph to graph."""
    shade = zlib.crc32(name.encode(errors="replace")) % 256 / 255
    return _mix(*(_GREEN if name.startswith(BPF_PREFIX) else _WARM), shade)


def by_change(change: float) -> str:
    """Colour a change, from blue at -1 for a cost that vanished to red at +1 for one that is new."""
    return _mix(_WHITE, _RED if change > 0 else _BLUE, abs(change))


def by_ipc(ipc: float | None) -> str:
    """Colour a frame by its IPC. Stalls are red, as added cost is in a difference."""
    if ipc is None:
        return "#bdbdbd"
    low, middle, high = IPC_RANGE
    return by_change((middle - ipc) / (middle - low if ipc < middle else high - middle))
