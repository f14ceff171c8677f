"""Build the rig and send traffic across it, through the runner. See runner/src/rig.h."""

import errno
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import (
    AttachedReply,
    ErrorReply,
    HeldReply,
    PinnedReply,
    Reply,
    TrafficReply,
    of_kind,
    parse,
)
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_core import tools
from tcprof_core.documents.egress import EgressResult
from tcprof_core.documents.traffic import Flow, RigRun
from tcprof_core.documents.xdp import XdpResult
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.machine import Files, Kernel, Machine, Needs
from tcprof_profile import rounds
from tcprof_profile.in_kernel import timing

#: In the range that RFC 2544 reserves for benchmarks.
CLIENT, SERVER = "198.18.0.1", "198.18.0.2"
#: UDP payload bytes: iperf3's least, the default, and the most that needs no fragments.
SHORTEST, DEFAULT_LENGTH, LONGEST = 16, 1470, 1472
WARM_UP_S = 0.05
RUNNER = (f"./{runner.NAME}",)

R = TypeVar("R", bound=RigRun)
#: A callback that is told what a run will load, before the run starts.
Announce = Callable[[str], None]

_MACS = {"client": "02:00:00:00:00:01", "server": "02:00:00:00:00:02"}
_PORTS = range(5201, 30000)
#: The headers of IP, and of TCP with its timestamp option.
_TCP_HEADER_BYTES = 52
#: How long the runner may wait, beyond a window, for the traffic to start or to be counted.
_TIMEOUT_S = 120


@dataclass(frozen=True, kw_only=True)
class TrafficSettings:
    """How traffic is sent and timed."""

    rounds: int
    #: Seconds in each timed window.
    duration_s: float
    #: Bytes in each of iperf3's writes. None is `DEFAULT_LENGTH` for UDP, and iperf3's own for TCP.
    length: int | None = None
    #: The client's CPU. None is the best that the runner may use.
    cpu_id: int | None = None

    def __post_init__(self) -> None:
        if not 2 <= self.rounds <= 1000:
            raise BadInput(f"cannot take {self.rounds} rounds", "Give --rounds from 2 to 1000.")
        if not 0.01 <= self.duration_s <= 60:
            raise BadInput(f"cannot time {self.duration_s:g} s", "Give --duration from 0.01 to 60 seconds.")
        if self.length is not None and not SHORTEST <= self.length <= LONGEST:
            raise BadInput(
                f"a length of {self.length} bytes does not fit one of iperf3's packets",
                f"Give --length from {SHORTEST} to {LONGEST}.",
            )


def needs(files: Files, *, more_tools: Sequence[str] = (), modules: Sequence[str] = (), mib: int) -> Needs:
    """List what a machine needs to run the rig, along with the job's own files, tools and modules."""
    programs = ["iperf3", "ip", *more_tools]
    for name in programs:
        tools.require(name, "measure under traffic")
    return Needs(
        files={**runner.files(), **files}, tools=programs, modules=["veth", *modules], cpus=2, memory_mib=mib
    )


def fill(
    result: XdpResult | EgressResult,
    kernels: Sequence[Kernel],
    needs: Needs,
    job: Callable[[Machine, str], None],
) -> None:
    """Run a job that adds to `result` on each kernel. Rounds are long, so even one is worth keeping."""
    filling = rounds.Filling(
        result, lambda: (series.rounds for run in result.runs for series in run.series), 1
    )
    try:
        filling.on_each(kernels, needs, job, lambda label, why: result.failures.append(f"{label}: {why}"))
    finally:
        labels = [kernel.label for kernel in kernels]
        result.runs.sort(key=lambda run: labels.index(run.kernel))


def forecast(kernels: Sequence[Kernel], loads: str, traffic_s: float) -> str:
    names = ", ".join(kernel.label for kernel in kernels)
    return (
        f"On {names}, this will make two network namespaces, load {loads}, and send traffic between them "
        f"for about {math.ceil(traffic_s)} s."
    )


def versions(machine: Machine, more_tools: Sequence[str] = ()) -> dict[str, str]:
    """Ask iperf3 and each of `more_tools` for its version."""
    return {
        name: machine.run([name, "--version"], timeout=60).text.partition("\n")[0]
        for name in ("iperf3", *more_tools)
    }


class Rig(Generic[R]):
    """Two namespaces and their veth pair, which last for as long as the machine's work folder.

    `server` and `others` are the addresses of the server's side. `run` is what is measured across it.
    """

    def __init__(
        self,
        machine: Machine,
        run: R,
        traffic: TrafficSettings,
        server: str = SERVER,
        others: Sequence[str] = (),
    ) -> None:
        self.machine, self.run, self.traffic, self.server = machine, run, traffic, server
        #: Each run of iperf3 takes a new port, since the sockets of the run before may linger.
        self.ports = itertools.cycle(_PORTS)
        made = _execute(machine, [requests.MakeRig()], _TIMEOUT_S)
        self.holder = of_kind(made, HeldReply)[0].holder
        pair = f"client address {_MACS['client']} type veth peer name server address {_MACS['server']}"
        setup = Script(self)
        setup.add(
            _configure("client", [CLIENT], [server, *others], f"link add {pair} netns /proc/self/fd/9"),
            _configure("server", [server, *others], [CLIENT]),
            requests.AwaitAddress(server),
        )
        setup.run()


