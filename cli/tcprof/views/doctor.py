"""The doctor's findings on the terminal."""

from collections.abc import Iterator, Sequence

from tcprof.views.listing import emit, hanging
from tcprof_profile.probes import Probe

_NAME_WIDTH = 16


def show(checks: Sequence[Probe]) -> None:
    emit(_lines(checks))


def _lines(checks: Sequence[Probe]) -> Iterator[str]:
    for check in checks:
        label = f"{'ok' if check.ok else 'GAP':<5}{check.name:<{_NAME_WIDTH}}"
        yield from hanging(label, check.found, "" if check.ok else "yellow")
        if not check.ok:
            yield from hanging(" " * len(label), f"Needed for {check.needed_for}. {check.remedy}")
    yield ""
    yield "diff-jit and dump-jit on recordings and pasted dumps need none of these."
