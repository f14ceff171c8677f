"""The runs that the command of --trigger causes at the entry's hook. See runner/src/hooks.c.

A hook has no test run to time, and a command cannot be run twice to the same effect. So every event is
stepped as it happens, and the runs to keep are chosen afterwards, as a capture's packets are.
"""

import errno
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from tcprof_bpf.objects import obstacles
from tcprof_bpf.objects.preparing import hooks
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import RejectedReply, Reply, TriggeredReply, of_kind
from tcprof_bpf.workload import Workload, pack_packets
from tcprof_core import progress
from tcprof_core.documents.packet_counts import CountedPackets, pack_columns
from tcprof_core.documents.recording import Program
from tcprof_core.documents.trace import REGISTERS, RIP, TracedRun
from tcprof_core.errors import BadInput, CannotMeasure, last_lines
from tcprof_jit.record import recorder
from tcprof_kernels.guest.boot import GuestMachine
from tcprof_kernels.guest.gdb import GdbStub
from tcprof_profile.trace import announced, choosing, coverage, survey
from tcprof_profile.trace.stepping import Stepped, Stepper

_COMMAND_FILE, _OUTPUT_FILE = "trigger.words", "trigger.log"
#: A command of such words needs no shell, whose own system calls would be events too.
_PLAIN = re.compile(r"[\w./][\w./-]*( +[\w@%+=:,./-]+)*", re.ASCII)
#: No further event is stepped once either is reached.
_MOST_EVENTS, _MOST_STEPS = 2000, 500_000
#: How long a command may go on without an event.
_TIMEOUT_S = 120


@dataclass
class _Events:
    """The events so far. Those with one count and one return value are of one kind."""

    limit: int
    advance: progress.Advance
    #: Of each event: its instructions, the rounds of its `rep` instructions, and what it returned.
    rows: list[tuple[int, int, int]] = field(default_factory=list)
    #: The first event of each kind, by its count and its return value.
    firsts: dict[tuple[int, int], Stepped] = field(default_factory=dict)
    addresses: set[int] = field(default_factory=set)
    is_cut_short: bool = False

    def step(self, stub: GdbStub) -> bool:
        """Step the event at whose start the guest has stopped. Return whether to go on."""
        if len(self.rows) == _MOST_EVENTS or sum(row[0] for row in self.rows) >= _MOST_STEPS:
            self.is_cut_short = True
            return False
        stepped = Stepper(stub, self.limit).run(self.advance)
        registers = np.frombuffer(stepped.rows, "<u8").reshape(-1, len(REGISTERS))
        returned = int(registers[-1, REGISTERS.index("rax")]) & 0xFFFFFFFF
        self.rows.append((stepped.instructions, stepped.rep_rounds, returned))
        self.firsts.setdefault((stepped.instructions, returned), stepped)
        self.addresses.update(registers[:-1, RIP].tolist())
        return True


def of_trigger(machine: GuestMachine, workload: Workload, *, limit: int) -> survey.Survey:
    """Load all that the entry can get to, attach it, and step each event that the command causes."""
    workload, hook = workload.reachable(), hooks.of_entry(workload)
    machine.put(
        {_COMMAND_FILE: pack_packets(map(os.fsencode, _program_and_words(machine, workload.trigger)))}
    )
    script = [requests.BeExact(), *runner.load_filled(workload), *survey.describing(workload)]
    script += [requests.Trigger(workload.shape, workload.entry, *hook, _COMMAND_FILE, _OUTPUT_FILE)]
    with progress.task(f"tracing the events of {workload.entry} on {machine.label}") as advance:
        events = _Events(limit, advance)
        try:
            replies = announced.follow_child(
                machine, [*script, requests.DigestMaps(workload.shape)], events.step, _TIMEOUT_S
            )
        except announced.Stalled:
            raise CannotMeasure(
                f"the command of --trigger did not end, {_TIMEOUT_S} s after it was last traced",
                "Give a command that ends by itself. Start a server from the script of --prepare.",
            ) from None
    programs, status = _checked(machine, workload, replies, has_events=bool(events.rows))
    workload = workload.with_route(refused=runner.not_loaded(workload, replies))
    instructions, rep_rounds, returned = np.array(events.rows).T
    columns = {"instructions": instructions, "rep_rounds": rep_rounds, "returned": returned}
    count = len(events.rows)
    packets = CountedPackets(
        count=count,
        is_capture=count > 1,
        warm_up_runs=0,
        traffic_sha256=hashlib.sha256(os.fsencode(workload.trigger)).hexdigest(),
        packed=pack_columns({**columns, "numbers": np.arange(1, count + 1), "digests": np.zeros(count)}),
    )
    return survey.Survey(
        workload,
        _kept_runs(workload.entry, events),
        replies,
        packets,
        survey.map_digests(replies),
        coverage.offsets(events.addresses, programs),
        list(_notes(machine, workload, events, status)),
    )


