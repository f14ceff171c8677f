"""`--object` and its options, and the path that a packet takes through the user's programs."""

import struct
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof.engine.workloads import ObjectChoice, choose
from tcprof_bpf import chain
from tcprof_bpf.objects import path
from tcprof_bpf.objects.compose import parse_retval
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import DEFAULT_PACKET
from tcprof_core.documents.recording import Slot
from tcprof_core.errors import BadInput
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from testkit.paths import PROGRAMS
from testkit.samples import compiled

TCP = DEFAULT_PACKET[:23] + b"\x06" + DEFAULT_PACKET[24:]
IPV6 = DEFAULT_PACKET[:12] + b"\x86\xdd" + DEFAULT_PACKET[14:]


def settled(name, need="path", flags=(), **options):
    [workload] = choose(None, ObjectChoice(compiled(name, *flags), **options))
    with Host().start(Needs(files=runner.files([workload]))) as machine:
        result = path.settle(machine, workload, need)
        assert machine.get(result.packet_file) == result.packet
        return result


def steps(count):
    return [f"jumps:{n}=step" for n in reversed(range(count))]


def places(workload):
    return [slot.place for slot in workload.slots[: workload.depth]]


@pytest.fixture
def capture(tmp_path):
    records = [struct.pack("<4I", 0, 0, len(p), len(p)) + p for p in (IPV6, TCP, DEFAULT_PACKET, TCP)]
    file = tmp_path / "mixed.pcap"
    file.write_bytes(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1) + b"".join(records))
    return file


def test_without_an_object_the_shapes_are_the_reference_chain():
    assert [each.shape for each in choose(["direct,framed"], ObjectChoice(slots=[]))] == ["direct", "framed"]
    assert path.settle(None, chain.workload("direct"), "path") == chain.workload("direct")


def test_the_slots_that_an_object_fills_are_found_and_can_be_replaced():
    [workload] = choose(
        None, ObjectChoice(compiled("firewall"), entry="ethernet", slots=["protocols:0x6=udp"])
    )
    assert set(workload.slots) == {
        Slot("protocols", 6, "udp"),
        Slot("protocols", 17, "udp"),
        Slot("stages", 0, "accept"),
        Slot("stages", 1, "ipv6"),
        Slot("stages", 2, "ipv4"),
    }


def test_the_path_crosses_prog_arrays_in_order(root):
    workload = settled("firewall", expect="xdp_pass")
    assert workload.entry == "ethernet"
    assert places(workload) == ["stages[2]", "protocols[17]", "stages[0]"]
    assert workload.retvals == {0: 10, 1: 11, 2: 12, 3: 2}
    assert len(workload.slots) == 3


def test_the_packet_decides_the_path(root, tmp_path):
    (tmp_path / "frame").write_bytes(TCP)
    assert places(settled("firewall", packet=tmp_path / "frame")) == ["stages[2]", "protocols[6]"]


@pytest.mark.parametrize(("expect", "packet", "number"), [(None, DEFAULT_PACKET, 3), ("XDP_DROP", TCP, 2)])
def test_a_capture_gives_its_deepest_packet(root, capture, expect, packet, number):
    workload = settled("firewall", pcap=capture, expect=expect)
    assert workload.packet == packet
    assert f"packet {number} of" in workload.notes[0]


@pytest.mark.parametrize("depth", [16, 17, 32, 33])
def test_long_paths_are_found_whole(root, depth):
    workload = settled("awkward", entry="start", slots=[*steps(depth), "jumps:50=leaf"])
    assert places(workload) == [f"jumps[{n}]" for n in range(depth)]
    assert workload.retvals[depth] == depth


def test_a_call_that_the_return_value_hides_is_found(root):
    workload = settled("awkward", entry="hides", slots=["jumps:1=leaf", "jumps:0=leaf"])
    assert (places(workload), workload.retvals) == (["jumps[0]"], {0: 5, 1: 5})


def test_multi_buffer_xdp_is_traced(root):
    options = {"entry": "first_fragment", "slots": ["fragments:0=last_fragment"]}
    assert settled("awkward", flags=["-DFRAGMENTS"], **options).retvals == {0: 1, 1: 2}


def test_a_fallback_slot_is_left_out_of_a_timing_but_not_of_a_dump(root):
    options = {"entry": "falls_back", "slots": ["jumps:0=leaf", "jumps:1=leaf"]}
    timed, dumped = settled("awkward", **options), settled("awkward", "load", **options)
    assert (timed.slots, timed.retvals) == ((Slot("jumps", 0, "leaf"),), {0: 4, 1: 7})
    assert (len(dumped.slots), dumped.depth) == (2, 0)
    assert dumped.notes == ("with jumps[0] empty, the packet goes on to jumps[1]",)


