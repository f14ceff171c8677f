from collections.abc import Iterator, Sequence

from tcprof.commands import groups, options
from tcprof.finish import show
from tcprof_analyze.present.blocks import Block, Gap, Presentation, Text, Tone
from tcprof_profile import probes

app = options.new_app()


@app.command()
@groups.expand
def doctor(*, outputs: groups.Printed) -> None:
    """List what works on this machine, and how to get the rest.

    \b
    Example:
      tcprof doctor
    """
    checks = probes.doctor()
    show(Presentation(lambda: {"checks": checks}, lambda: _blocks(checks)), outputs)


def _blocks(checks: Sequence[probes.Probe]) -> Iterator[Block]:
    for check in checks:
        label = f"{'ok' if check.ok else 'GAP':<5}{check.name:<16}"
        yield Text(check.found, Tone.PLAIN if check.ok else Tone.DOUBT, label)
        if not check.ok:
            yield Text(f"Needed for {check.needed_for}. {check.remedy}", label=" " * len(label))
    yield Gap()
    yield Text("diff-jit and dump-jit on recordings and pasted dumps need none of these.")
