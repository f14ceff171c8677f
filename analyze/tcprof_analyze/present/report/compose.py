"""Puts a report together from whatever results there are."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from tcprof_analyze.calls import summary
from tcprof_analyze.explanation.findings import Explanation, explain
from tcprof_analyze.present import explanation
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
from tcprof_analyze.present.report import benchmarks, code, costs, flames, method, packets, traces
from tcprof_analyze.present.report.folder import Results
from tcprof_analyze.traces import changes
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.measurement import REPLAY, Measurement
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import OWN_PROGRAMS, Recording
from tcprof_core.documents.trace import Trace
from tcprof_jit.diff.changes import Diff, ShapeDiff, diff
from tcprof_jit.verify.verdict import verify


def compose(results: Results) -> Report:
    asked = results.investigation
    of_calls = Results([each for each in results.documents if not packets.is_of_packets(each)])
    runs = [summary.summarize_all(each) for each in of_calls.all(Measurement)]
    explanations = [explain(each) for each in of_calls.all(Experiment)]
    diffs = list(_diffs(results.all(Recording), asked.shape if asked else None))
    profiles = results.all(Profile)
    traced = changes.named_apart(results.all(Trace))
    sampled = "Flame graphs of time" if all(each.exact_instructions for each in profiles) else "Flame graphs"
    sections = [
        packets.times(results),
        *traces.sections(traced),
        packets.causes(results),
        *costs.sections(of_calls.all(Measurement)),
        Section("JIT code", [block for each in diffs for block in code.blocks(*each)]),
        Section("Experiments", list(_experiments(explanations))),
        Section(sampled, list(flames.blocks(profiles)) if profiles else [], in_summary=False),
        *benchmarks.sections(results),
        Section("Method and machine", list(method.blocks(results))),
    ]
    sections = [section for section in sections if section.blocks]
    finding, *also = (
        _broken(results)
        or [
            *packets.headlines(results),
            *traces.findings(traced),
            *packets.findings(results),
            *_findings(explanations, diffs, runs),
            *benchmarks.findings(results),
        ]
        or [f"This report holds: {'; '.join(section.title for section in sections)}."]
    )
    left_out = [*(asked.left_out if asked else ()), *results.skipped]
    if asked and not asked.complete and not any("interruption" in line for line in left_out):
        left_out.append("whatever the investigation had not finished when it stopped.")
    title = f"BPF tail calls: {', '.join(asked.kernels)}" if asked else "BPF tail calls"
    return Report(title, finding, also, left_out, sections)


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
        lambda: {"finding": report.finding, "also": report.also, "left_out": report.left_out, "files": paths},
        blocks,
        [f"left out {sentence}" for sentence in report.left_out],
    )


def _broken(results: Results) -> list[str]:
    """These take the place of all other findings, which would call broken code fast."""
    timed = [
        each.recording(kernel, kernel) for each in results.all(Measurement) for kernel in each.recordings
    ]
    recordings = {each.name: each for each in (*timed, *results.all(Recording))}
    return [
        f"{name} is broken, so no figure of it counts: {'; '.join(f'{f.name}: {f.found}' for f in faults)}."
        for name, recording in recordings.items()
        if (faults := verify(recording).faults)
    ]


def _experiments(explanations: Sequence[Explanation]) -> Iterator[Block]:
    for each in explanations:
        yield Heading(f"{each.a.kernel} against {each.b.kernel}")
        yield from explanation.present(each).on_page()


def _diffs(recordings: Sequence[Recording], shape: str | None) -> Iterator[tuple[Diff, ShapeDiff]]:
    for a, b in itertools.pairwise(recordings):
        found = diff(a, b, shape=shape)
        yield found, found.shapes[shape or next(iter(found.shapes))]


def _findings(
    explanations: Sequence[Explanation],
    diffs: Sequence[tuple[Diff, ShapeDiff]],
    runs: Sequence[Sequence[summary.Result]],
) -> list[str]:
    """The largest regression comes first, then any other change, then what could not be explained."""
    timed = sorted((each for each in explanations if each.costs), key=_importance, reverse=True)
    explained = {(each.a.kernel, each.b.kernel) for each in timed}
    findings = [explanation.headline(each) for each in timed]
    findings += [_from_code(*each) for each in diffs if (each[0].a.name, each[0].b.name) not in explained]
    if not timed:
        findings += [_from_times(results) for results in runs if results]
    return findings


def _importance(each: Explanation) -> tuple[bool, bool, float]:
    return each.slower == "b", each.slower is not None, abs(each.costs.gap_ns.value) if each.costs else 0


def _from_code(found: Diff, shape: ShapeDiff) -> str:
    a, b = found.a.name, found.b.name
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
    how = "by replay of" if result.method == REPLAY else "inside"
    return (
        f"{with_margin(per_call or result.ns_per_run)} {'emulated ns' if result.emulated else 'ns'} "
        f"{'a call' if per_call else 'a run'} {how} {result.kernel} ({result.shape})"
    )
