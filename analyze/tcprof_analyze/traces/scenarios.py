"""The scenarios of traces. One saved file holds all that were traced on one kernel."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from tcprof_analyze.traces import changes
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput


def bundled(traces: Sequence[Trace]) -> Trace:
    """Join the traces of one kernel's scenarios into one document."""
    first, *further = traces
    return replace(first, further_scenarios=further)


def unbundled(trace: Trace) -> list[Trace]:
    return [replace(one, further_scenarios=[]) for one in (trace, *trace.further_scenarios)]


def only(trace: Trace, scenario: str, spec: str) -> Trace:
    """Take one scenario from a saved trace. A job without scenarios takes any trace of a single one."""
    held = {one.scenario: one for one in unbundled(trace)}
    if scenario in held or not (scenario or trace.further_scenarios):
        return held.get(scenario, trace)
    holds = f"It holds {', '.join(held)}." if trace.scenario else "It was saved without scenarios."
    if not scenario:
        raise BadInput(
            f"{spec} holds several scenarios, and the other side has none", f"{holds} Give its --setup."
        )
    raise BadInput(
        f"{spec} has no scenario {scenario}",
        f"{holds} Save it again with `tcprof trace -o`, or pick others with --scenario.",
    )


def grouped(traces: Iterable[Trace]) -> dict[str, list[Trace]]:
    """Sort traces by scenario. Single traces of different scenarios stay together, to be compared."""
    listed = list(traces)
    every = [one for trace in listed for one in unbundled(trace)]
    if len(listed) == len(every) == len({one.scenario for one in every}) > 1:
        return {"": every}
    groups: dict[str, list[Trace]] = {}
    for one in every:
        groups.setdefault(one.scenario, []).append(one)
    return groups


def merge_warnings(warnings: Mapping[str, Sequence[str]]) -> list[str]:
    """Join the warnings of each scenario. One that does not hold for all names those that it is about."""
    return changes.by_holder(warnings, "scenario ")


def labelled(name: str, scenario: str) -> str:
    return f"{name} [{scenario}]" if scenario else name


def share_label(a: str, b: str) -> bool:
    """Tell whether two names are `labelled` with one scenario, or with none."""
    return a.partition(" [")[2] == b.partition(" [")[2] or not (a.endswith("]") and b.endswith("]"))
