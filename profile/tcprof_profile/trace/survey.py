"""Choosing the packets to trace: the traffic is grouped by path, and one packet stands for each group."""

from dataclasses import dataclass

from tcprof_bpf.chain import MAX_DEPTH
from tcprof_bpf.objects import obstacles
from tcprof_bpf.objects.relays import PathFinder, RelayedRun, Runs
from tcprof_core import packet_path
from tcprof_core.documents.trace import RUN_LIMIT


@dataclass(frozen=True)
class PacketGroup:
    """The packets that take one path, represented by the first of them."""

    #: The packet's index in the traffic, and its number in the capture.
    index: int
    number: int
    packet: bytes
    weight: int


def group_packets(finder: PathFinder) -> tuple[list[PacketGroup], list[str]]:
    """Group the traffic by path, in the order of the capture. The notes say which packets are left out.

    The programs that the packets get to stay loaded in the guest.
    """
    packets, expect = list(finder.traffic.packets.items()), finder.traffic.expect
    plain, relayed = finder.explore(keep=True)
    runs = {index: finished(finder, run) for index, run in enumerate(plain) if run}
    # A relay spends a call, so a long path is told by the slots that it passes, one at a time.
    long = len(packets) > 1 and any(run and 2 * run.passes >= MAX_DEPTH - 1 for run in relayed)
    by_slot = _one_relay_at_a_time(finder) if long else []
    fitting = finder.expected(runs)
    by_path: dict[object, list[int]] = {}
    for index in fitting:
        passes = tuple(run and run.passes for run in by_slot[index :: len(packets)])
        slots = run.slots if (run := relayed[index]) else ()
        by_path.setdefault((runs[index].returned, slots, passes), []).append(index)
    groups = sorted(sorted(by_path.values(), key=len, reverse=True)[:RUN_LIMIT])
    wanted = "" if expect is None else packet_path.action(expect, finder.workload.program_type)
    left_out = {
        f"they do not return {wanted} (see --expect)": len(runs) - len(fitting),
        "the kernel would not test-run them": len(packets) - len(runs),
        f"a trace holds at most {RUN_LIMIT} paths": len(fitting) - sum(map(len, groups)),
    }
    notes = [
        f"{count} of {len(packets)} packets are left out: {why}." for why, count in left_out.items() if count
    ]
    return [PacketGroup(group[0], *packets[group[0]], len(group)) for group in groups], notes


def finished(finder: PathFinder, run: RelayedRun | None) -> RelayedRun:
    """Return a run that was made without relays. Raise BadInput if it needed a program that is not loaded."""
    workload = finder.workload
    if run and not run.passes:
        return run
    if run and workload.route.refuses(run.slots[0].program):
        raise obstacles.blocked(workload, run.slots[0].program, finder.machine.facts.release)
    raise obstacles.unsteady(f"the packet's path from {workload.entry}", rewritten=False)


def _one_relay_at_a_time(finder: PathFinder) -> Runs:
    script = [*finder.relay(), *finder.fill()]
    for slot in finder.workload.slots:
        if slot.program in (finder.workload.route.needed or ()):
            script += [*finder.relay([slot]), finder.run(), *finder.fill([slot])]
    return finder.execute(script)
