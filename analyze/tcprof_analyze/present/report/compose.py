"""Puts a report together from whatever results there are."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from tcprof_analyze.calls import summary
from tcprof_analyze.explanation.findings import Explanation, explain
from tcprof_analyze.present import caches, conclusion, explanation, flows, measurement
from tcprof_analyze.present.blocks import (
    Block,
    Gap,
    Heading,
    Preformatted,
    Presentation,
    Report,
    Section,
    Text,
    Tone,
)
from tcprof_analyze.present.formats import markdown
from tcprof_analyze.present.numbers import with_margin
from tcprof_analyze.present.report import benchmarks, code, costs, flames, method, traces
from tcprof_analyze.present.report.folder import Results
from tcprof_analyze.traces import changes, scenarios
from tcprof_core import packet_path
from tcprof_core.documents import mitigations
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.investigation import Investigation
from tcprof_core.documents.measurement import REPLAY, Measurement
from tcprof_core.documents.mitigations import RETRACE
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import OWN_PROGRAMS, Recording
from tcprof_core.documents.trace import Trace
from tcprof_jit.diff.changes import Diff, ShapeDiff, diff
from tcprof_jit.verify.verdict import verify

#: The results of each replay that timed more than an experiment did.
_Means = Sequence[Sequence[summary.Result]]


def compose(results: Results) -> Report:
    asked, faults = results.investigation, _broken(results)
    if faults:
        # Broken code looks fast, so only the code is shown.
        results = Results([*results.all(Investigation), *results.all(Recording)], results.skipped)
    runs = [(run, timed) for run in results.all(Measurement) if (timed := summary.summarize_all(run))]
    of_traces = [(run, timed) for run, timed in runs if timed[0].paths]
    of_chains = [(run, timed) for run, timed in runs if not timed[0].paths]
    of_flows = [(run, fed) for run, timed in of_chains if (fed := [row for row in timed if row.feeding])]
    of_chains = [
        (run, rest) for run, timed in of_chains if (rest := [row for row in timed if not row.feeding])
    ]
    explanations = list(map(explain, results.all(Experiment)))
    packets = [explained for explained in explanations if explained.packets]
    chains = [explained for explained in explanations if not explained.packets]
    diffs = list(_diffs(results.all(Recording), asked.shape if asked else None))
    profiles = results.all(Profile)
    traced = results.all(Trace)
    sampled = (
        "Flame graphs of time" if all(profile.exact_instructions for profile in profiles) else "Flame graphs"
    )
    sections = [
        Section("Many flows", list(costs.under_flows(of_flows))),
        *costs.sections(of_traces, packets),
        *traces.sections(traced),
        Section("Where the time goes", list(_experiments(packets))),
        *costs.sections(of_chains, chains),
        Section("JIT code", [block for pair, shape in diffs for block in code.blocks(pair, shape)]),
        Section("Experiments", list(_experiments(chains))),
        Section(sampled, list(flames.blocks(profiles)) if profiles else [], in_summary=False),
        *benchmarks.sections(results),
        Section("Method and machine", list(method.blocks(results))),
    ]
    sections = [section for section in sections if section.blocks]
    means = _means(of_traces, packets)
    finding, *also = (
        faults
        or [
            *_packet_times(means, packets),
            *filter(None, (caches.ranges(timed) for _, timed in of_traces)),
            *traces.findings(traced),
            *_packet_causes(means, packets),
            *_mitigations([result for _, timed in of_traces for result in timed], packets),
            *_findings(chains, diffs, [timed for _, timed in of_chains]),
            *(flows.finding(rows) for _, timed in of_flows for rows in flows.rows_by_kernel(timed)),
            *benchmarks.findings(results),
        ]
        or [f"This report holds: {'; '.join(section.title for section in sections)}."]
    )
    left_out = [*(asked.left_out if asked else ()), *results.skipped]
    if asked and not asked.complete and not any("interruption" in line for line in left_out):
        left_out.append("whatever the investigation had not finished when it stopped.")
    warnings = [warning for run, timed in of_traces for warning in measurement.warnings(run, timed)]
    notes = [note for explained in packets for note in explained.notes]
    # A replay warns of other mitigations too, and gives the size of their effect.
    warnings += (note for note in notes if not (of_traces and note.endswith(RETRACE)))
    warnings += [] if of_traces or packets else changes.notes(changes.named_apart(traced))
    title = f"BPF tail calls: {', '.join(asked.kernels)}" if asked else "BPF tail calls"
    return Report(title, finding, also, left_out, sections, list(dict.fromkeys(warnings)))


def present(report: Report, paths: Sequence[Path], *, as_markdown: bool) -> Presentation:
    """What a terminal shows of a report that was written to `paths`."""

    def blocks() -> Iterator[Block]:
        if as_markdown:
            yield Preformatted(lambda width: markdown.render(report).splitlines())
            return
        yield Text(report.finding, Tone.STRONG)
        for sentence in report.also:
            yield from (Gap(), Text(sentence))

    return Presentation(
        lambda: {
            "finding": report.finding,
            "also": report.also,
            "left_out": report.left_out,
            "files": paths,
            "warnings": report.warnings,
        },
        blocks,
        [*report.warnings, *(f"left out {sentence}" for sentence in report.left_out)],
    )


def _broken(results: Results) -> list[str]:
    """Name the broken kernels. That replaces all other findings, which would call broken code fast."""
    timed = [run.recording(kernel, kernel) for run in results.all(Measurement) for kernel in run.recordings]
    documents: list[Recording | Trace] = [*timed, *results.all(Recording), *results.all(Trace)]
    return [
        f"{name} is broken, so no figure of it counts: {'; '.join(f'{f.name}: {f.found}' for f in faults)}."
        for name, document in {document.name: document for document in documents}.items()
        if (faults := verify(document).faults)
    ]


def _experiments(explanations: Sequence[Explanation]) -> Iterator[Block]:
    for explained in explanations:
        yield Heading(" against ".join(dict.fromkeys((explained.a.kernel, explained.b.kernel))))
        yield from explanation.present(explained).on_page()


def _means(runs: Sequence[costs.Run], explanations: Sequence[Explanation]) -> _Means:
    """Pick the replays that timed more than an experiment did, as of a capture."""
    return [timed for _, timed in runs if not all(costs.explained(result, explanations) for result in timed)]


def _has_mean(explained: Explanation, means: _Means) -> bool:
    return any(result.kernel == explained.b.kernel for timed in means for result in timed)


def _packet_times(means: _Means, explanations: Sequence[Explanation]) -> Iterator[str]:
    """Word each packet's time once: from its experiment, unless a replay timed more."""
    for results in means:
        times = " and ".join(f"{with_margin(result.ns)} ns on {result.kernel}" for result in results)
        changed = [
            measurement.change_sentence(result.change, result.unit) for result in results if result.change
        ]
        one, cpu = packet_path.a_run(results[0].unit).capitalize(), cpu_name(results[0], short=True)
        yield " ".join([f"{one} takes {times}, replayed on {cpu}.", *changed])
    for explained in explanations:
        if not _has_mean(explained, means):
            yield conclusion.headline(explained)


