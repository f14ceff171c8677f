"""`tcprof flame`."""

from typing import Annotated, Literal

import typer

from tcprof import inputs, terminal
from tcprof.commands import dry_run, groups, options
from tcprof.commands.fold import MergeLinks
from tcprof.engine import fold
from tcprof.finish import Outputs, show
from tcprof_analyze.present.flame import present
from tcprof_analyze.present.fold import other_events
from tcprof_bpf.objects.choice import NO_OBJECT
from tcprof_core import keeping
from tcprof_core.errors import BadInput
from tcprof_flame import flame_files

app = options.new_app()

Events = Annotated[
    list[str] | None,
    typer.Option("--event", help="Sample this perf event (repeatable), or draw this one of a file."),
]
Duration = Annotated[float | None, typer.Option("--duration", help="Seconds to sample for. Default: 2.")]
Frequency = Annotated[int | None, typer.Option("--frequency", min=1, max=100_000, help="Samples a second.")]
Replay = Annotated[bool, typer.Option("--replay", help="Profile a live kernel's code by replay on this CPU.")]
Exact = Annotated[bool, typer.Option("--exact", help="Trace --object, and draw its exact instructions.")]
Runs = Annotated[
    list[int] | None,
    typer.Option("--runs", min=1, max=1 << 62, help="How many runs a file covers. Once for each file."),
]
Annotate = Annotated[bool, typer.Option("--annotate", help="List the instructions with their samples.")]
Raw = Annotated[bool, typer.Option("--raw", help="Show the samples where they landed, with skid.")]
Color = Annotated[Literal["kind", "ipc"], typer.Option("--color", help="What frames are coloured by.")]
Renderer = Annotated[
    Literal["tcprof", "flamegraph.pl", "inferno"], typer.Option("--renderer", help="What draws the SVG.")
]


@app.command()
@groups.expand
def flame(
    sources: options.KernelsOrHost = None,
    shape: options.Shape = None,
    merge_links: MergeLinks = False,
    annotate: Annotate = False,
    raw: Raw = False,
    color: Color = "kind",
    renderer: Renderer = "tcprof",
    duration: Duration = None,
    frequency: Frequency = None,
    event: Events = None,
    replay: Replay = False,
    exact: Exact = False,
    runs: Runs = None,
    *,
    flows: groups.ManyFlows,
    choice: groups.Object,
    selector: groups.Loaded,
    output: options.Output = None,
    force: options.Force = False,
    json: options.Json = False,
    access: groups.KernelAccess,
) -> None:
    """Profile a chain with perf, and draw where its time, cycles and instructions go.

    A live kernel is profiled inside, and a recording by replay. A trace gives exact instructions. Any file
    that `fold` reads can stand for a kernel. Two give their difference. Writes an interactive SVG, the folded
    stacks and the profile: -o names one of them, or their folder.

    \b
    Examples:
      tcprof flame v5.9 v5.10 --merge-links -o diff.svg
      tcprof flame host --setup balancer.toml --flows 1,1M
    """
    specs = sources or ["host"]
    if len(specs) > 2:
        raise BadInput(f"flame takes one kernel or two, not {len(specs)}", "`tcprof investigate` takes more.")
    kernels = [spec for spec in specs if not inputs.is_profile(spec)]
    # Two numbers of flows or of CPUs on one kernel give their difference, as two kernels do.
    each_kernel = len(flows.one_by_one()) if flows else 1
    specs = [spec for spec in specs for _ in range(each_kernel if spec in kernels else 1)]
    if len(specs) > 2:
        raise BadInput(
            f"flame draws one profile or two, and these kernels, flows and CPUs make {len(specs)}",
            "Give two values to only one of them.",
        )
    if access.dry_run:
        dry_run.show(kernels, access, choice)
        return
    style = flame_files.Style(merge_links, color, None if renderer == "tcprof" else renderer, raw)
    outputs = flame_files.plan(specs, kernels, output, overwrite=force)
    from_files = fold.for_drawing([spec for spec in specs if spec not in kernels], runs or [], event or [])
    if kernels:
        from tcprof.engine import flame as workflow

        seconds = workflow.DEFAULT_SAMPLING.duration if duration is None else duration
        request = workflow.FlameRequest(
            shape=shape,
            choice=choice,
            selector=selector,
            sampling=workflow.Sampling(seconds, frequency, event or ()),
            replay=replay,
            exact=exact,
            flows=flows,
        )
        measured = workflow.profiles(kernels, request, access, beside=from_files)
    elif any((shape, duration, frequency, replay, exact, selector, flows, choice != NO_OBJECT)):
        raise BadInput(
            f"{specs[0]} is a profile already, so options for taking one do not apply",
            "Leave them out, or name a kernel.",
        )

    profiles = []
    for side, spec in enumerate(specs):
        profiles.append(next(measured) if spec in kernels else from_files.pop(0))
        outputs.write_side(side, profiles[-1], style)
    if len(profiles) == 2:
        outputs.write_difference(profiles[0], profiles[1], style)
    for note in filter(None, (other_events(profile) for profile in profiles if profile.method == "file")):
        terminal.note(note)
    paths, profiles = list(map(keeping.where, outputs.paths())), list(map(style.attributed, profiles))
    shown = present(profiles, paths, merge_links=merge_links, annotated=annotate, by_ipc=color == "ipc")
    show(shown, Outputs(json))
    terminal.note(f"wrote {', '.join(map(str, paths))}")
