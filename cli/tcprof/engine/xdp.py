"""`xdp`: the rulesets on the receiving end of a veth pair, under iperf3's traffic."""

from collections.abc import Callable, Sequence

from tcprof.engine import resolve, run
from tcprof_core.documents.xdp import XdpResult
from tcprof_profile.rig import xdp_job
from tcprof_profile.rig.xdp_job import XdpSettings as XdpSettings

DEFAULTS = XdpSettings()


def xdp(
    specs: Sequence[str] = ("host",),
    settings: XdpSettings = DEFAULTS,
    access: resolve.Access = resolve.DEFAULT_ACCESS,
    *,
    announce: Callable[[str], None] = lambda text: None,
) -> XdpResult:
    """Measure on each kernel in turn. A failure leaves the finished rounds. Ctrl-C raises `Unfinished`.

    `announce` is told what the run will load, before it starts.
    """
    return xdp_job.measure(run.runnable(specs, access), settings, announce)
