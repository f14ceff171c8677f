"""Check that bpftool has `prog profile`, and parse what that command prints."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tcprof_core import packages, tools
from tcprof_core.errors import CannotMeasure, last_lines

METRICS = ("cycles", "instructions", "l1d_loads", "llc_misses", "itlb_misses", "dtlb_misses")

_METRICS_AT_A_TIME = 4
_NO_EVENT = re.compile(r"failed to create event (\w+)(?: on cpu (\d+))?")
_REMEDIES = {
    "failed to create event": "This machine has no such counter. Try --method stats or --method time.",
    "profile_obj": (
        "It attaches fentry and fexit programs, which takes root, Linux 5.5 with BTF, and a kernel that "
        "allows tracing. Try a guest, or --method perf."
    ),
    "btf": "It needs a program with BTF: compile with -g.",
}


@dataclass(frozen=True)
class Features:
    path: Path
    version: str
    #: Whether it has `prog profile`, and `prog dump jited`.
    profile: bool
    disassembler: bool


@dataclass(frozen=True)
class Readings:
    runs: int
    #: The mean count for one run, scaled for multiplexing. A metric that never got a counter is absent.
    per_run: dict[str, float]


class MissingEvent(CannotMeasure):
    """The CPU cannot count this metric."""

    metric: str


class _BpftoolVersion(msgspec.Struct):
    version: str
    features: dict[str, bool] = {}


class _ProfiledMetric(msgspec.Struct):
    metric: str
    run_cnt: int
    value: int
    enabled: int
    running: int


class _Failure(msgspec.Struct):
    error: str


def remedy() -> str:
    """Say how to get a complete bpftool. `make bpftool` takes its source from apt."""
    if packages.has_apt():
        return "Build a complete one with `make bpftool`, or name one in TCPROF_BPFTOOL."
    return packages.install_hint("bpftool")


def features() -> Features | None:
    """Ask bpftool what it was built with. Return None if there is no bpftool that runs."""
    path = tools.find("bpftool")
    if path is None:
        return None
    # {"version":"7.1.0","libbpf_version":"1.1","features":{"libbfd":false,"skeletons":false}}
    try:
        build = msgspec.json.decode(
            tools.run([path, "-j", "version"], timeout=30).stdout, type=_BpftoolVersion
        )
    except msgspec.DecodeError:
        return None
    has = build.features.get
    return Features(path, build.version, has("skeletons", False), has("llvm", False) or has("libbfd", False))


def require() -> None:
    """Raise unless bpftool has `prog profile`. A build without it prints an error, but exits with 0."""
    build = features()
    if build is None:
        raise CannotMeasure("bpftool is needed for --method bpftool, and none was found that runs", remedy())
    if not build.profile:
        raise CannotMeasure(f"{build.path} ({build.version}) was built without `prog profile`", remedy())


# [{"metric":"cycles","run_cnt":10000,"value":14710325,"enabled":14688603,"running":14688603}]
# {"error":"failed to create event cycles on cpu 0"}
def parse(output: str) -> Readings:
    try:
        rows = msgspec.json.decode(output.strip().partition("\n")[0], type=list[_ProfiledMetric] | _Failure)
    except msgspec.DecodeError as error:
        raise CannotMeasure("bpftool printed no profile", remedy(), detail=last_lines(output)) from error
    if isinstance(rows, _Failure):
        raise _refusal(rows.error)
    runs = rows[0].run_cnt if rows else 0
    counted = [row for row in rows if runs and row.running]
    return Readings(runs, {row.metric: row.value * row.enabled / row.running / runs for row in counted})


def _refusal(text: str) -> CannotMeasure:
    message = f"bpftool prog profile failed: {text}"
    advice = next(
        (hint for sign, hint in (_REMEDIES | {"not supported": remedy()}).items() if sign in text), ""
    )
    if not (event := _NO_EVENT.search(text)):
        return CannotMeasure(message, advice)
    if event[1] == METRICS[0] and int(event[2] or 0):
        # bpftool opens the event on every possible CPU in turn, and the first CPU had it.
        return CannotMeasure(
            f"{message}, which is offline or not plugged in",
            f"Use --method perf, or a bpftool that is new enough to pass over such a CPU. {remedy()}",
        )
    missing = MissingEvent(message, advice)
    missing.metric = event[1]
    return missing


def passes(attempt: Callable[[Sequence[str]], Readings]) -> list[Sequence[str]]:
    """Group the metrics as bpftool takes them. Try each group, and drop what this CPU cannot count."""
    left, groups = list(METRICS), list[Sequence[str]]()
    while group := left[:_METRICS_AT_A_TIME]:
        try:
            attempt(group)
        except MissingEvent as missing:
            if missing.metric == METRICS[0] or missing.metric not in group:
                raise
            left.remove(missing.metric)
        else:
            groups.append(group)
            del left[: len(group)]
    return groups
