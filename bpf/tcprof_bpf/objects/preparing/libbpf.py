"""Questions for the libbpf that will load an object. They need no privilege, and load nothing."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import (
    Reply,
    SectionTypeReply,
    UnreadableReply,
    of_kind,
)
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_core import tools
from tcprof_core.errors import BadInput, last_lines


def section_types(names: Iterable[str]) -> dict[str, str]:
    """Ask for the program type of each of these section names that libbpf knows."""
    asked = sorted({name for name in names if name and name.isprintable()})
    replies = of_kind(
        runner.decode(_run([requests.AskSectionType(name) for name in asked])), SectionTypeReply
    )
    return {name: reply.type for name, reply in zip(asked, replies, strict=True) if reply.type}


def inspect(data: bytes, path: Path) -> list[Reply]:
    """Ask for the programs and maps of an object. `path` is what errors call it."""
    with tempfile.NamedTemporaryFile(prefix="tcprof-", suffix=".o") as copy:
        copy.write(data)
        copy.flush()
        done = _run([requests.InspectObject(copy.name)])
    if done.status < 0:
        raise BadInput(f"{path} is corrupt: libbpf crashed on it", "Copy or compile it again.")
    replies = runner.decode(done)
    for reply in of_kind(replies, UnreadableReply):
        raise BadInput(
            f"libbpf {reply.version} cannot open {path}",
            "If its own loader opens it, it may need a newer libbpf: tcprof uses that of libbpf-dev.",
            detail=last_lines(reply.libbpf.replace(copy.name, str(path))),
        )
    return replies


def _run(script: list[RunnerRequest]) -> tools.Completed:
    return tools.run([runner.binary()], stdin=requests.encode(script), timeout=120)
