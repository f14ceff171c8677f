"""What the results of `xdp` and `egress` share: flows of packets across the rig."""

from typing import Annotated

import msgspec

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.saved import Document

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(gt=0)]


class Flow(msgspec.Struct, kw_only=True):
    """What reached the server's veth in one window of steady iperf3 traffic."""

    ns: Positive
    #: Packets as the veth counts them. With segmentation offload, one TCP packet holds up to 64 KiB.
    packets: Positive
    #: The bytes without Ethernet, IP, UDP and TCP headers, as iperf3 counts.
    payload_bytes: Count
    #: The client's CPU time. Sending runs the receiver's network stack too, so that is in it.
    client_cpu_ns: Count
    #: For how long the client was ready to send while something else had its CPU, if the kernel says.
    client_waited_ns: Count = 0
    #: UDP packets that arrived, and then found the iperf3 server's socket full.
    overflowed: Count = 0

    @property
    def packets_per_s(self) -> float:
        return self.packets * 1e9 / self.ns

    @property
    def bits_per_s(self) -> float:
        return self.payload_bytes * 8e9 / self.ns

    @property
    def cpu_percent(self) -> float:
        """The client's CPU time, as a percentage of one CPU."""
        return 100 * self.client_cpu_ns / self.ns


class RigRun(msgspec.Struct, kw_only=True):
    """The base class for what `xdp` or `egress` measured on one kernel."""

    kernel: str
    machine: KernelFacts
    #: The first line that each tool prints for --version.
    tools: dict[str, str] = {}
    client_cpu: int | None = None
    server_cpu: int | None = None
    #: Whether the kernel compiled the programs. None if none was attached.
    jitted: bool | None = None

    @property
    def emulated(self) -> bool:
        return self.machine.emulated


class RigResult(Document, kw_only=True):
    """The base class of the saved results of `xdp` and `egress`."""

    #: `--length`, and the seconds of each timed window.
    length: Positive | None
    duration_s: float
    #: What to tell the user about the input.
    notes: list[str] = []
    #: What ended a kernel's run early, with its remedy.
    failures: list[str] = []
    #: False after a failure or Ctrl-C.
    complete: bool = True
