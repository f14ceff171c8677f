from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tcprof import terminal
from tcprof.commands import deliver, groups, options, traffic_options
from tcprof.views import dry_run as dry_run_view
from tcprof_core import saved
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.errors import CannotMeasure

app = options.new_app()


class Keys(StrEnum):
    DIRECT = "direct"
    INDIRECT = "indirect"


@app.command()
@groups.expand
def rulesets(
    context: typer.Context,
    kernels: options.KernelsOrHost = None,
    count: Annotated[
        int | None, typer.Option("--rulesets", min=1, help="How many rulesets. Alone: of 1 rule.")
    ] = None,
    rules: Annotated[
        int | None, typer.Option("--rules", min=1, help="Rules in each. Alone: in 20 rulesets.")
    ] = None,
    keys: Annotated[
        Keys, typer.Option("--keys", case_sensitive=False, help="Whether the verifier sees a constant key.")
    ] = Keys.DIRECT,
    seed: Annotated[
        int, typer.Option("--seed", min=0, max=2**32 - 1, help="Draws the rules and the packets.")
    ] = 1,
    pcap: options.Pcap = None,
    packets: Annotated[
        int | None,
        typer.Option(
            "--packets",
            min=1,
            max=1_000_000,
            help="How many to generate (1,000), or the most to take from --pcap (10,000).",
        ),
    ] = None,
    budget: deliver.Budget = None,
    cpu_id: deliver.CpuId = None,
    json: options.Json = False,
    output: options.Output = None,
    plot: options.Plot = None,
    force: options.Force = False,
    *,
    access: groups.LiveAccess,
) -> None:
    """Time the same XDP drop rules as a chain of tail calls, and merged into one program.

    By default: a single ruleset, 20 rulesets of 1 rule, and 2 of 300. A saved result is shown again.

    \b
    Examples:
      sudo tcprof rulesets --plot rulesets.svg
      sudo tcprof rulesets --rulesets 8 --rules 10 --keys indirect --pcap edge.pcap
    """
    from tcprof.workflows import rulesets as workflow

    specs = kernels or ["host"]
    if access.dry_run:
        dry_run_view.show(specs, access)
        return
    deliver.Outputs(output=output, plot=plot, force=force).check()
    shown = traffic_options.saved_result(context, specs, RulesetsResult)
    document = shown or workflow.rulesets(
        specs,
        workflow.cases_for(count, rules),
        keys=keys.value,
        seed=seed,
        pcap=pcap,
        packets=packets,
        budget_s=budget,
        cpu_id=cpu_id,
        access=access,
    )
    _deliver(document, json, output, plot, force, measured=not shown)


def _deliver(
    document: RulesetsResult,
    json: bool,
    output: Path | None,
    plot: Path | None,
    force: bool,
    *,
    measured: bool,
) -> None:
    from tcprof.views import rulesets as view
    from tcprof_analyze.network import rulesets as analysis

    if output:
        saved.save(output, document, overwrite=force)
        terminal.note(f"saved {output}")
    results = analysis.summarize(document)
    if json:
        terminal.print_json(
            {"results": results, "complete": document.complete, "failures": document.failures}
        )
    else:
        view.show(results)
    for warning in dict.fromkeys(warning for result in results for warning in result.warnings):
        terminal.warn(warning)
    if plot:
        from tcprof_analyze.present import plotting

        plotting.save(analysis.plot(results), plot, overwrite=force)
        terminal.note(f"drew {plot}")
    if document.failures and measured:
        raise CannotMeasure("\n".join(f"{kernel} failed: {why}" for kernel, why in document.failures.items()))
    if not document.complete:
        terminal.warn("this run was interrupted, and has fewer rounds or kernels than were asked for.")
        if measured:
            raise KeyboardInterrupt