@pytest.mark.parametrize(
    ("entry", "slots", "message", "serves"),
    [
        ("start", steps(34), "more than 33 calls", "load"),
        ("unrunnable", [], "cannot test-run", "load"),
        ("start", ["jumps:0=again"], r"passes jumps\[0\] more than once", "run"),
        ("start", [*steps(20), "jumps:20=start"], r"passes jumps\[\d\] more than once", "run"),
        ("start", [*steps(31), "jumps:31=start"], r"passes jumps\[0\] more than once", "run"),
        ("tires", ["jumps:0=leaf"], "changes from run to run", "run"),
        ("start", ["jumps:1=leaf"], "makes no tail call", "run"),
    ],
)
def test_what_cannot_be_timed_by_depth_is_refused_but_serves_lesser_needs(
    root, entry, slots, message, serves
):
    with pytest.raises(BadInput, match=message):
        settled("awkward", "run" if serves == "load" else "path", entry=entry, slots=slots)
    workload = settled("awkward", serves, entry=entry, slots=slots)
    assert (workload.depth, len(workload.slots), len(workload.notes)) == (0, len(slots), 1)


def test_a_wrong_expectation_names_the_true_value(root):
    with pytest.raises(BadInput, match="ethernet returned XDP_PASS for this packet, not XDP_DROP"):
        settled("firewall", "load", expect="1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entry": "strat"}, "no program strat\nDid you mean start"),
        ({}, "7 programs that could run first"),
        ({"entry": "start", "slots": ["jumps=leaf"]}, "is not MAP:INDEX=PROGRAM"),
        ({"entry": "start", "slots": ["jump:0=leaf"]}, "no prog array jump"),
        ({"entry": "start", "slots": ["jumps:0=hop"]}, "no program hop"),
        ({"entry": "start", "slots": ["jumps:64=leaf"]}, r"no slot jumps\[64\]"),
        ({"entry": "start", "slots": ["jumps:1=leaf", "jumps:1=step"]}, "given both leaf and step"),
        ({"entry": "start", "slots": ["jumps:1=leaf", "jumps:2=unrunnable"]}, "cannot hold both"),
        ({"entry": "start", "expect": "pass"}, "not a return value"),
        ({"entry": "start", "packet": Path("a"), "pcap": Path("b")}, "both choose the packet"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(BadInput, match=message):
        choose(None, ObjectChoice(compiled("awkward"), **options))


def test_options_that_need_or_exclude_an_object():
    with pytest.raises(BadInput, match="--slot goes with --object"):
        choose(None, ObjectChoice(slots=["jumps:0=leaf"]))
    with pytest.raises(BadInput, match="--shape is for the reference chain"):
        choose(["direct"], ObjectChoice(compiled("firewall")))


def test_files_that_are_not_usable_objects(tmp_path):
    (tmp_path / "cut.o").write_bytes(compiled("firewall").read_bytes()[:900])
    misplaced = bytearray(compiled("firewall").read_bytes())
    # The top byte of the file offset of the third section, which holds code.
    misplaced[int.from_bytes(misplaced[40:48], "little") + 3 * 64 + 31] = 0xFF
    (tmp_path / "misplaced.o").write_bytes(misplaced)
    messages = {
        tmp_path / "misplaced.o": "cut off or corrupt",
        PROGRAMS / "firewall.bpf.c": "not an ELF file",
        Path(sys.executable): "it is ELF for x64",
        tmp_path / "cut.o": "cut off or corrupt",
        tmp_path / "absent.o": "cannot read",
        tmp_path: "not a regular file",
        compiled("awkward", "-g0"): "has no BTF",
    }
    for file, message in messages.items():
        with pytest.raises(BadInput, match=message):
            choose(None, ObjectChoice(file))


def test_return_values_are_32_bits():
    assert [parse_retval(text) for text in ("-1", "TC_ACT_UNSPEC", "0x10", " 010 ", "tc_act_redirect")] == [
        0xFFFFFFFF,
        0xFFFFFFFF,
        16,
        10,
        7,
    ]


@given(st.data())
def test_a_damaged_object_is_read_or_refused(tmp_path_factory, data):
    content = bytearray(compiled("firewall").read_bytes())
    # The tables of sections, symbols and relocations lie at the end.
    for _ in range(3):
        content[-data.draw(st.integers(1, len(content) // 2))] = data.draw(
            st.sampled_from([0, 1, 0x7F, 0xFF])
        )
    file = tmp_path_factory.getbasetemp() / "damaged.o"
    file.write_bytes(content)
    try:
        [workload] = choose(None, ObjectChoice(file, entry="ethernet"))
    except BadInput as error:
        assert error.remedy
    else:
        assert all(slot.index >= 0 for slot in workload.slots)


def test_an_object_that_is_named_twice_is_refused(tmp_path):
    file = tmp_path / "prog.o"
    with pytest.raises(BadInput) as raised:
        choose(None, ObjectChoice([file, file]))
    assert (raised.value.message, raised.value.remedy) == (f"{file} is given twice", "Name each object once.")
