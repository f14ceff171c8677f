"""Give a running guest the modules that a job's programs need, and run the user's script in it."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from tcprof_core import progress
from tcprof_core.errors import BadInput, CannotMeasure, last_lines
from tcprof_kernels.fetch import module_index, modules
from tcprof_kernels.fetch.image import KernelImage
from tcprof_kernels.machine import GuestScript, Machine, World

_SCRIPTS = {
    "bin/modprobe": Path(__file__).with_name("modprobe.sh"),
    "prepare": Path(__file__).with_name("prepare.sh"),
}
_SCRIPT_TIMEOUT_S = 300
#: Without these options, which systemd sets too, each module takes a device name such as dummy0 for itself.
_OPTIONS = {"bonding": "max_bonds=0", "dummy": "numdummies=0", "ifb": "numifbs=0"}


def furnish(machine: Machine, image: KernelImage, world: World) -> None:
    """Run the scripts, which may load a module with options, and then load the other modules.

    Raise BadInput if a script fails.
    """
    loader = _Loader(machine, image)
    for script in world.scripts:
        with progress.task(f"running {script.name}"):
            _run(machine, loader, script)
    if holders := module_index.holding(machine, image, world.btf_names):
        # A driver may refuse to load without its hardware. The object's own load then says what is missing.
        machine.run(["sh", "-c", loader.command(holders, "; ")], timeout=_SCRIPT_TIMEOUT_S)


class _Loader:
    """Copies modules into a guest, each at most once."""

    def __init__(self, machine: Machine, image: KernelImage) -> None:
        self._machine, self._image = machine, image
        self._copied: set[str] = set()
        #: What the kernel or the script asked for, and no module provides.
        self.unknown: list[str] = []

    def command(self, names: Sequence[str], between: str = " && ", options: str = "") -> str:
        """Copy these modules and their dependencies. Return a command of modprobe.sh that loads them."""
        code = modules.in_load_order(self._image, names)
        self._machine.put({f"{name}.ko": code[name] for name in code.keys() - self._copied})
        self._copied |= code.keys()
        steps = []
        for name in code:
            given = f"{_OPTIONS.get(name, '')} {options if name in names else ''}"
            if options and name in names:
                refusal = f"modprobe: {name} is loaded already, so it cannot take options"
                steps.append(
                    f"{{ [ ! -e /sys/module/{name} ] || {{ echo {shlex.quote(refusal)} >&2; false; }}; }}"
                )
            steps.append(f"{{ [ -e /sys/module/{name} ] || insmod {name}.ko {shlex.join(given.split())}; }}")
        return between.join(steps) or "true"

    def answer(self, request: str) -> str:
        """Make the command that serves `modprobe NAME OPTION...`, where NAME may be an alias."""
        name, _, options = request.partition(" ")
        if providers := module_index.providing(self._machine, self._image, name):
            return self.command(providers, options=options)
        self.unknown.append(name)
        return f"echo {shlex.quote(f'modprobe: this kernel has no module {name}')} >&2; false"


def _run(machine: Machine, loader: _Loader, script: GuestScript) -> None:
    """Run a script, and serve its requests for modules until it ends. See modprobe.sh."""
    machine.put({**_SCRIPTS, "script": script.text.encode(), **script.commands})
    deadline, words = time.monotonic() + _SCRIPT_TIMEOUT_S, ["--start"]
    while True:
        if (line := _next_request(machine, words, deadline)) is None:
            raise CannotMeasure(
                f"{script.name} did not finish within {_SCRIPT_TIMEOUT_S} s",
                "End a command that stays running, such as a server, with &.",
                detail=last_lines(machine.get("prepare.log")),
            )
        kind, _, rest = line.partition(" ")
        if kind == "ended":
            break
        client, _, request = rest.partition(" ")
        words = ["--answer", client, loader.answer(request)]
    if rest != "0":
        raise BadInput(
            f"{script.name} failed in the guest, with status {rest}",
            _remedy(script, loader.unknown),
            detail=last_lines(machine.get("prepare.log"), 40),
        )


def _next_request(machine: Machine, words: Sequence[str], deadline: float) -> str | None:
    """Wait for the script to ask for a module or to end. Return None at the deadline.

    A clock that counts instructions runs fast while the guest is idle, and slowly while it is busy. So
    the guest's clock sets a limit too.
    """
    if (left_s := deadline - time.monotonic()) <= 0:
        return None
    try:
        served = machine.run(["bin/modprobe", *words, str(_SCRIPT_TIMEOUT_S)], timeout=left_s)
    except CannotMeasure:
        if time.monotonic() < deadline:
            raise
        return None
    return None if served.status else served.text.strip()


def _remedy(script: GuestScript, unknown: Sequence[str]) -> str:
    if "\N{NO-BREAK SPACE}" in script.text:
        return "It holds no-break spaces, as text from a web page does. Replace them with plain ones."
    advice = "It runs under `sh -e`, with iproute2's ip and busybox."
    if not unknown:
        return advice
    return f"{advice} No module was found for {', '.join(dict.fromkeys(unknown))}."
