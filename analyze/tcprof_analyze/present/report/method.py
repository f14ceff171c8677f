"""The section on how the figures were obtained, and on what."""

import shlex
from collections.abc import Iterator

from tcprof_analyze.present.blocks import Block, Code, Table, Text
from tcprof_analyze.present.report.folder import Results
from tcprof_core.documents import mitigations
from tcprof_core.documents.egress import EgressResult
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.facts import KernelFacts, cpu_name
from tcprof_core.documents.measurement import REPLAY, Measurement
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import OWN_PROGRAMS, SHAPES, Recording
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.documents.xdp import XdpResult
from tcprof_jit.diff import summary

_CHAIN = (
    "What was timed is a chain of 34 tc programs, each of which does nothing but tail-call the next, with "
    "the same bytecode on each kernel that was timed."
)
_SLOPE = "The cost of a call is the slope of a run's time against the number of calls in it."
_OWN = (
    "In your own programs, a step between two depths is a call and the work of the program that it reaches."
)
_BATCHES = (
    "Depths are timed in short batches, in random order, on one CPU, and each batch's return value is "
    "checked. Intervals are over rounds, each with a new placement of the code."
)
_FLOWS = (
    "Flows are fed inside the kernel by a small program, which copies a fresh packet out of a ring and "
    "tail-calls the entry. Its own time is taken with an empty program, and subtracted. What every packet "
    "returns is counted. Intervals are over rounds, each with a new load and newly filled maps."
)
_TRACES = (
    "A trace is every instruction of one test run in an emulated guest, with the memory that it touched. Its "
    "replay runs those bytes natively and in user mode, helpers and maps included, with a new process and a "
    "new placement of the BPF programs in each round."
)
_REPLAY = (
    "A replay runs the bytes that a kernel's JIT emitted, natively and in user mode. It cannot see effects "
    "of the privilege level, IBRS, the kernel's page mappings, or a return thunk's real cost. "
    "tcprof replay --validate shows how far it is from the kernel's own timing on a given machine."
)
_EXPERIMENTS = (
    "A suspect is tested by editing the image to remove it, and timing that against the original and "
    "against a control edit. The edits are experiments, not patches."
)


def blocks(results: Results) -> Iterator[Block]:
    series = [timed for measurement in results.all(Measurement) for timed in measurement.series]
    experiments = [experiment for experiment in results.all(Experiment) if experiment.trials]
    untraced = [timed for timed in series if not timed.traced]
    on_chains = [experiment for experiment in experiments if not experiment.packets]
    if len(untraced) < len(series) or len(on_chains) < len(experiments):
        yield Text(_TRACES)
    if any(timed.offer for timed in series):
        yield Text(_FLOWS)
    if any(not timed.offer for timed in untraced) or on_chains:
        shapes = {timed.shape for timed in series} | {experiment.shape for experiment in experiments}
        what = _OWN if shapes.intersection(OWN_PROGRAMS) else _SLOPE
        yield Text(f"{_CHAIN} {what} {_BATCHES}" if shapes <= set(SHAPES) else f"{what} {_BATCHES}")
    if on_chains or any(timed.method == REPLAY for timed in untraced):
        yield Text(_REPLAY)
    if any(suspect.trials for experiment in experiments for suspect in experiment.suspects):
        yield Text(_EXPERIMENTS)

    kernels = [[code.name, summary.origin(code), " ".join(_build(code))] for code in results.all(Recording)]
    if kernels:
        yield Table(["kernel", "release", "build and mitigations"], [], kernels)
    in_force = [(timed.kernel, timed.mitigations) for timed in series]
    in_force += [(side.kernel, side.mitigations) for tried in experiments for side in (tried.a, tried.b)]
    in_force += [(saved.kernel, saved.mitigations) for saved in results.all(Profile)]
    yield from map(Text, mitigations.sentences(in_force))
    machines = [timed.machine for timed in series] + [experiment.machine for experiment in experiments]
    machines += [saved.machine for saved in results.all(Profile) if saved.machine]
    machines += [case.machine for saved in results.all(RulesetsResult) for case in saved.cases]
    machines += [run.machine for saved in results.all(XdpResult) for run in saved.runs]
    machines += [run.machine for saved in results.all(EgressResult) for run in saved.runs]
    yield from (Text(line) for line in dict.fromkeys(map(_machine, machines)))
    if asked := results.investigation:
        yield Code(
            f"Measured on {asked.date} by tcprof {asked.tcprof_version}. To repeat it:",
            [shlex.join(["tcprof", "investigate", *asked.kernels, *asked.options])],
        )


def _build(recording: Recording) -> Iterator[str]:
    if "build" in recording.provenance:
        yield recording.provenance["build"]
    yield from (f"{state}." for state in summary.mitigations(recording))


def _machine(facts: KernelFacts) -> str:
    cpu = "an emulated CPU" if facts.emulated else cpu_name(facts)
    count = "1 CPU" if facts.cpu_count == 1 else f"{facts.cpu_count or '?'} CPUs"
    governor = facts.governor or "none"
    return f"Timed on {cpu} under Linux {facts.release} ({count}, frequency governor: {governor})."
