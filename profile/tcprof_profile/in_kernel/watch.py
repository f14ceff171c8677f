"""Timing a program that is already loaded, as its real traffic runs it."""

from collections.abc import Sequence

from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import (
    WindowReply,
    of_kind,
)
from tcprof_core.documents.measurement import Batch, Round
from tcprof_core.errors import CannotMeasure
from tcprof_kernels.machine import Machine
from tcprof_profile.in_kernel import bpftool
from tcprof_profile.in_kernel.test_runs import stats_fallback

#: The duration is cut into so many windows, each of which is a round.
WINDOWS = 16
#: How often bpftool attaches for each group of metrics, for a second at a time.
PROFILED_WINDOWS = 3


def watch(machine: Machine, program_id: int, seconds: float) -> list[Round]:
    """A round for each window in which the program ran. Its depth is not known, and is given as 0."""
    span_ms = max(1, round(seconds * 1000 / WINDOWS))
    script = [requests.WatchProgram(program_id, span_ms, WINDOWS, stats_fallback(machine))]
    replies = runner.execute(machine, script, timeout=seconds + 60)
    windows = [reply for reply in of_kind(replies, WindowReply) if reply.run_cnt]
    if len(windows) < 2:
        raise CannotMeasure(
            f"program {program_id} ran {sum(each.run_cnt for each in windows)} times in {seconds:g} s, "
            f"in {len(windows)} of {WINDOWS} windows, and an interval takes 2",
            "Send it traffic, or raise --duration. If it is reached only by tail calls, name its chain's "
            "entry program: the kernel bills the whole chain to that.",
        )
    return [Round(batches=[Batch(0, each.run_cnt, each.run_time_ns / each.run_cnt)]) for each in windows]


def add_profiles(machine: Machine, program_id: int, rounds: Sequence[Round]) -> None:
    """Give the first rounds bpftool's counts too. Those are taken afterwards, not in the same windows."""

    def profile(metrics: Sequence[str]) -> bpftool.Readings:
        argv = ["bpftool", "-j", "prog", "profile", "id", str(program_id), "duration", "1", *metrics]
        return bpftool.parse(machine.run(argv, timeout=300).text)

    for group in bpftool.passes(profile):
        for each in rounds[:PROFILED_WINDOWS]:
            each.batches[0].counters = each.batches[0].counters | profile(group).per_run
