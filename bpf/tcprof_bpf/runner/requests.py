"""What the runner can be asked. Each tag is a COMMAND of src/, where a comment says what it does."""

import os
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from tcprof_core.documents.recording import Slot
from tcprof_core.errors import BadInput


class RunnerRequest(msgspec.Struct):
    """A command, whose fields are its words, in order. A sequence gives several, and None gives none."""

    def words(self) -> Iterator[str]:
        yield str(self.__struct_config__.tag)
        for value in msgspec.structs.astuple(self):
            if isinstance(value, bytes):
                yield value.hex()
            elif isinstance(value, list | tuple):
                yield from map(str, value)
            elif value is not None:
                yield str(value)


# Loading: loads.c, objects.c, opening.c, entries.c, deferred.c, slots.c, kept.c and jumps.c.


class LoadObject(RunnerRequest, tag="load"):
    handle: str
    file: str


class LoadWithJumps(RunnerRequest, tag="load_jumps"):
    handle: str
    file: str


class StartLoad(RunnerRequest, tag="start"):
    handle: str


class SetAlias(RunnerRequest, tag="alias"):
    own_name: str
    name: str


class SetMapSize(RunnerRequest, tag="size"):
    map: str
    max_entries: int


class SetGlobal(RunnerRequest, tag="global"):
    section: str
    offset: int
    value: bytes


class OpenObject(RunnerRequest, tag="open"):
    handle: str
    file: str


class AddEntries(RunnerRequest, tag="entries"):
    handle: str
    map: str
    file: str


class AddInnerMap(RunnerRequest, tag="inner"):
    handle: str
    outer: str
    key: bytes
    name: str
    max_entries: int


class SetContext(RunnerRequest, tag="context"):
    handle: str
    context: bytes


class VerifyPrograms(RunnerRequest, tag="verify"):
    handle: str
    programs: Sequence[str] = ()


class RequireProgram(RunnerRequest, tag="require"):
    handle: str
    program: str | None = None


class KeepLoad(RunnerRequest, tag="keep"):
    handle: str


class ResumeLoad(RunnerRequest, tag="resume"):
    handle: str


class FillSlot(RunnerRequest, tag="fill"):
    handle: str
    map: str
    index: int
    program: str


class EmptySlot(RunnerRequest, tag="empty"):
    handle: str
    map: str
    index: int


# Generated cases: cases.c.


class ExpediteRcu(RunnerRequest, tag="expedite"):
    pass


class StartCase(RunnerRequest, tag="case"):
    name: str


class MakeCaseArray(RunnerRequest, tag="case_array"):
    array: int
    max_entries: int


class MakeCaseArena(RunnerRequest, tag="case_arena"):
    arena: int


class LoadCaseProgram(RunnerRequest, tag="case_load"):
    program: int
    code: bytes
    functions: Sequence[int]


class SetCaseSlot(RunnerRequest, tag="case_slot"):
    array: int
    key: int
    program: int | None = None


class AttachCaseHook(RunnerRequest, tag="case_hook"):
    program: int
    function: int
    hook: str
    code: bytes


class RunCaseProgram(RunnerRequest, tag="case_run"):
    program: int


# Reading: commands.c, inspect.c, dump.c, symbols.c, sources.c and loaded.c.


class Echo(RunnerRequest, tag="mark"):
    text: str


class AskSectionType(RunnerRequest, tag="section_type"):
    name: str


class InspectObject(RunnerRequest, tag="inspect"):
    file: str


class DumpPrograms(RunnerRequest, tag="dump"):
    handle: str


class DumpJumps(RunnerRequest, tag="jumps"):
    handle: str


class DumpSymbols(RunnerRequest, tag="symbols"):
    pass


class DumpSources(RunnerRequest, tag="sources"):
    handle: str


class DumpSourceOf(RunnerRequest, tag="source_of"):
    id: int
    name: str


class FollowProgram(RunnerRequest, tag="follow"):
    id: int


class FindById(RunnerRequest, tag="find_id"):
    id: int | str


class FindByName(RunnerRequest, tag="find_name"):
    name: str


class FindByPin(RunnerRequest, tag="find_pinned"):
    path: str


# Snapshots: attached.c, copy.c and capture.c.


class ListAttachments(RunnerRequest, tag="attachments"):
    pass


class ListExtensions(RunnerRequest, tag="extensions"):
    pass


class DescribeProgram(RunnerRequest, tag="describe_program"):
    id: int


class DescribeMap(RunnerRequest, tag="describe_map"):
    id: int


class CopyMap(RunnerRequest, tag="copy_map"):
    id: int
    file: str | None = None


class LoadProbe(RunnerRequest, tag="load_probe"):
    file: str
    probe: str
    id: int
    function: str
    ifindex: int


class CapturePackets(RunnerRequest, tag="capture"):
    file: str
    milliseconds: int
    most_packets: int


# Running: test_run.c, packets.c, spin.c and relays.c.


class RunOnce(RunnerRequest, tag="once"):
    handle: str
    program: str
    packet_file: str


class RunPackets(RunnerRequest, tag="verdicts"):
    handle: str
    program: str
    packets_file: str


class UnpackPackets(RunnerRequest, tag="unpack"):
    packets_file: str
    prefix: str
    indexes: Sequence[int]


class Spin(RunnerRequest, tag="spin"):
    handle: str
    program: str
    packet_file: str
    milliseconds: int


class PrepareRelays(RunnerRequest, tag="relays"):
    handle: str
    count: int


class PlaceRelay(RunnerRequest, tag="relay"):
    number: int
    map: str
    index: int
    program: str


class RepeatFresh(RunnerRequest, tag="fresh_repeats"):
    pass


