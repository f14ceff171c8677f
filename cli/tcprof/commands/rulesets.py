import functools
from enum import StrEnum
from typing import Annotated

import typer

from tcprof.commands import dry_run, groups, options, traffic_options
from tcprof.finish import finish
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
    budget: options.Budget = None,
    cpu_id: options.CpuId = None,
    *,
    outputs: groups.Plotted,
    access: groups.LiveAccess,
) -> None:
    """Time the same XDP drop rules as a chain of tail calls, and merged into one program.

    By default: a single ruleset, 20 rulesets of 1 rule, and 2 of 300. A saved result is shown again.

    \b
    Examples:
      sudo tcprof rulesets --plot rulesets.svg
      sudo tcprof rulesets --rulesets 8 --rules 10 --keys indirect --pcap edge.pcap
    """
    from tcprof.engine import rulesets as engine
    from tcprof_analyze.present.rulesets import failures, present

    specs = kernels or ["host"]
    if access.dry_run:
        dry_run.show(specs, access)
        return
    shown = traffic_options.saved_result(context, specs, RulesetsResult)
    work = functools.partial(
        engine.rulesets,
        specs,
        engine.cases_for(count, rules),
        keys=keys.value,
        seed=seed,
        pcap=pcap,
        packets=packets,
        budget_s=budget,
        cpu_id=cpu_id,
        access=access,
    )
    document = finish(outputs, lambda: shown or work(), present)
    if document.failures and not shown:
        raise CannotMeasure("\n".join(failures(document)))
