"""The scenarios of a job: those of its setup file, or else those that its saved traces hold."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tcprof import inputs
from tcprof.engine.sources import Given
from tcprof_analyze.traces.scenarios import unbundled
from tcprof_bpf.objects import setup
from tcprof_bpf.objects.choice import ObjectChoice
from tcprof_bpf.workload import Workload
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput


class Scenario(NamedTuple):
    """One part of a job, which is measured and judged by itself. A job without scenarios has one, unnamed."""

    name: str
    workloads: Sequence[Workload] | None

    def narrowed(self, choice: ObjectChoice) -> ObjectChoice:
        return dataclasses.replace(choice, scenarios=[self.name]) if self.name else choice

    def among(self, builds: Workload | Sequence[Workload]) -> Workload:
        """Pick its workload from those of another build."""
        for build in [builds] if isinstance(builds, Workload) else builds:
            if build.scenario == self.name:
                return build
        raise BadInput(
            "the two builds are not of the same scenarios",
            "Make the workloads of both from one setup file.",
        )


def of(
    given: Sequence[Given], workloads: Sequence[Workload] | None, picked: Sequence[str] = ()
) -> list[Scenario]:
    """List the scenarios of a job. Where no object is loaded, `picked` chooses among the saved ones."""
    if workloads and workloads[0].scenario:
        return [Scenario(workload.scenario, [workload]) for workload in workloads]
    if holders := [item for item in (() if workloads else given) if len(_held(item)) > (0 if picked else 1)]:
        # A side that lacks one of them is refused when it is opened.
        names = list(dict.fromkeys(name for item in holders for name in _held(item)))
        owner = holders[0] if isinstance(holders[0], str) else holders[0].name
        return [Scenario(name, workloads) for name in setup.picked(picked, names, owner)]
    if picked:
        raise setup.no_scenarios()
    return [Scenario("", workloads)]


def _held(item: Given) -> list[str]:
    trace = inputs.document(item, Trace) if isinstance(item, str) else item
    return [one.scenario for one in unbundled(trace) if one.scenario] if isinstance(trace, Trace) else []


def left_out(baseline: str, taken: Sequence[Scenario], choice: ObjectChoice) -> Iterator[str]:
    """Warn of the scenarios of a saved baseline that the setup file no longer has."""
    names = {scenario.name for scenario in taken}
    if (
        not choice.scenarios
        and any(names)
        and (dropped := [name for name in _held(baseline) if name not in names])
    ):
        yield f"{baseline} holds scenarios that were not judged: {', '.join(dropped)}."


def single_packet_error(spec: str) -> BadInput:
    """Make the error for a saved side that cannot stand for several scenarios."""
    return BadInput(
        f"{spec} is of one packet, and the setup file has several scenarios",
        "Pick the one that it is of with --scenario NAME, or save them all with `tcprof trace -o`.",
    )
