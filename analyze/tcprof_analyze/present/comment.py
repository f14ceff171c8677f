"""The result of `check` as a comment on a pull request: the verdict, and then what a reviewer acts on."""

from collections.abc import Iterator

from tcprof_analyze.present import gates, verification
from tcprof_analyze.present.blocks import Block, Details, Heading, Preformatted, Text, warned
from tcprof_analyze.present.formats import markdown
from tcprof_analyze.regressions.checking import Check


def blocks(check: Check) -> list[Block]:
    """Lay out the comment. Its warnings are part of the text, so that they are posted with the figures."""
    lines = markdown.render_comment(_comment(check)).splitlines()
    return [Preformatted(lambda width: lines)]


def _comment(check: Check) -> Iterator[Block]:
    yield Heading(f"tcprof: {_title(check)}")
    yield Text(gates.conclusion(check))
    if check.broken and check.verification:
        yield from verification.faults([check.verification])
        return
    yield from gates.figures(check)
    yield from gates.unmeasured(check)
    yield from warned(check.warnings)
    if growth := list(gates.growth(check)):
        yield from growth if check.regression else [Details("What grew", growth)]
    yield from gates.remarks(check)


def _title(check: Check) -> str:
    if check.regression:
        return "the kernel is broken" if check.broken else "regression"
    if check.other_results or check.unseen or check.inconclusive:
        return "no verdict"
    reservations = {
        "changed lines were not measured": check.uncovered,
        "the behaviour changed": check.other_effects,
    }
    but = " and ".join(words for words, holds in reservations.items() if holds)
    return f"no regression, but {but}" if but else "no regression"
