"""Time a program that is already loaded, as its real traffic runs it."""

from tcprof_bpf.objects import loaded
from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import WindowReply, of_kind
from tcprof_core import progress
from tcprof_core.documents.measurement import Batch, Measurement, Round
from tcprof_core.documents.recording import LOADED
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.machine import Kernel, Machine, Needs
from tcprof_profile.in_kernel import methods
from tcprof_profile.in_kernel.measure import new_series
from tcprof_profile.in_kernel.methods import stats_fallback

#: The duration is cut into this many windows, each of which is a round.
WINDOWS = 16


def watch(kernel: Kernel, chosen: loaded.Selector, seconds: float, method: str) -> Measurement:
    """Time a loaded program by the kernel's statistics, and add any counts that the method takes."""
    watching = [name for name, method_class in methods.METHODS.items() if method_class.watches]
    kind = methods.named(watching[0] if method == methods.AUTO else method)
    if not kind.watches:
        raise BadInput(
            f"--method {method} times test runs, and tcprof does not run a program that it only watches",
            f"Use {' or '.join(f'--method {name}' for name in watching)}.",
        )
    with kernel.start(Needs(files=runner.files(), tools=kind.tools)) as machine:
        program_id = loaded.find_id(machine, chosen)
        series = new_series(machine, kernel.label, LOADED, kind.name)
        # The program runs in other tasks and in interrupts, each of which has its own setting.
        series.ssbd = None
        with progress.task(f"watching program {program_id} for {seconds:g} s"):
            series.rounds = _windows(machine, program_id, seconds)
            kind(machine).after_watching(program_id, series.rounds)
    return Measurement(series=[series], request={"program_id": program_id, "seconds": seconds})


def _windows(machine: Machine, program_id: int, seconds: float) -> list[Round]:
    """Make a round of each window in which the program ran. The depth is not known, and is given as 0."""
    span_ms = max(1, round(seconds * 1000 / WINDOWS))
    script = [requests.WatchProgram(program_id, span_ms, WINDOWS, stats_fallback(machine))]
    replies = runner.execute(machine, script, timeout=seconds + 60)
    windows = [reply for reply in of_kind(replies, WindowReply) if reply.run_cnt]
    if len(windows) < 2:
        raise CannotMeasure(
            f"program {program_id} ran {sum(window.run_cnt for window in windows)} times in {seconds:g} s, "
            f"in {len(windows)} of {WINDOWS} windows, and an interval takes 2",
            "Send it traffic, or raise --duration. If it is reached only by tail calls, name its chain's "
            "entry program: the kernel bills the whole chain to that.",
        )
    return [
        Round(batches=[Batch(0, window.run_cnt, window.run_time_ns / window.run_cnt)]) for window in windows
    ]
