"""Questions for the libbpf that will load an object. They need no privilege, and load nothing."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from tcprof_bpf.runner import client as runner
from tcprof_core import tools
from tcprof_core.errors import BadInput, last_lines


def section_types(names: Iterable[str]) -> dict[str, str]:
    """The program type of each of these section names that libbpf knows."""
    asked = sorted({name for name in names if name and name.isprintable()})
    replies = runner.decode(_run([("section_type", name) for name in asked]))
    return {name: reply["type"] for name, reply in zip(asked, replies, strict=True) if reply["type"]}


def inspect(data: bytes, path: Path) -> list[runner.Reply]:
    """The programs and maps of an object. `path` is what errors call it."""
    with tempfile.NamedTemporaryFile(prefix="tcprof-", suffix=".o") as copy:
        copy.write(data)
        copy.flush()
        done = _run([("inspect", copy.name)])
    if done.status < 0:
        raise BadInput(f"{path} is corrupt: libbpf crashed on it", "Copy or compile it again.")
    replies = runner.decode(done)
    if replies and replies[0]["reply"] == "unreadable":
        raise BadInput(
            f"libbpf {replies[0]['version']} cannot open {path}",
            "If its own loader opens it, it may need a newer libbpf: tcprof uses that of libbpf-dev.",
            detail=last_lines(replies[0]["libbpf"].replace(copy.name, str(path))),
        )
    return replies


def _run(script: list[runner.Command]) -> tools.Completed:
    return tools.run([runner.binary()], stdin=runner.encode(script), timeout=120)
