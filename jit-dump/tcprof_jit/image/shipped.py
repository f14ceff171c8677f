"""The recordings and traces that come with tcprof."""

import re
from pathlib import Path

from tcprof_core import saved
from tcprof_core.documents.recording import Recording

FOLDER = Path(__file__).with_name("recordings")
TRACES = Path(__file__).with_name("traces")


def names(folder: Path = FOLDER) -> list[str]:
    """Return the names of the files in the folder, oldest kernel first."""
    stems = [path.stem for path in folder.glob("*.json")]
    return sorted(stems, key=lambda name: ([int(n) for n in re.findall(r"\d+", name)], name))


def canonical(spec: str) -> str:
    """Spell a version as the shipped files do: `5.9` and `V5.9` become `v5.9`."""
    return "v" + spec.strip().lower().removeprefix("v")


def load(spec: str) -> Recording | None:
    name = canonical(spec)
    return saved.load(FOLDER / f"{name}.json", Recording) if name in names() else None


def trace_names() -> list[str]:
    return names(TRACES)


def trace_file(spec: str) -> Path | None:
    return TRACES / f"{spec}.json" if spec in trace_names() else None