class Script:
    """The commands of one runner in the rig. They must leave the rig as they found it."""

    def __init__(self, rig: Rig[Any]) -> None:
        self.rig, self.traffic = rig, rig.traffic
        #: For each run of iperf3, the payload of its UDP packets, or None for TCP.
        self._payloads: list[int | None] = []
        self._limit_s: float = _TIMEOUT_S
        self.commands: list[RunnerRequest] = [requests.EnterRig(rig.holder, rig.traffic.cpu_id)]

    def add(self, *commands: RunnerRequest, limit_s: float = 0) -> None:
        """Append commands. `limit_s` is how long they may take, if that is more than a moment."""
        self.commands += commands
        self._limit_s += limit_s

    def send(self, protocol: str, *, bandwidth: int = 0, duration_s: float | None = None) -> None:
        """Add a run of iperf3, at this many bits per second or else as fast as it can. See `flows`."""
        window_s = duration_s or self.traffic.duration_s
        length = self.traffic.length or (DEFAULT_LENGTH if protocol == "udp" else None)
        options: list[str | int] = ["-t", math.ceil(window_s) + _TIMEOUT_S, "-b", bandwidth]
        options += ["-u"] if protocol == "udp" else []
        options += ["-l", length] if length else []
        times = round(WARM_UP_S * 1000), round(window_s * 1000)
        self._payloads.append(length if protocol == "udp" else None)
        self.add(
            requests.SendTraffic(*times, self.rig.server, next(self.rig.ports), options),
            limit_s=window_s + _TIMEOUT_S,
        )

    def flows(self, replies: Iterable[Reply]) -> list[Flow]:
        """Read one flow from the replies for each call of `send`."""
        return [_flow(*pair) for pair in zip(of_kind(replies, TrafficReply), self._payloads, strict=True)]

    def run(self, argv: Sequence[str] = RUNNER) -> list[Reply]:
        """Run the script. Note in the rig's run which CPUs it used and whether its programs were JITed."""
        run, replies = self.rig.run, _execute(self.rig.machine, self.commands, self._limit_s, argv)
        run.client_cpu = timing.pinned_cpu(replies)
        run.server_cpu = of_kind(replies, PinnedReply)[0].server_cpu
        for reply in of_kind(replies, AttachedReply):
            run.jitted = bool(reply.jitted)
        return replies


def _execute(
    machine: Machine, commands: Sequence[RunnerRequest], limit_s: float, argv: Sequence[str] = RUNNER
) -> list[Reply]:
    result = machine.run(argv, stdin=requests.encode(commands), timeout=limit_s)
    try:
        return runner.decode(result)
    except CannotMeasure as error:
        error.remedy = error.remedy or _remedy(of_kind(parse(result.text), ErrorReply))
        raise


def _flow(reply: TrafficReply, udp_payload: int | None) -> Flow:
    # IP counts after the receiver has merged TCP segments, so its packets are the ones with headers.
    tcp_bytes = max(0, reply.ip_bytes - _TCP_HEADER_BYTES * reply.ip_packets)
    return Flow(
        ns=reply.ns,
        packets=reply.packets,
        payload_bytes=reply.packets * udp_payload if udp_payload else tcp_bytes,
        client_cpu_ns=reply.client_cpu_ns,
        client_waited_ns=reply.client_waited_ns,
        overflowed=reply.overflowed,
    )


def _remedy(errors: Sequence[ErrorReply]) -> str:
    if any(error.errno == errno.ESRCH for error in errors):
        return "Run again."
    if any(error.request == requests.SendTraffic.__struct_config__.tag for error in errors):
        return "Check that iperf3 works on that machine and that nothing stops it, and run again."
    return "Use a kernel that has network namespaces, veth, tc and cgroup v2, such as debian:bookworm."


def _configure(side: str, own: Iterable[str], peers: Iterable[str], *first: str) -> RunnerRequest:
    # Add only host routes, so that nothing else can be addressed. No ARP or IPv6 adds to the counts.
    lines = [*first, f"link set {side} addrgenmode none", f"link set {side} up", "link set lo up"]
    lines += [f"address add {address}/32 dev {side}" for address in own]
    mac = _MACS["server" if side == "client" else "client"]
    for address in peers:
        lines += [f"route add {address}/32 dev {side}", f"neigh add {address} lladdr {mac} dev {side}"]
    return requests.ConfigureSide(side, lines)
