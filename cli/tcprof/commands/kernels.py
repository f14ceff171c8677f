from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import typer

from tcprof import terminal
from tcprof.commands import options
from tcprof.engine import kernels, resolve
from tcprof.finish import Outputs, show
from tcprof_analyze.present.blocks import (
    Block,
    Gap,
    Heading,
    Preformatted,
    Presentation,
    Span,
    Table,
    Text,
    Tone,
)
from tcprof_core.errors import BadInput

app = options.new_app()

Names = Annotated[list[str], typer.Argument(help="debian:SUITE, mainline:TAG or a .deb.")]


@app.callback(invoke_without_command=True)
def _kernels(context: typer.Context, json: options.Json = False) -> None:
    """List the shipped recordings, and manage the cache of kernels that can boot.

    \b
    Examples:
      tcprof kernels
      tcprof kernels fetch debian:bookworm mainline:v5.9
      tcprof kernels remove --all
    """
    context.obj = json
    if context.invoked_subcommand is None:
        list_(context)


@app.command("list")
def list_(context: typer.Context, json: options.Json = False) -> None:
    """List the shipped recordings, the cached kernels and the saved guests.

    \b
    Example:
      tcprof kernels list --json
    """
    inventory = kernels.inventory()
    _show(context, json, inventory, _inventory(inventory))


@app.command()
def fetch(
    context: typer.Context,
    names: Names,
    refresh: Annotated[bool, typer.Option("--refresh", help="Fetch again what is already cached.")] = False,
    json: options.Json = False,
) -> None:
    """Download kernels now, so that later commands need no network.

    \b
    Example:
      tcprof kernels fetch debian:bullseye debian:bookworm/6.12
    """
    outcomes = kernels.fetch(names, refresh=refresh)
    fetched = [outcome.value for outcome in outcomes if outcome.value]
    failed = [outcome for outcome in outcomes if outcome.error]
    errors = {outcome.spec: str(outcome.error) for outcome in failed}
    _show(context, json, {"fetched": fetched, "failed": errors}, [_cached(fetched)])
    for outcome in failed[:-1]:
        assert outcome.error
        terminal.error(outcome.error)
    resolve.values(failed[-1:])


@app.command()
def remove(
    context: typer.Context,
    names: Annotated[
        list[str] | None, typer.Argument(help="Kernels, as `tcprof kernels` names them.")
    ] = None,
    all: Annotated[bool, typer.Option("--all", help="Remove every kernel, recording and guest.")] = False,
    guests: Annotated[bool, typer.Option("--guests", help="Remove the saved guests only.")] = False,
    json: options.Json = False,
) -> None:
    """Remove kernels, with their recordings and saved guests, from the cache.

    \b
    Example:
      tcprof kernels remove debian:bullseye
    """
    if bool(names) + all + guests != 1:
        raise BadInput(
            "name the kernels to remove, or else give --all or --guests", "`tcprof kernels` lists them."
        )
    if guests:
        gone = kernels.remove_guests()
        lines = [f"removed a saved guest of {guest.name} ({guest.size_bytes / 1e6:.0f} MB)" for guest in gone]
        document = {"removed": [], "removed_guests": gone}
        _show(context, json, document, map(Text, lines or ["the cache held no saved guest"]))
        return
    removed = kernels.remove(names) if names else kernels.remove_all()
    lines = [f"removed {entry.name} ({entry.size_bytes / 1e6:.0f} MB)" for entry in removed]
    _show(context, json, {"removed": removed}, map(Text, lines or ["the cache held no kernel"]))


@app.command()
def config() -> None:
    """Print a config fragment for a small kernel that tcprof can boot, with BTF and mitigations.

    \b
    Example:
      tcprof kernels config > tcprof.config
    """
    lines = kernels.config_fragment().splitlines()
    show(Presentation(lambda: lines, lambda: [Preformatted(lambda width: lines)]), Outputs())


def _show(context: typer.Context, json: bool, document: object, blocks: Iterable[Block]) -> None:
    """`--json` may stand before the subcommand or after it."""
    show(Presentation(lambda: document, lambda: blocks), Outputs(json or context.obj))


def _inventory(inventory: kernels.Inventory) -> Iterator[Block]:
    rows = [
        (recording.name, recording.release, ", ".join(recording.shapes)) for recording in inventory.shipped
    ]
    yield Heading("Shipped recordings, which can be diffed and replayed but not booted")
    yield Table(("kernel", "release", "shapes"), (), rows)
    yield from (Text(f"Shipped traces of a load balancer: {', '.join(inventory.traces)}."), Gap())
    # A path is not wrapped, so that it can be copied.
    yield Preformatted(lambda width: [Span(f"Cached in {inventory.cache}", Tone.STRONG)])
    yield _cached(inventory.cached) if inventory.cached else Text("nothing yet")
    if guests := inventory.saved_guests:
        saved = [(g.name, g.cpu, g.qemu, g.used, f"{g.size_bytes / 1e6:.0f}") for g in guests]
        yield from (Gap(), Heading("Saved guests, which resume in place of a boot"))
        yield Table(("kernel", "CPU", "QEMU", "last used"), ("MB",), saved)
    cached = {entry.name for entry in inventory.cached}
    others = [name for name in resolve.DEBIAN_NAMES if name not in cached]
    yield Gap()
    yield Text(f"Fetched on first use: {', '.join([*others, 'mainline:vX.Y'])}.")
    yield Text("Also: host, ssh://HOST, ansible:INVENTORY, a vmlinuz, a .deb or a built tree.")


def _cached(cached: Sequence[kernels.Cached]) -> Table:
    rows = [(e.name, e.release, e.fetched, f"{e.size_bytes / 1e6:.0f}", str(e.recordings)) for e in cached]
    return Table(("kernel", "release", "fetched"), ("MB", "recordings"), rows)
