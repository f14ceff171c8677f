"""What a guest must be given before workloads are loaded in it."""

from collections.abc import Sequence
from pathlib import Path

from tcprof_bpf.workload import Workload
from tcprof_kernels.machine import GuestScript, World

_COMMANDS = {"bin/listen": Path(__file__).with_name("listen.sh")}


def of(workloads: Sequence[Workload]) -> World:
    """Gather the workloads' needs. Two builds that share a script run it once."""
    texts = dict.fromkeys(workload.state.prepare for workload in workloads if workload.state.prepare)
    return World(
        {name for workload in workloads for member in workload.objects for name in member.kernel_names},
        [GuestScript("the script of --prepare", text, _COMMANDS) for text in texts],
    )


def tools(workloads: Sequence[Workload]) -> list[str]:
    """Name the programs that the user's commands get besides busybox, whose own ip can do little."""
    return ["ip"] if any(workload.state.prepare or workload.trigger for workload in workloads) else []