class TracePackets(RunnerRequest, tag="trace"):
    program: str
    packets_file: str
    repeats: int
    index: int | None = None


class ExplorePackets(RunnerRequest, tag="explore"):
    program: str
    packets_file: str
    runs: int | None = None


class ReadRelays(RunnerRequest, tag="relayed"):
    pass


# Counting and stepping: exact.c, counting.c and digests.c.


class BeExact(RunnerRequest, tag="exact"):
    pass


class DumpPlaces(RunnerRequest, tag="places"):
    handle: str


class AnnounceHelper(RunnerRequest, tag="announce_helper"):
    id: int


class CountPackets(RunnerRequest, tag="count_packets"):
    handle: str
    program: str
    packets_file: str
    records_file: str
    warm_up_runs: int
    runs: int
    #: Unless it is 0, the runs end early if the first few all take more ticks than this.
    most_ticks: int
    announced: Sequence[int] = ()


class DigestMaps(RunnerRequest, tag="digest_maps"):
    handle: str


class Trigger(RunnerRequest, tag="trigger"):
    handle: str
    program: str
    kind: str
    target: str
    offset: int
    command_file: str
    output_file: str


# Timing: timing.c, spin.c, stats.c and profiler.c.


class PinToCpu(RunnerRequest, tag="pin"):
    cpu: int | None = None


class ReadTime(RunnerRequest, tag="now"):
    pass


class MeasureClock(RunnerRequest, tag="clock"):
    pass


class CountEvents(RunnerRequest, tag="count"):
    events: str


class TimeBatches(RunnerRequest, tag="time"):
    handle: str
    program: str
    packet_file: str
    batch_ns: int
    count: int


class TimeWithStats(RunnerRequest, tag="stats"):
    handle: str
    program: str
    packet_file: str
    batch_ns: int
    count: int
    fallback: str


class TimeWithBpftool(RunnerRequest, tag="profile"):
    handle: str
    program: str
    packet_file: str
    batch_ns: int
    metrics: Sequence[str]


class WatchProgram(RunnerRequest, tag="watch"):
    id: int
    milliseconds: int
    count: int
    fallback: str


# Feeding: offer.c, feeder.c, feed.c and capacity.c.


class OfferStream(RunnerRequest, tag="offer_stream"):
    file: str


class OfferFlows(RunnerRequest, tag="offer_flows"):
    packet_file: str
    flows: int
    new_chance: int


class AddBand(RunnerRequest, tag="band"):
    end: int
    chance: int


class VarySource(RunnerRequest, tag="vary"):
    address_at: int
    address_size: int
    port_at: int
    ip_checksum_at: int
    transport_checksum_at: int
    is_udp: int
    network: Sequence[str]


class PrepareFeeder(RunnerRequest, tag="feeder"):
    handle: str
    program: str
    cpus: str
    file: str | None


class Feed(RunnerRequest, tag="feed"):
    shared: int
    seed: int
    milliseconds: int
    tolerant: int


class SpinFed(RunnerRequest, tag="spin_fed"):
    shared: int
    seed: int
    milliseconds: int


class AskCapacity(RunnerRequest, tag="capacity"):
    first_cpu: int | None


class CountEntries(RunnerRequest, tag="occupancy"):
    handle: str
    largest: int


# Traffic: rig.c and rig_*.c.


class MakeRig(RunnerRequest, tag="hold"):
    pass


class EnterRig(RunnerRequest, tag="rig"):
    holder: int
    client_cpu: int | None = None


class ConfigureSide(RunnerRequest, tag="configure"):
    side: str
    lines: Sequence[str]


class RunInside(RunnerRequest, tag="inside"):
    limit_ms: int
    argv: Sequence[str]


class AwaitAddress(RunnerRequest, tag="reach"):
    address: str


class ProbeAddresses(RunnerRequest, tag="probe"):
    addresses: Sequence[str]


class TimeRoundTrips(RunnerRequest, tag="round_trips"):
    address: str
    window_ms: int


class SendTraffic(RunnerRequest, tag="traffic"):
    warm_up_ms: int
    window_ms: int
    address: str
    port: int
    options: Sequence[str | int]


class DenyCidrs(RunnerRequest, tag="deny"):
    handle: str
    file: str


class AttachXdp(RunnerRequest, tag="attach_xdp"):
    handle: str
    program: str


class DetachXdp(RunnerRequest, tag="detach_xdp"):
    pass


class AttachTc(RunnerRequest, tag="attach_tc"):
    handle: str
    program: str


class DetachTc(RunnerRequest, tag="detach_tc"):
    pass


class AttachCgroup(RunnerRequest, tag="attach_cgroup"):
    handle: str
    program: str


class AttachKprobes(RunnerRequest, tag="attach_kprobes"):
    handle: str
    function: str
    entry_program: str
    return_program: str


class StartStats(RunnerRequest, tag="start_stats"):
    pass


class ReadRunTime(RunnerRequest, tag="run_time"):
    handle: str
    program: str


class ReadCounters(RunnerRequest, tag="counters"):
    handle: str
    map: str


def fills(handle: str, slots: Iterable[Slot]) -> list[RunnerRequest]:
    return [FillSlot(handle, slot.map, slot.index, slot.program) for slot in slots]


def encode(script: Iterable[RunnerRequest]) -> bytes:
    lines = []
    for request in script:
        words = list(request.words())
        for word in words:
            if any(character in word for character in "\t\n\0"):
                raise BadInput(f"{word!r} holds a tab, a line break or a NUL", "Use a plain name.")
        lines.append("\t".join(words) + "\n")
    return os.fsencode("".join(lines))
