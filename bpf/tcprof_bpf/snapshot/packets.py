"""`--capture SECONDS`: the packets that enter a loaded program, by a probe on its entry."""

import os
import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tcprof_bpf import build, pcap
from tcprof_bpf.objects import names
from tcprof_bpf.runner import requests
from tcprof_bpf.runner.replies import CapturedReply, NoProbeReply, Reply, of_kind
from tcprof_bpf.snapshot.folder import Draft
from tcprof_bpf.snapshot.network import Row
from tcprof_bpf.snapshot.survey import Hooked
from tcprof_core.errors import BadInput, CannotMeasure, last_lines
from tcprof_kernels.machine import Machine

FILE = "packets.pcap"
MOST_PACKETS = 100_000

_PROBES = {"xdp": "enters_xdp", "sched_cls": "enters_tc", "sched_act": "enters_tc"}
_PROBE_FILE, _RECORDS_FILE = "probe.o", "captured"
#: A record's size, and then `struct captured` of programs/capture.bpf.c.
_RECORD = struct.Struct("<IQIIIIIHH")
_PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 1 << 18, pcap.ETHERNET)
_INSTEAD = "Capture with tcpdump or xdpdump instead, and give the file with --pcap."


class _Arrival(NamedTuple):
    ns: int
    length: int
    data: bytes
    #: The ifindex, the ingress_ifindex and the mark.
    context: tuple[int, int, int]
    cpu: int
    #: The VLAN tag that the kernel had taken out of the data, or 0.
    tag: int


@dataclass(frozen=True)
class SavedPackets:
    #: Within the snapshot's folder. None if there are no packets.
    file: str | None = None
    count: int | None = None
    #: The ifindex, the ingress_ifindex and the mark that most packets had, if those are known.
    context: tuple[int, int, int] | None = None
    warnings: Sequence[str] = ()


def files() -> dict[str, Path]:
    return {_PROBE_FILE: build.compile_bpf(build.PROGRAMS / "capture.bpf.c")}


def load_probe(entry: Hooked, ifindex: int) -> requests.RunnerRequest:
    """Make the request that loads the probe, for one device's packets or with 0 for all."""
    program = entry.program
    if entry.type not in _PROBES:
        raise BadInput(
            f"--capture is for XDP and tc programs, and {program} is a {entry.type}", "Leave it out."
        )
    if not program.functions:
        raise CannotMeasure(f"{program} was loaded without BTF, which the capture's probe needs", _INSTEAD)
    return requests.LoadProbe(_PROBE_FILE, _PROBES[entry.type], program.id, program.name, ifindex)


def capture(seconds: float) -> requests.RunnerRequest:
    return requests.CapturePackets(_RECORDS_FILE, round(1000 * seconds), MOST_PACKETS)


def check(replies: Sequence[Reply]) -> None:
    for refusal in of_kind(replies, NoProbeReply):
        raise CannotMeasure(
            f"the kernel refuses the capture's probe, an fentry program: {os.strerror(refusal.errno)}",
            _INSTEAD,
            detail=last_lines(refusal.log, 4),
        )


def of_other_cpus(by_cpu: Sequence[str]) -> str:
    return (
        f"Each CPU has its own entries in {names.listed(by_cpu, 8)}, and a guest gets those of CPU 0. "
        "A packet that another CPU handled may take the path of a new flow."
    )


def save(
    machine: Machine, outcome: CapturedReply, devices: Mapping[int, Row], by_cpu: Sequence[str], draft: Draft
) -> SavedPackets:
    """Write the captured packets as a pcap file, whose times count from the first.

    If maps are `by_cpu`, only the packets of CPU 0 are kept, since a guest has only its state.
    """
    # Each CPU has a buffer of its own.
    arrivals = sorted(_arrivals(machine.get(_RECORDS_FILE)))
    of_first, warnings = [arrival for arrival in arrivals if arrival.cpu == 0], []
    if by_cpu and arrivals and not of_first:
        warnings.append(of_other_cpus(by_cpu))
    elif by_cpu and len(of_first) < len(arrivals):
        warnings.append(
            f"Each CPU has its own entries in {names.listed(by_cpu, 8)}, and a guest gets those of CPU 0. "
            f"So of {len(arrivals):,} packets, only the {len(of_first):,} that CPU 0 handled are kept."
        )
        arrivals = of_first
    if tagged := sum(bool(arrival.tag) for arrival in arrivals):
        warnings.append(f"{tagged:,} packets had a VLAN tag beside their data, and will run without it.")
    contexts = Counter(arrival.context for arrival in arrivals)
    if not arrivals:
        warnings.append(f"No packet entered the program in {outcome.milliseconds / 1000:.1f} s.")
    if outcome.full:
        warnings.append(f"The capture was full after {outcome.milliseconds / 1000:.1f} s, and stopped there.")
    if outcome.lost:
        warnings.append(f"The capture missed {outcome.lost:,} packets, which came faster than it could read.")
    common = contexts.most_common(1)[0][0] if contexts else None
    if common and len(contexts) > 1:
        warnings.append(
            f"{len(arrivals) - contexts[common]:,} packets had another device or mark than most, "
            "and will run with that of most."
        )
    if common and devices.get(common[0], {}).get("link_type") not in (None, "ether", "loopback"):
        warnings.append(
            "The device's packets have no Ethernet header, and a test run takes them to have one."
        )
    pieces = [_PCAP_HEADER]
    for ns, length, data, *_ in arrivals:
        pieces += struct.pack("<IIII", *divmod(ns - arrivals[0].ns, 10**9), len(data), length), data
    return SavedPackets(draft.write(FILE, pieces) if arrivals else None, len(arrivals), common, warnings)


def _arrivals(records: bytes) -> Iterator[_Arrival]:
    at = 0
    while at < len(records):
        size, ns, length, kept, ifindex, ingress, mark, cpu, tag = _RECORD.unpack_from(records, at)
        data = records[at + _RECORD.size : at + _RECORD.size + kept]
        yield _Arrival(ns, length, data, (ifindex, ingress, mark), cpu, tag)
        at += 4 + size
