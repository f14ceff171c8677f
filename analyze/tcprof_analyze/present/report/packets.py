"""The sections on replayed traces: the time of a packet, and where it goes."""

from collections.abc import Iterator

from tcprof_analyze.explanation import packets
from tcprof_analyze.present import measurement, packet_explanation
from tcprof_analyze.present.blocks import Block, Heading, Section
from tcprof_analyze.present.packet_times import PacketTimes, is_of_traces
from tcprof_analyze.present.report.folder import Results
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.measurement import Measurement
from tcprof_core.saved import Document

METHOD = (
    "A trace is every instruction of one test run in an emulated guest, with the memory that it touched. Its "
    "replay runs those bytes natively and in user mode, helpers and maps included, with a new process and a "
    "new placement of the BPF programs in each round. Each table comes from a run of its own, and a "
    "machine's speed can drift between runs, so compare figures within a table."
)


def is_of_packets(document: Document) -> bool:
    if isinstance(document, Measurement):
        return is_of_traces(document) and any(len(each.rounds) > 1 for each in document.series)
    return isinstance(document, Experiment) and bool(document.packets)


def _measurements(results: Results) -> list[Measurement]:
    return [each for each in results.all(Measurement) if is_of_packets(each)]


def _experiments(results: Results) -> list[packets.PacketExplanation]:
    return [packets.explain(each) for each in results.all(Experiment) if is_of_packets(each)]


def times(results: Results) -> Section:
    shown = [block for each in _measurements(results) for block in measurement.present(each).on_page()]
    return Section("Time per packet", shown)


def causes(results: Results) -> Section:
    def blocks() -> Iterator[Block]:
        found = _experiments(results)
        for each in found:
            if found[1:]:
                yield Heading(" against ".join(side.kernel for side in each.packets))
            yield from packet_explanation.present(each).on_page()

    return Section("Where the time goes", list(blocks()))


def headlines(results: Results) -> list[str]:
    return [PacketTimes(each).headline() for each in _measurements(results)]


def findings(results: Results) -> list[str]:
    """An experiment has a gap of its own, which would only be confused with the replay's."""
    say = packet_explanation.causes if _measurements(results) else packet_explanation.conclusion
    return list(filter(None, map(say, _experiments(results))))
