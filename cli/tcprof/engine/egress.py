"""`egress`: one denylist, enforced by each of several filters, under iperf3's traffic."""

from collections.abc import Callable, Sequence

from tcprof.engine import resolve, run
from tcprof.engine.flame import analysed
from tcprof_core.documents.egress import EgressResult
from tcprof_profile.rig import egress_job
from tcprof_profile.rig.egress_job import EgressSettings as EgressSettings

DEFAULTS = EgressSettings()


def egress(
    specs: Sequence[str] = ("host",),
    settings: EgressSettings = DEFAULTS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    *,
    announce: Callable[[str], None] = lambda text: None,
) -> EgressResult:
    """Measure on each kernel in turn. A failure leaves the finished rounds. Ctrl-C raises `Unfinished`.

    `announce` is told what the run will load, before it starts.
    """
    return egress_job.measure(run.runnable(specs, access), settings, analysed, announce)
