"""Present what a snapshot holds."""

import shlex
from collections.abc import Iterator

from tcprof_analyze.present.blocks import Block, Gap, Presentation, Table, Text, Tone
from tcprof_core.documents.snapshot import TakenSnapshot

_MOST_MAPS = 12


def present(snapshot: TakenSnapshot) -> Presentation:
    return Presentation(json=lambda: snapshot, blocks=lambda: _blocks(snapshot), warnings=snapshot.warnings)


def _some(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _blocks(snapshot: TakenSnapshot) -> Iterator[Block]:
    places = f", {' and '.join(snapshot.attached[:3])}," if snapshot.attached else ""
    yield Text(
        f"Took {snapshot.programs[0]}{places} from Linux {snapshot.release}: "
        f"{_some(len(snapshot.programs), 'program')}, {_some(snapshot.slots, 'slot')}, "
        f"{_some(snapshot.globals, 'global')} and {_some(len(snapshot.maps), 'map')}.",
        Tone.STRONG,
    )
    largest = sorted(snapshot.maps, key=lambda taken: -(taken.entries or 0))[:_MOST_MAPS]
    rows = [
        [
            taken.name,
            taken.type,
            "not read" if taken.entries is None else f"{taken.entries:,}",
            f"{taken.max_entries:,}",
        ]
        for taken in largest
    ]
    if rows:
        title = f"The {len(rows)} fullest maps" if len(rows) < len(snapshot.maps) else ""
        yield from (Gap(), Table(["map", "type"], ["entries", "size"], rows, title), Gap())
    packets = "no packets" if snapshot.packets is None else _some(snapshot.packets, "packet")
    yield Text(
        f"Also {_some(snapshot.devices, 'device')}, {_some(snapshot.routes, 'route')}, "
        f"{_some(snapshot.neighbours, 'neighbour')}, the CPU and its mitigations, and {packets}."
    )
    yield Text(f"{snapshot.folder} holds real addresses and payloads, so only its owner can read it.")
    yield Text(f"Next: tcprof trace debian:trixie --setup {shlex.quote(snapshot.setup)}", Tone.NOTE)
