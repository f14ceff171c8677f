"""Finding a program that is already loaded."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tcprof_core.errors import BadInput
from tcprof_kernels.machine import Machine


@dataclass(frozen=True)
class Selector:
    """A loaded program, by "id", "name" or "pinned"."""

    by: str
    value: str

    def __str__(self) -> str:
        return f"--{self.by} {self.value}"


def selector(id: int | None = None, name: str | None = None, pinned: str | None = None) -> Selector | None:
    """Make the selector that these options name, or return None if none was given."""
    options = {"id": id, "name": name, "pinned": pinned and Path(pinned).absolute()}
    given = [Selector(by, str(value)) for by, value in options.items() if value is not None]
    if len(given) > 1:
        raise BadInput(f"{given[0]} and {given[1]} both choose a program", "Give only one of them.")
    if id is not None and not 0 < id < 1 << 31:
        raise BadInput(f"{id} cannot be a program's id", "List the loaded programs with `bpftool prog`.")
    return given[0] if given else None


def find_id(machine: Machine, chosen: Selector) -> int:
    """Find the id of the one program that fits. The machine needs `runner.files()`."""
    # Every command imports this module for its options, and few need the runner.
    from tcprof_bpf.runner import client as runner
    from tcprof_bpf.runner import requests
    from tcprof_bpf.runner.replies import MatchReply, of_kind

    find: dict[str, Callable[[str], requests.RunnerRequest]] = {
        "id": requests.FindById,
        "name": requests.FindByName,
        "pinned": requests.FindByPin,
    }
    replies = runner.execute(machine, [find[chosen.by](chosen.value)], timeout=60)
    ids = [reply.id for reply in of_kind(replies, MatchReply)]
    if not ids:
        raise BadInput(
            f"no loaded program fits {chosen}",
            "Name a program's own pin, not a map's or a link's. `bpftool prog --bpffs` lists them."
            if chosen.by == "pinned"
            else "List the loaded programs with `bpftool prog`.",
        )
    if len(ids) > 1:
        raise BadInput(
            f"{len(ids)} loaded programs fit {chosen}: ids {', '.join(map(str, ids))}",
            "Choose one with --id.",
        )
    return ids[0]
