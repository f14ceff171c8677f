"""The errors that say why a packet's path cannot be found or timed."""

import errno
import os
from collections.abc import Collection

from tcprof_bpf import capture
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner.replies import Refusal
from tcprof_bpf.workload import Workload
from tcprof_core import packet_path
from tcprof_core.documents.recording import Slot
from tcprof_core.errors import BadInput

_KERNEL_ENOTSUPP = 524
_WATCH = "To measure it where it really runs, load it and use `tcprof run --id` or `tcprof flame --id`."
_NOT_BY_DEPTH = "tcprof sets the depth by emptying slots, so it cannot time these calls. `tcprof flame` can."


class Unrunnable(BadInput):
    """The chain loads, but test runs would not show what it does."""


class NoDepths(BadInput):
    """The chain runs, but K filled slots do not make K calls."""


class Unsteady(NoDepths):
    """A repeated run does not do what a single one does."""


def rejection(workload: Workload, release: str, reply: Refusal) -> BadInput:
    """Make the error for an object that did not load, with the end of the verifier's log."""
    owners = [member.path for member in workload.objects if reply.program in member.sites]
    what = f"{reply.program} of {owners[0]}" if owners else workload.object
    return BadInput(
        f"Linux {release} rejected {what}: {runner.rejection_reason(reply)}",
        runner.rejection_remedy(reply),
        detail=runner.rejection_log(reply),
    )


def unexpected(workload: Workload, returned: Collection[int]) -> BadInput:
    traffic, kind = workload.traffic, workload.program_type
    assert traffic and traffic.expect is not None
    values = ", ".join(packet_path.action(value, kind) for value in sorted(returned)[:8])
    packets = f"{len(traffic.packets)} packets of {traffic.capture}" if traffic.capture else "this packet"
    if traffic.trigger:
        packets = "the events of --trigger"
    return BadInput(
        f"{workload.entry} returned {values} for {packets}, not {packet_path.action(traffic.expect, kind)}",
        "`tcprof trace KERNEL --calls`, with the same options, shows what the packet did.",
    )


def no_call(workload: Workload) -> NoDepths:
    return NoDepths(
        f"with this packet, {workload.entry} makes no tail call, and returns {workload.route.returned}",
        "Fill its slots with --slot MAP:INDEX=PROGRAM, choose a packet with --packet or --pcap, "
        "or give it state with --global, --map or --context.",
    )


def refusal(workload: Workload, number: int) -> Unrunnable:
    if number in (_KERNEL_ENOTSUPP, errno.EOPNOTSUPP):
        return Unrunnable(
            f"{workload.entry} has a program type that the kernel cannot test-run",
            f"`tcprof trace` may take it with --trigger COMMAND. {_WATCH}",
        )
    if workload.state.context and number in (errno.EINVAL, errno.ENODEV):
        return Unrunnable(
            f"the kernel cannot test-run {workload.entry} on this packet and context: {os.strerror(number)}",
            "A test run takes only some fields of --context, and an ifindex must be that of a device. "
            "In a guest, --prepare makes one.",
        )
    return Unrunnable(
        f"the kernel cannot test-run {workload.entry} on this packet: {os.strerror(number)}",
        f"It needs a type that takes packets, such as XDP or tc, and a whole frame. {_WATCH}",
    )


def too_long(workload: Workload, release: str, limit: int) -> Unrunnable:
    return Unrunnable(
        f"Linux {release} test-runs {workload.entry} only on frames of up to {limit} bytes",
        f"Give a shorter frame, or a newer kernel. {capture.OFFLOAD}",
    )


def loop(workload: Workload, slot: Slot) -> NoDepths:
    return NoDepths(
        f"the chain of {workload.entry} loops: the packet passes {slot.place} more than once", _NOT_BY_DEPTH
    )


def fallback(empty: Slot, taken: Slot) -> NoDepths:
    return NoDepths(f"with {empty.place} empty, the packet goes on to {taken.place}", _NOT_BY_DEPTH)


def untraceable(workload: Workload, number: int) -> Unrunnable:
    reason = os.strerror(number)
    return Unrunnable(f"tcprof cannot trace the calls of {workload.entry}'s type: {reason}", _WATCH)


def blocked(workload: Workload, program: str, release: str) -> Unrunnable:
    reason = next(refused.reason for refused in workload.route.refused if refused.program == program)
    return Unrunnable(
        f"the packet needs {program}, which Linux {release} did not load: {reason}",
        "Use a kernel that accepts it, or a packet that takes another path.",
    )


def unsteady(what: str, *, rewritten: bool) -> Unsteady:
    if rewritten:
        return Unsteady(
            f"{what} changes from run to run, and the programs rewrite the packet",
            "The kernel does not restore the packet between the repeats of a test run. `tcprof run` does, "
            "with --method time or perf.",
        )
    return Unsteady(
        f"{what} changes from run to run",
        f"Test runs share their maps, so no depth can be set. `tcprof run --flows 1` needs none. {_WATCH}",
    )