def _program_and_words(machine: GuestMachine, command: str) -> list[str]:
    """Find the program that runs a command, so that no search along PATH is among the events."""
    words = command.split() if _PLAIN.fullmatch(command) else []
    path = machine.run(["which", words[0]], timeout=60).text.strip() if words else ""
    return [path, *words] if path else ["/bin/sh", "sh", "-c", command]


def _checked(
    machine: GuestMachine, workload: Workload, replies: Sequence[Reply], *, has_events: bool
) -> tuple[list[Program], int]:
    """Return the programs and the command's status. Raise if the entry did not load, attach or run."""
    release = machine.facts.release
    if rejections := of_kind(replies, RejectedReply):
        raise obstacles.rejection(workload, release, rejections[0])
    programs = recorder.programs_in(replies, machine.label, machine.facts)
    [triggered] = of_kind(replies, TriggeredReply)
    if triggered.errno:
        raise BadInput(
            f"Linux {release} cannot attach {workload.entry} to {workload.section}: "
            f"{'it has no such hook' if triggered.errno == errno.ENOENT else os.strerror(triggered.errno)}",
            "Use a kernel that has it, or name another hook with --type SECTION=TYPE/NAME.",
        )
    if not has_events:
        ended = f"failed with status {triggered.status}, and " if triggered.status else ""
        lsm = " An LSM program needs bpf among the kernel's LSMs: add @lsm=bpf to its name."
        raise BadInput(
            f"the command of --trigger {ended}never fired {workload.section}",
            "Give a command that does. The guest has busybox and ip."
            + lsm * (workload.program_type == "lsm"),
            detail=last_lines(machine.get(_OUTPUT_FILE)),
        )
    return programs, triggered.status


def _kept_runs(entry: str, events: _Events) -> list[TracedRun]:
    instructions, _, returned = np.array(events.rows).T
    chosen = choosing.choose(instructions, returned, events.limit)
    standing = choosing.stand_ins(instructions, returned, chosen)
    runs = []
    for at, weight in zip(chosen, np.bincount(standing[standing >= 0]).tolist(), strict=True):
        count, _, value = events.rows[at]
        run = events.firsts[count, value].saved(entry, value)
        runs.append(msgspec.structs.replace(run, number=at + 1, weight=weight))
    return runs


def _notes(machine: GuestMachine, workload: Workload, events: _Events, status: int) -> Iterator[str]:
    for refused in workload.route.refused:
        yield f"{refused.program} did not load, so a tail call to it falls through: {refused.reason}"
    if events.is_cut_short:
        yield (
            f"Only the first {len(events.rows):,} events are counted: a trace steps {_MOST_EVENTS:,}, or "
            f"{_MOST_STEPS:,} instructions."
        )
    if status:
        said = last_lines(machine.get(_OUTPUT_FILE), 1)
        yield f"The command of --trigger ended with status {status}{said and ': '}{said}"
