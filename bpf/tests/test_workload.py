"""A workload's digest is saved in results, so it must stay what the releases made of the same request."""

from dataclasses import dataclass, replace
from pathlib import Path

from tcprof_bpf.workload import Global, Object, State, Traffic, Workload
from tcprof_core.documents.recording import Slot

STATE = State((Global(0, ".data", 4, b"\1"),), {"m": 2}, {"m": [(b"k", b"v")]}, b"ctx")
WORKLOAD = Workload(
    "object",
    Path("a.o"),
    "entry",
    (Slot("jumps", 1, "leaf"),),
    0,
    {},
    "00",
    b"ab",
    traffic=Traffic({3: b"ab"}, Path("c.pcap"), 0),
    notes=("a note",),
    objects=(Object(Path("a.o"), b"elf", {}, {}, {}, {"a.x": "x"}),),
    state=STATE,
    program_type="xdp",
    memory=1 << 30,
)


def test_the_digest_is_that_of_release_22b0d1d():
    assert WORKLOAD.digest().hex() == "e4b06a7f2f19052bcf8fc65eecb5ecbdb98b34ff3c3b783cfdbea9f86ad132df"
    assert repr(WORKLOAD.traffic) == "Unsettled(packets={3: b'ab'}, capture=PosixPath('c.pcap'), expect=0)"


def test_a_new_field_of_the_state_counts_only_once_it_is_set():
    @dataclass(frozen=True)
    class LaterState(State):
        script: str = ""

    unset, given = (replace(WORKLOAD, state=LaterState(**vars(STATE), script=text)) for text in ("", "true"))
    assert unset.digest() == WORKLOAD.digest() != given.digest()
