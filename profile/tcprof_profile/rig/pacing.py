"""Check that iperf3 sleeps between paced packets. 3.16 and 3.17 spin, so their CPU use means nothing."""

from typing import Any

from tcprof_core.documents.traffic import Flow, RigRun
from tcprof_kernels.host import Host
from tcprof_profile.rig import script
from tcprof_profile.rig.script import Rig, Script, TrafficSettings

#: This rate is so low that sending takes about 1% of a CPU.
_PACKETS_PER_S = 500
_WINDOW_S = 0.1


def spins(rig: Rig[Any]) -> bool:
    """Tell whether iperf3 spins in an unfiltered rig. Under emulation any traffic is hard work, so say no."""
    if rig.run.emulated:
        return False
    steps = Script(rig)
    bits = 8 * (rig.traffic.length or script.DEFAULT_LENGTH)
    steps.send("udp", bandwidth=_PACKETS_PER_S * bits, duration_s=_WINDOW_S)
    return never_slept(steps.flows(steps.run())[0])


def spins_on_host() -> bool:
    with Host().start(script.needs({}, mib=0)) as machine:
        run = RigRun(kernel="host", machine=machine.facts)
        return spins(Rig(machine, run, TrafficSettings(rounds=2, duration_s=_WINDOW_S)))


def never_slept(flow: Flow) -> bool:
    """Tell whether the client ran for longer than it slept. On a busy CPU, it may do little of either."""
    slept_ns = flow.ns - flow.client_cpu_ns - flow.client_waited_ns
    return flow.client_cpu_ns > max(slept_ns, flow.ns / 20)
