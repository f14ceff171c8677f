"""Running `perf record` around a command, on any machine."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tcprof_core.errors import BadInput, CannotMeasure, last_lines
from tcprof_kernels.machine import Machine, Needs

#: The kernel stacks of the command and its children; their user-mode addresses, without callers;
#: or the kernel stacks of every CPU.
Scope = Literal["kernel", "user", "system"]

SCRIPT = Path(__file__).with_name("perf_script.sh")
COUNTERS = ("cycles", "instructions")
SOFTWARE_CLOCK = "cpu-clock"
LONGEST_S = 600
#: What starting and ending perf may take under emulation.
OVERHEAD_S = 300

_ALWAYS = (*COUNTERS, SOFTWARE_CLOCK)
_DATA, _PROBE_DATA = "perf.data", "probe.data"
#: Some milliseconds of work in user mode, and in the kernel.
_USER_WORK = ("awk", "BEGIN { while (i < 300000) i++ }")
_KERNEL_WORK = ("dd", "if=/dev/zero", "of=/dev/null", "bs=1024k", "count=300", "status=none")
#: Primes, so as not to keep step with the timer tick. An interrupt is slow under emulation, and a
#: machine that is watched has work of its own.
_HZ, _EMULATED_HZ, _SYSTEM_HZ = 3989, 499, 997


@dataclass(frozen=True)
class Sampling:
    #: Seconds.
    duration: float = 2.0
    #: Samples a second. None leaves it to `Sampler`.
    frequency: int | None = None
    #: perf's names. None means cycles and instructions where they can be sampled, else the software clock.
    events: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not 0 < self.duration <= LONGEST_S:
            raise BadInput(
                f"cannot sample for {self.duration:g} s", f"Give --duration over 0 and at most {LONGEST_S}."
            )


@dataclass(frozen=True)
class Capture:
    #: What `perf script` printed, gzipped.
    text: bytes
    #: As they were asked for. The first is the one to draw.
    events: Sequence[str]


def needs(base: Needs) -> Needs:
    """Add what sampling needs to `base`."""
    return dataclasses.replace(
        base,
        files={**base.files, SCRIPT.name: SCRIPT},
        tools=list(dict.fromkeys([*base.tools, "perf"])),
        memory_mib=max(base.memory_mib, 768),
    )


class Sampler:
    """Run `wrap(argv)` on the machine in place of `argv`, and then `collect()`."""

    def __init__(self, machine: Machine, sampling: Sampling, scope: Scope = "kernel") -> None:
        self.machine, self.scope = machine, scope
        default = _EMULATED_HZ if machine.facts.emulated else _SYSTEM_HZ if scope == "system" else _HZ
        self.frequency = sampling.frequency or default
        self.events = self._usable(sampling.events)

    def wrap(self, argv: Sequence[str]) -> list[str]:
        """Wrap a command in `perf record`, keeping its input, output and status."""
        # A chain that goes on into a program built without frame pointers can come out empty. And in
        # a call chain, perf script gives user code as offsets in files, where alone it gives the address.
        options = ["--no-bpf-event"] if self.scope == "user" else ["-g", "--kernel-callchains"]
        return self._record(self.events, [*options, "-o", _DATA], argv)

    def collect(self, window: tuple[int, int] | None = None) -> Capture:
        """Read the samples, or those between two readings of CLOCK_MONOTONIC in nanoseconds."""
        span = ["--time", ",".join(f"{ns // 10**9}.{ns % 10**9:09}" for ns in window)] if window else []
        done = self.machine.run(["sh", SCRIPT.name, _DATA, *span], timeout=OVERHEAD_S + LONGEST_S)
        if done.status != 0:
            raise CannotMeasure(
                "perf script could not read what perf recorded",
                "Check that the temporary folder there has room.",
                detail=last_lines(done.stderr),
            )
        return Capture(done.stdout, self.events)

    def _record(self, events: Sequence[str], options: Sequence[str], argv: Sequence[str]) -> list[str]:
        # Events are not grouped. With one leading, each frame would get the IPC of the whole period.
        chosen = [word for event in events for word in ("-e", event)]
        scope = {"user": ["--all-user"], "system": ["-a"], "kernel": []}[self.scope]
        # Without the last two, perf fills ~/.debug.
        common = ["-F", str(self.frequency), "-k", "CLOCK_MONOTONIC", "--no-buildid", "--no-buildid-cache"]
        return ["perf", "record", *chosen, *scope, *common, *options, "--", *argv]

    def _refusal(self, events: Sequence[str]) -> bytes | None:
        """Say why perf cannot sample these events, if it cannot. Its exit status does not tell.

        Asked for cycles with no PMU, a new perf samples a clock instead. And some hypervisors count events,
        but never interrupt for a sample.
        """
        # Refused the kernel, perf would fall back to user mode without a word.
        mode, work = ([], _USER_WORK) if self.scope == "user" else (["--all-kernel"], _KERNEL_WORK)
        probe = self._record(events, [*mode, "--no-bpf-event", "-o", _PROBE_DATA], work)
        done = self.machine.run(probe, timeout=OVERHEAD_S)
        if done.status:
            return done.stderr
        listed = self.machine.run(["perf", "script", "-i", _PROBE_DATA, "-F", "event"], timeout=OVERHEAD_S)
        sampled = set(listed.check().text.split())
        # Any work causes these. The probe may well cause none of another event, such as a tracepoint.
        expected = [name for name in _ALWAYS if any(_is_named(event, name) for event in events)]
        missing = [name for name in expected if not any(_is_named(event, name) for event in sampled)]
        if not missing:
            return None
        others = f", only of {', '.join(sorted(event.rstrip(':') for event in sampled))}" if sampled else ""
        return f"perf took no sample of {' or '.join(missing)}{others}".encode()

    def _usable(self, asked: Sequence[str]) -> Sequence[str]:
        if not asked and self.machine.facts.emulated:
            return [SOFTWARE_CLOCK]
        for events in [asked] if asked else [COUNTERS, [SOFTWARE_CLOCK]]:
            refusal = self._refusal(events)
            if refusal is None:
                return events
        assert refusal is not None
        if b"event syntax error" in refusal:
            raise BadInput(f"perf knows no event {' or '.join(events)}", "`perf list` names the events.")
        detail = "\n".join(refusal.decode(errors="replace").splitlines()[:3])
        if asked and re.search(rb"took no sample|not supported|doesn't support", refusal):
            message = f"perf cannot sample {' and '.join(events)} on this machine"
            raise CannotMeasure(
                message, "Leave out --event. Virtual machines often hide the PMU.", detail=detail
            )
        paranoid = self.machine.facts.sysctls.get("kernel.perf_event_paranoid", "unknown")
        remedy = "Use root (with --sudo for an SSH host), a guest such as debian:bookworm, or a recording."
        if self.scope == "user":
            remedy = "Use root, or run `sysctl kernel.perf_event_paranoid=2`."
        raise CannotMeasure(
            f"perf cannot sample {' and '.join(events)} here (kernel.perf_event_paranoid is {paranoid})",
            f"Leave out --event. {remedy}" if asked else remedy,
            detail=detail,
        )


def _is_named(event: str, name: str) -> bool:
    """Tell whether an event such as `cycles:ppk`, `cpu-cycles` or `cpu_atom/cycles/u` is this plain one."""
    return bool(re.fullmatch(rf"(\w+/)?(cpu-)?{name}([:/]\w*)*", event))
