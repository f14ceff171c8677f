"""`tcprof trace`"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from tcprof import inputs, terminal
from tcprof.commands import dry_run, groups, options
from tcprof.finish import Outputs, show
from tcprof_core import files, keeping, saved
from tcprof_core.errors import BadInput

app = options.new_app()

FirstPacket = Annotated[
    bool, typer.Option("--first-packet", help="Trace the first run after loading, not the steady state.")
]
Baseline = Annotated[
    Path | None, typer.Option("--baseline", metavar="FILE", help="Also trace this other build of --object.")
]
Calls = Annotated[
    bool, typer.Option("--calls", help="Tell what the packet did: each call, with its key and its result.")
]
Full = Annotated[bool, typer.Option("--full", help="List every function, helper, map and line.")]


@app.command()
@groups.expand
def trace(
    kernels: options.Kernels,
    first_packet: FirstPacket = False,
    baseline: Baseline = None,
    full: Full = False,
    calls: Calls = False,
    *,
    choice: groups.Object,
    outputs: groups.Saved,
    access: groups.LiveAccess,
) -> None:
    """Count every instruction that a packet runs in your programs, helpers and maps included.

    Each kernel is booted under emulation, which needs no root, and a saved trace can stand for one. Several
    come side by side. With --pcap, every packet of the capture is counted. -o names a file, or a folder for
    several. A trace holds the packets that were stepped, and the map entries that they read.

    \b
    Examples:
      tcprof trace balancer-6.1 balancer-6.12
      tcprof trace debian:bookworm debian:trixie --object prog.o --packet frame.hex
      tcprof trace debian:trixie --setup prog.toml --calls
      tcprof trace debian:trixie --baseline old.o --object new.o
    """
    from tcprof.engine import trace as engine
    from tcprof.engine.new_traces import Unexpected
    from tcprof_analyze.present.packets import present
    from tcprof_core.documents.trace import Trace

    if access.accel == "kvm":
        raise BadInput("a trace is made under emulation, so --accel kvm does not apply", "Leave it out.")
    if access.dry_run:
        saved_baseline = [str(baseline)] if baseline and inputs.is_trace(str(baseline)) else []
        dry_run.show([*saved_baseline, *kernels], access, choice, "trace")
        return
    labels = [f"{spec}-{side}" for spec in kernels for side in "ab"] if baseline else kernels
    paths = _paths(labels, outputs)

    def rescue(place: int, finished: Trace) -> None:
        if paths:
            outputs.write(paths[place], saved.encode(finished), "saved")
        elif path := keeping.spare("trace.json", saved.encode(finished)):
            terminal.note(f"The finished trace of {finished.name} is kept in {path}.")

    try:
        traces = engine.from_options(
            kernels, choice, access, baseline=baseline, first_packet=first_packet, rescue=rescue
        )
    except Unexpected as error:
        if calls:
            show(present([error.evidence], full=full, calls=True), outputs)
        if len(paths) == 1 and (outputs.force or not paths[0].exists()):
            outputs.write(paths[0], saved.encode(error.evidence), "saved")
            error.evidence = None
        raise
    with keeping.uninterrupted():
        for path, made in zip(paths, traces, strict=False):
            outputs.write(path, saved.encode(made), "saved")
    show(present(traces, full=full, calls=calls), outputs)


def _paths(labels: Sequence[str], outputs: Outputs) -> list[Path]:
    """Checked before the work. Several traces are numbered, so that a report keeps their order."""
    if (output := outputs.output) is None:
        return []
    paths = [output]
    if len(labels) > 1 or output.is_dir():
        stem = output.with_suffix("") if output.suffix == ".json" else output / "trace"
        names = (Path(label).name.removesuffix(".json") for label in labels)
        plain = (re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)[:60] for name in names)
        paths = [stem.with_name(f"{stem.name}-{n}-{name}.json") for n, name in enumerate(plain, 1)]
    for path in paths:
        files.check_writable(path, overwrite=outputs.force)
    return paths
