"""What the runner answers. Each tag is a `reply_begin` of src/. An errno of 0 means success."""

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from tcprof_core.saved import Hex


class Reply(msgspec.Struct, tag_field="reply", forbid_unknown_fields=True):
    pass


class Refusal(Reply):
    """Why the kernel did not take a whole load, or one program of it."""

    handle: str
    program: str
    errno: int
    #: The logs of the verifier and of libbpf.
    verifier: str
    libbpf: str
    missing_kfuncs: str


class ErrorReply(Reply, tag="error"):
    message: str
    errno: int
    #: The tag of the request that failed.
    request: str = ""


class EchoReply(Reply, tag="mark"):
    text: str


class RejectedReply(Refusal, tag="rejected"):
    pass


class NotLoadedReply(Refusal, tag="not_loaded"):
    pass


class BadEntryReply(Reply, tag="bad_entry"):
    errno: int
    map: str
    max_entries: int
    index: int
    #: The index of the device that the entry names, if the machine has no such device.
    missing_device: int


class LostEntriesReply(Reply, tag="lost_entries"):
    map: str
    max_entries: int
    given: int
    lost: int


class CaseReply(Reply, tag="case"):
    pass


class CaseRefusedReply(Reply, tag="case_refused"):
    errno: int
    verifier: str


class CaseRunReply(Reply, tag="case_run"):
    retval: int
    journal: Hex


class JumpReply(Reply, tag="jump"):
    offset: int


class SectionTypeReply(Reply, tag="section_type"):
    type: str


class UnreadableReply(Reply, tag="unreadable"):
    version: str
    libbpf: str


class DeclaredProgramReply(Reply, tag="declared_program"):
    name: str
    type: str


class DeclaredMapReply(Reply, tag="declared_map"):
    name: str
    type: str
    key_size: int
    value_size: int
    max_entries: int
    flags: int
    key_type: int
    value_type: int


class ProgramReply(Reply, tag="program"):
    name: str
    id: int
    tag: str
    hidden: int
    xlated: Hex


class FunctionReply(Reply, tag="function"):
    address: int
    code: Hex


class BoundsReply(Reply, tag="bounds"):
    """The addresses of the line records around one tail call. `end` is 0 after the program's last record."""

    start: int
    end: int
    exact: int


class NameReply(Reply, tag="name"):
    address: int
    name: str


class BodyReply(Reply, tag="body"):
    address: int
    code: Hex


class SlotReply(Reply, tag="slot"):
    map: str
    map_id: int
    index: int
    program_id: int


class MatchReply(Reply, tag="match"):
    id: int


class AttachmentReply(Reply, tag="attachment"):
    device: str
    index: int
    #: Such as "XDP" or "tcx ingress".
    hook: str
    id: int


class ExtensionReply(Reply, tag="extension"):
    id: int
    target: int


class LiveProgramReply(Reply, tag="live_program"):
    type: str


class LiveMapReply(Reply, tag="live_map"):
    id: int
    name: str
    type: str
    key_size: int
    value_size: int
    max_entries: int
    flags: int


class CopiedReply(Reply, tag="copied"):
    id: int
    errno: int
    count: int
    #: These differ between two readings if the map has changed.
    key_sum: int
    value_sum: int


class NoProbeReply(Reply, tag="no_probe"):
    errno: int
    log: str


class CapturedReply(Reply, tag="captured"):
    milliseconds: int
    lost: int
    full: int


class ArrayNameReply(Reply, tag="array_name"):
    id: int
    name: str
    size: int


class SourceReply(Reply, tag="source"):
    name: str


class SourceArrayReply(Reply, tag="source_array"):
    id: int
    name: str
    size: int


class SourceFunctionReply(Reply, tag="source_function"):
    offset: int
    name: str


class SourceLineReply(Reply, tag="source_line"):
    offset: int
    file: str
    line: int
    text: str


class OnceReply(Reply, tag="once"):
    handle: str
    retval: int = 0
    errno: int = 0


class VerdictsReply(Reply, tag="verdicts"):
    verdicts: Hex


class SpunReply(Reply, tag="spun"):
    runs: int
    first_retval: int
    last_retval: int


class NoRelayReply(Reply, tag="no_relay"):
    errno: int


class LoadedReply(Reply, tag="loaded"):
    program: str


class TraceReply(Reply, tag="trace"):
    rewritten: int
    count: int
    relays: Hex
    retval: int = 0
    errno: int = 0
    #: The longest frame that the kernel takes, if it refused this one for being longer.
    frame_limit: int = 0


