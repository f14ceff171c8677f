"""The `tcprof` command: finds the subcommand, and turns errors into messages and exit statuses."""

import gc
import importlib
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tcprof import __version__, interrupts, streams, terminal
from tcprof_core import files, keeping, pipes, progress
from tcprof_core.errors import BadInput, TcprofError

#: The commands, under the question that they answer. Each is a module of tcprof.commands with a Typer `app`.
QUESTIONS = {
    "What code does the JIT emit?": ("diff-jit", "dump-jit", "audit"),
    "What does a tail call cost?": ("run", "replay", "impact"),
    "What does a packet run in my programs?": ("trace", "snapshot"),
    "Did it break or get slower, and since when?": ("verify", "compare", "check", "bisect"),
    "Why, and where does the time go?": ("explain", "flame", "fold"),
    "Can I have all of that in one report?": ("investigate", "report", "show"),
    "What does it cost among real rules and traffic?": ("rulesets", "xdp", "egress"),
    "What works on this machine?": ("doctor", "kernels"),
}
COMMANDS = tuple(name for names in QUESTIONS.values() for name in names)
INTERNAL_ERROR = 70
#: `git bisect run` would take 2, or a crash, as "bad". From 128 up, it stops.
STOP_BISECTION = 128


class _LazyCommands(MutableMapping[str, Any]):
    """Imports a command only when it is asked for, so that diff-jit does not pay for numpy."""

    def __getitem__(self, name: str) -> Any:
        if name not in COMMANDS:
            raise KeyError(name)
        module = importlib.import_module(f"tcprof.commands.{name.replace('-', '_')}")
        command = typer.main.get_command(module.app)
        command.name = name
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)

    def __setitem__(self, name: str, command: Any) -> None:
        raise TypeError("commands are listed in COMMANDS")

    def __delitem__(self, name: str) -> None:
        raise TypeError("commands are listed in COMMANDS")


def _warn_of_repeats(command: Any, words: Sequence[str]) -> None:
    """Name each option that takes one value and was given several, since the parser keeps only the last."""
    parser = command.make_parser(command.context_class(command, resilient_parsing=True))
    _, _, given = parser.parse_args(list(words))
    for option, count in Counter(given).items():
        if count > 1 and not (option.multiple or option.is_flag):
            terminal.warn(f"{option.opts[-1]} was given {count} times, and only the last counts.")


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _LazyCommands()

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for question, names in QUESTIONS.items():
            formatter.write(f"\n{question}\n")
            with formatter.indentation():
                summaries = (self.commands[name].get_short_help_str(limit=200) for name in names)
                formatter.write_dl(list(zip((name.ljust(width) for name in names), summaries, strict=True)))

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _warn_of_repeats(command, words)
        return name, command, words

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (EOFError, BrokenPipeError) as error:
            # Typer would turn these into status 1, which is a verdict.
            raise RuntimeError(repr(error)) from error


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"tcprof {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback with any error.")] = False,
) -> None:
    """What an eBPF tail call costs, what changed between two kernels, and why.

    \b
    A KERNEL is one of these. A command that must run a kernel takes no saved file:
      v5.9                   a shipped recording (see `tcprof kernels`)
      balancer-6.12          a shipped trace of one packet
      host                   the running kernel
      debian:bookworm        fetched through apt, booted under QEMU
      mainline:v5.9          Ubuntu's mainline build, booted under QEMU
      a vmlinuz, .deb or built source tree, booted under QEMU
      ssh://user@host:port   the kernel running there
      ansible:hosts.ini:lab  that of each host of an inventory, or of a group
      a saved recording, trace or result of a chain, or a pasted listing of JIT code

    \b
    Examples:
      tcprof diff-jit v5.9 v5.10
      tcprof investigate balancer-6.1 balancer-6.12
    """


def _dispatch(arguments: list[str], debug: bool) -> int:
    try:
        try:
            app(arguments, prog_name="tcprof")
        finally:
            sys.stdout.flush()
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else 0
    except KeyboardInterrupt:
        return interrupts.STATUS
    except Exception as raised:
        if debug:
            traceback.print_exc()
        error = files.explained(raised)
        if isinstance(error, TcprofError):
            terminal.error(error)
            if error.evidence:
                _keep_evidence(error.evidence)
            return error.exit_status
        # An extension module turns a Ctrl-C during its import into an error of its own.
        if interrupts.happened() and isinstance(error, ImportError | RuntimeError | SystemError):
            return interrupts.STATUS
        remedy = "This is a bug in tcprof. Run it again with --debug, and report the traceback."
        terminal.error(TcprofError(f"internal error: {type(error).__name__}: {error}", remedy))
        return INTERNAL_ERROR
    return 0


def _keep_evidence(document: Any) -> None:
    from tcprof_core import saved

    kind = document.FORMAT.removeprefix("tcprof-")
    if path := keeping.spare(f"{kind}.json", saved.encode(document)):
        terminal.note(f"The {kind} is kept in {path}.")


def execute(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status. `--debug` may stand anywhere in it."""
    words = [word for word in arguments if word != "--debug"]
    progress.listen(terminal.show_progress)
    progress.hear(terminal.note)
    try:
        with pipes.job(), keeping.carrying_on() as unsaved:
            status = _dispatch(words, debug="--debug" in arguments)
    finally:
        progress.listen(None)
        progress.hear(None)
    for failure in unsaved.values():
        terminal.error(failure)
    if unsaved and status < BadInput.exit_status:
        status = BadInput.exit_status
    command = next((word for word in words if word in COMMANDS), None)
    if command == "check" and status in (BadInput.exit_status, INTERNAL_ERROR):
        return STOP_BISECTION
    return status


def main() -> None:
    interrupts.install()
    streams.guard()
    status = execute(sys.argv[1:])
    interrupts.uninstall()
    # Or else Python walks every module once more as it exits.
    gc.freeze()
    sys.exit(status)