def _packet_causes(means: _Means, explanations: Sequence[Explanation]) -> Iterator[str]:
    for explained in explanations:
        word = conclusion.after_mean if _has_mean(explained, means) else conclusion.packet_causes
        yield from filter(None, [word(explained)])


def _mitigations(results: Sequence[summary.Result], explanations: Sequence[Explanation]) -> Iterator[str]:
    """Say what the times of traces are with, and without."""
    in_force = {result.kernel: result.mitigations for result in results}
    in_force |= {side.kernel: side.mitigations for one in explanations for side in (one.a, one.b)}
    yield from mitigations.sentences(in_force.items())
    if "event" in {one.unit for one in results} | {one.unit for one in explanations}:
        yield packet_path.HOOK_LEFT_OUT


def _diffs(recordings: Sequence[Recording], shape: str | None) -> Iterator[tuple[Diff, ShapeDiff]]:
    for a, b in itertools.pairwise(recordings):
        if scenarios.share_label(a.name, b.name):
            pair = diff(a, b, shape=shape)
            yield pair, pair.shapes[shape or next(iter(pair.shapes))]


def _findings(
    explanations: Sequence[Explanation],
    diffs: Sequence[tuple[Diff, ShapeDiff]],
    runs: Sequence[Sequence[summary.Result]],
) -> list[str]:
    """Word the findings on chains: the largest regression, other changes, then what is unexplained."""
    timed = sorted((judged for judged in explanations if judged.costs), key=_importance, reverse=True)
    explained = {(judged.a.kernel, judged.b.kernel) for judged in timed}
    findings = [conclusion.headline(judged) for judged in timed]
    findings += [
        _from_code(pair, shape) for pair, shape in diffs if (pair.a.name, pair.b.name) not in explained
    ]
    if not timed:
        findings += [_from_times(results) for results in runs if results]
    return findings


def _importance(explained: Explanation) -> tuple[bool, bool, float]:
    return (
        explained.slower == "b",
        explained.slower is not None,
        abs(explained.costs.gap_ns.value) if explained.costs else 0,
    )


def _from_code(pair: Diff, shape: ShapeDiff) -> str:
    a, b = pair.a.name, pair.b.name
    for name, side in ((a, shape.a), (b, shape.b)):
        if side.rejected is not None:
            return f"{name} cannot load the {shape.name} shape. Its verifier says: {side.rejected}."
    if shape.identical:
        return f"{a} and {b} emit the same code. No experiment was run on it."
    if shape.alike:
        return f"{a} and {b} emit the same code for the programs that loaded. Some did not."
    aspects = [name for name, words in shape.a.aspects.items() if shape.b.aspects.get(name) != words]
    where = f", in its {', '.join(aspects)}" if aspects else ""
    return f"The code of a tail call changed from {a} to {b}{where}. No experiment shows what that costs."


def _from_times(results: Sequence[summary.Result]) -> str:
    return f"Measured: {'; '.join(map(_figure, results))}."


def _figure(result: summary.Result) -> str:
    # In the user's programs a further call brings a program's work too, so the slope is no call's cost.
    per_call = None if result.shape in OWN_PROGRAMS else result.ns_per_call
    per = "call" if per_call else "packet" if result.ns_per_packet else "run"
    how = "by replay of" if result.method == REPLAY else "inside"
    return (
        f"{with_margin(per_call or result.ns_per_run)} {'emulated ns' if result.emulated else 'ns'} "
        f"a {per} {how} {result.kernel} ({result.shape})"
    )