class RelayedReply(Reply, tag="relayed"):
    relays: Hex


class CountedReply(Reply, tag="counted"):
    #: What the clock shows for an empty program. It is 0 if test runs of this type are not timed.
    idle_ticks: int
    #: 1 if QEMU runs a `rep` instruction once more after its last round, or else 0.
    ticks_after_rep: int
    frame_limit: int


class SteppedReply(Reply, tag="stepped"):
    packet: Hex
    packet_out: Hex


class MapDigestReply(Reply, tag="map_digest"):
    map: str
    type: str
    key_size: int
    value_size: int
    max_entries: int
    entries: int | None = None
    digest: str | None = None


class PlacesReply(Reply, tag="places"):
    program: str
    #: For each instruction, 8 bytes of where its machine code starts, and 4 of its index as it was loaded.
    addresses: Hex
    indexes: Hex


class MapAddressReply(Reply, tag="map_address"):
    map: str
    address: int


class TriggeredReply(Reply, tag="triggered"):
    #: Why the program could not be attached, or 0. Then the status of the command, as a shell gives it.
    errno: int
    status: int


class HelpersReply(Reply, tag="helpers"):
    #: The helpers' names, by id.
    names: list[str]


class PinnedReply(Reply, tag="pinned"):
    asked: int | str = ""
    cpu: int | None = None
    server_cpu: int = 0
    errno: int = 0


class HeldReply(Reply, tag="held"):
    holder: int


class NowReply(Reply, tag="now"):
    ns: int
    cpu_ns: int


class ClockReply(Reply, tag="clock"):
    ghz: float
    control_ns: float


class CountingReply(Reply, tag="counting"):
    errno: int


class BatchReply(Reply, tag="batch"):
    repeats: int
    retval: int
    ns: float
    counters: dict[str, float]
    run_cnt: int | None = None
    run_time_ns: int = 0


class TimingReply(Reply, tag="timing"):
    discarded: int


class FedReply(Reply, tag="fed"):
    """One CPU's part of a feeding. A `feed` gives the times, per packet, and a `spin_fed` the clocks."""

    packets: int
    #: How much of the traffic is this CPU's, against the others.
    weight: int
    singly: int
    returned: dict[int, int]
    untold: int
    ns: float = 0
    feeder_ns: float = 0
    control_ns: float = 0
    counters: dict[str, float] = {}
    batches: int = 0
    cold_batches: int = 0
    discarded: int = 0
    start_ns: int = 0
    end_ns: int = 0
    cpu_ns: int = 0


class CapacityReply(Reply, tag="capacity"):
    memory: int
    possible_cpus: int
    cpus: list[int]


class OccupancyReply(Reply, tag="occupancy"):
    map: str
    id: int
    entries: int
    max_entries: int
    evicts: int


class ProfileReply(Reply, tag="profile"):
    output: str


class WindowReply(Reply, tag="window"):
    name: str
    run_cnt: int
    run_time_ns: int


class GaveUpReply(Reply, tag="gave_up"):
    timed_out: int
    output: str


class ProbedReply(Reply, tag="probed"):
    answered: set[str]


class RoundTripsReply(Reply, tag="round_trips"):
    trips: int
    ns: int


class TrafficReply(Reply, tag="traffic"):
    ns: int
    client_cpu_ns: int
    client_waited_ns: int
    packets: int
    ip_packets: int
    ip_bytes: int
    overflowed: int
    client_threads: Hex


class AttachedReply(Reply, tag="attached"):
    jitted: int


class UnavailableReply(Reply, tag="unavailable"):
    method: str
    errno: int


class RunTimeReply(Reply, tag="run_time"):
    run_cnt: int
    run_time_ns: int


class CountersReply(Reply, tag="counters"):
    values: Hex


R = TypeVar("R", bound=Reply)


def of_kind(replies: Iterable[Reply], kind: type[R]) -> list[R]:
    return [reply for reply in replies if isinstance(reply, kind)]


def kinds(base: type[Reply] = Reply) -> Iterator[type[Reply]]:
    for subclass in base.__subclasses__():
        yield from kinds(subclass) if subclass.__subclasses__() else [subclass]


@functools.cache
def _decoder() -> "msgspec.json.Decoder[Reply]":
    union = functools.reduce(operator.or_, kinds())
    return msgspec.json.Decoder(union, dec_hook=lambda _, text: Hex.fromhex(text))


def parse(output: str) -> list[Reply]:
    # What follows the last line break is nothing, or a reply that a crash cut short.
    return [_decoder().decode(line) for line in output.split("\n")[:-1] if line.startswith('{"reply":')]
