import bz2
import gzip
import json
import lzma
import struct
from pathlib import Path

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tcprof_bpf import capture
from tcprof_bpf.rulesets.frames import meets_the_rules, untagged
from tcprof_bpf.workload import DEFAULT_PACKET
from tcprof_core.errors import BadInput


def pcap(frames, *, order="<", magic=0xA1B2C3D4, link_type=1, snap=65535):
    records = [struct.pack(f"{order}4I", 0, 0, len(f[:snap]), len(f)) + f[:snap] for f in frames]
    return struct.pack(f"{order}IHH4I", magic, 2, 4, 0, 0, snap, link_type) + b"".join(records)


def block(kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


def xdpdump(names, packets):
    """Write a capture of (interface, frame) pairs, with an option before each interface's name."""
    options = [struct.pack("<HHB3xHH", 9, 1, 9, 2, len(name)) + name.encode() for name in names]
    interfaces = [block(1, struct.pack("<HHI", 1, 0, 65535) + option) for option in options]
    blocks = [block(6, struct.pack("<5I", n, 0, 0, len(f), len(f)) + f) for n, f in packets]
    return b"".join([pcapng([], ()), *interfaces, *blocks])


def pcapng(frames, link_types=(1,)):
    section = block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
    interfaces = [block(1, struct.pack("<HHI", each, 0, 65535)) for each in link_types]
    packets = [block(6, struct.pack("<5I", 0, 0, 0, len(f), len(f)) + f) for f in frames]
    return b"".join([section, *interfaces, *packets])


FORMATS = [
    pcap,
    pcapng,
    lambda frames: pcap(frames, order=">"),
    lambda frames: pcap(frames, magic=0xA1B23C4D),
]
FRAMES = st.lists(st.binary(min_size=14, max_size=80), min_size=1, max_size=12)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(data):
        path = tmp_path_factory.getbasetemp() / "caf\udce9.capture"
        path.write_bytes(data)
        return path

    return save


@given(FRAMES, st.sampled_from(FORMATS))
def test_every_format_gives_the_same_packets(saved, frames, encode):
    assert capture.sample(saved(encode(frames)), 100) == capture.Sample(
        dict(enumerate(frames, 1)), len(frames)
    )


@given(FRAMES, st.sampled_from(FORMATS), st.integers(1, 29))
def test_a_cut_off_capture_is_refused(saved, frames, encode, missing):
    with pytest.raises(BadInput, match=f"cut off or corrupt after {len(frames) - 1} packets"):
        capture.sample(saved(encode(frames)[:-missing]), 100)


def test_a_sample_is_drawn_from_the_whole_capture(saved):
    path = saved(pcap([n.to_bytes(14) for n in range(1, 4001)]))
    sample = capture.sample(path, 400)
    assert (sample.total, len(sample.packets)) == (4000, 400)
    assert all(int.from_bytes(frame) == number for number, frame in sample.packets.items())
    assert all(
        70 < sum((number - 1) // 1000 == quarter for number in sample.packets) < 130 for quarter in range(4)
    )
    assert sample == capture.sample(path, 400) != capture.sample(path, 400, seed=2)


def test_snapped_packets_regain_their_length_and_unfit_ones_are_counted(saved):
    sample = capture.sample(saved(pcap([b"\1" * 5, b"\2" * 100, b"\3" * 9000], snap=40)), 10)
    assert (sample.packets, sample.total, sample.unfit) == ({2: b"\2" * 40 + bytes(60)}, 3, 2)
    long, short, snapped = sample.notes
    assert "offload" in long and "shorter than" in short and "zeros: 1" in snapped


CAPTURES = Path(__file__).with_name("captures")
IP = DEFAULT_PACKET[14:]


@pytest.mark.parametrize("case", json.loads((CAPTURES / "index.json").read_text())["cases"])
def test_captures_that_users_bring(case):
    if isinstance(case["expect"], dict):
        with pytest.raises(BadInput, match=case["expect"]["refuse"]):
            capture.sample(CAPTURES / case["file"], 10)
        return
    (frame,) = map(untagged, capture.sample(CAPTURES / case["file"], 10).packets.values())
    assert frame[14:].hex() == case["expect"] and meets_the_rules(frame)


@pytest.mark.parametrize(
    ("link_type", "header"),
    [
        (113, bytes.fromhex("0000 0001 0006") + DEFAULT_PACKET[6:12] + bytes.fromhex("0000 0800")),
        (276, bytes.fromhex("0800 0000 00000002 fffe 00 00") + bytes(8)),
        (101, b""),
        (0, b"\2\0\0\0"),
        (239, bytes.fromhex("02000000 0500 0a00 00000000") + struct.pack("<HH", 4 + len(IP), 9)),
    ],
)
@pytest.mark.parametrize("encode", [pcap, pcapng])
def test_other_link_types_get_an_ethernet_header(saved, link_type, header, encode):
    data = pcap([header + IP], link_type=link_type) if encode is pcap else pcapng([header + IP], [link_type])
    sample = capture.sample(saved(data), 10)
    assert sample.packets == {1: DEFAULT_PACKET} and "given one: 1" in sample.notes[0]


def test_each_section_and_interface_has_its_own_link_type(saved):
    second = block(6, struct.pack("<5I", 1, 0, 0, len(IP), len(IP)) + IP)
    simple = block(3, struct.pack("<I", len(IP)) + IP)
    data = pcapng([DEFAULT_PACKET], (1, 101)) + second + pcapng([IP], (105,)) + pcapng([], (228,)) + simple
    sample = capture.sample(saved(data), 10)
    assert sample.packets == dict.fromkeys([1, 2, 4], DEFAULT_PACKET)
    assert "link type 105 (802.11) left out" in sample.notes[0]


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress, bz2.compress, zstandard.compress])
def test_compressed_captures(saved, pack):
    whole = pcap([DEFAULT_PACKET] * 3)
    data = pack(whole[:50]) + pack(whole[50:])
    assert capture.sample(saved(data), 10).total == 3
    with pytest.raises(BadInput, match="Give it with --pcap"):
        capture.read_frame(saved(data))
    with pytest.raises(BadInput, match="cut off or corrupt"):
        capture.sample(saved(data[:-4]), 10)


@given(st.sampled_from(FORMATS), st.integers(0, 120), st.binary(min_size=1, max_size=4))
def test_a_damaged_capture_is_read_or_refused(saved, encode, at, damage):
    data = encode([DEFAULT_PACKET] * 2)
    try:
        sample = capture.sample(saved(data[:at] + damage + data[at + len(damage) :]), 10)
    except BadInput:
        return
    assert all(len(frame) in capture.FRAME_SIZES for frame in sample.packets.values())


def dump(frame, line):
    return "".join(line(at, frame[at : at + 16]) + "\n" for at in range(0, len(frame), 16))


@pytest.mark.parametrize(
    "line",
    [
        lambda at, row: f"\t0x{at:04x}:  {row.hex(' ', -2)}",
        lambda at, row: f"{at:08x}: {row.hex(' ', -2):39}  {'ab' * 8}",
        lambda at, row: f"{at:04x}   {row.hex(' '):47}   ab cd",
        lambda at, row: f"{at:08x}  {row[:8].hex(' '):23}  {row[8:].hex(' '):23}  |ab|",
    ],
    ids=["tcpdump", "xxd", "wireshark", "hexdump"],
)
@pytest.mark.parametrize("size", [49, 56, 57, 64])
def test_a_dump_with_offsets(saved, line, size):
    text = "12:00:00.000001 IP 192.0.2.1.9 > 192.0.2.2.9: UDP\n" + dump(DEFAULT_PACKET[:size], line)
    assert capture.read_frame(saved(text.encode())) == DEFAULT_PACKET[:size]
    lines = text.splitlines(keepends=True)
    for wrong in (text * 2, "".join(lines[:2] + lines[3:])):
        with pytest.raises(BadInput, match="not just one frame"):
            capture.read_frame(saved(wrong.encode()))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pcap([DEFAULT_PACKET], link_type=127), r"link type 127 \(802.11"),
        (pcap([]), "holds no packet"),
        (b"", "not a whole pcap"),
        (DEFAULT_PACKET, "not a whole pcap"),
    ],
)
def test_captures_that_cannot_be_used(saved, data, message):
    with pytest.raises(BadInput, match=message):
        capture.sample(saved(data), 10)


@pytest.mark.parametrize(
    "data",
    [
        DEFAULT_PACKET,
        DEFAULT_PACKET.hex().encode(),
        (DEFAULT_PACKET.hex("\n", 30).replace("\n", " \r\n") + "\r\n").encode("utf-16"),
        ", ".join(f"0x{byte:02X}" for byte in DEFAULT_PACKET).encode("utf-8-sig"),
    ],
)
def test_a_frame_is_raw_or_hexadecimal(saved, data):
    assert capture.read_frame(saved(data)) == DEFAULT_PACKET


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pcap([DEFAULT_PACKET]), "Give it with --pcap"),
        (bytes(13), "holds 13 bytes"),
        (IP, "without its Ethernet header"),
        (b"\x08\x00" + bytes(18) + IP, "without its Ethernet header"),
        (bytes(9000), "offload"),
        (b"0000000 0002 0000 0200 0002 0000 0100 0008 0045\n0000010 3200 0000\n", "holds text"),
        (f"me@café$ xxd -p frame\n{DEFAULT_PACKET.hex()}".encode(), "holds text"),
        (DEFAULT_PACKET.hex()[:-1].encode(), "holds text"),
    ],
)
def test_what_is_not_a_frame(saved, data, message):
    with pytest.raises(BadInput, match=message):
        capture.read_frame(saved(data))


def test_a_frame_that_would_pass_for_utf_16_is_a_frame(tmp_path):
    frame = bytes.fromhex("005056616263 005056646566 0800") + b"EE" * 23
    (tmp_path / "frame").write_bytes(frame)
    assert capture.read_frame(tmp_path / "frame") == frame


def rows(line):
    return "\n".join(line(at, DEFAULT_PACKET[at : at + 16]) for at in range(0, len(DEFAULT_PACKET), 16))


@pytest.mark.parametrize(
    "text",
    [
        rows(lambda at, row: f"{0x7FFE0000 + at:#x}:\t" + "\t".join(f"{b:#04x}" for b in row)),
        rows(lambda at, row: f"{0xFFFF888100000020 + at:x}: {row.hex(' ')}"),
        rows(lambda at, row: f"[   12.345678] skb linear:   {at:08x}: {row.hex(' ')}"),
        rows(lambda at, row: '"' + "".join(f"\\x{b:02x}" for b in row) + '" \\'),
        "char pkt[64] = {\n" + rows(lambda at, row: ", ".join(map(hex, row)) + ", /* .}. */") + "\n};",
        f"# UDP\n{DEFAULT_PACKET.hex()}",
    ],
)
def test_a_frame_from_a_debugger_a_log_or_source(saved, text):
    assert capture.read_frame(saved(text.encode())) == DEFAULT_PACKET


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DEFAULT_PACKET[14:50].hex(), "without its Ethernet header"),
        (pcap([DEFAULT_PACKET]).hex(), "is a capture"),
        (f"{DEFAULT_PACKET.hex()}\n" * 2, "holds 2 frames"),
        (" ".join(f"{word:04x}" for word in struct.unpack("<32H", DEFAULT_PACKET)), "swapped"),
        (rows(lambda at, row: f"{at + 32:08x}: {row.hex(' ')}"), "not just one frame"),
    ],
)
def test_digits_that_are_not_one_frame(saved, text, message):
    with pytest.raises(BadInput, match=message):
        capture.read_frame(saved(text.encode()))


def test_joined_captures_and_checksums(saved):
    data = pcap([DEFAULT_PACKET]) + pcap([DEFAULT_PACKET + b"CRC!"], link_type=0x24000001)
    assert capture.sample(saved(data), 9) == capture.Sample({1: DEFAULT_PACKET, 2: DEFAULT_PACKET}, 2)


@pytest.mark.parametrize(
    ("names", "before"),
    [
        (["eth0:forward()@fentry", "eth0:forward()@fexit"], [0]),
        (["eth0@fentry", "eth0@fexit"], [0]),
        (["e:a()@fentry", "e:a()@fexit", "e:b()@fentry", "e:b()@fexit"], [0]),
        (["e:a()@fentry", "e:a()@fexit", "f:b()@fentry", "f:b()@fexit", "veth0@if3"], [0, 2, 4]),
    ],
)
def test_only_xdpdumps_packets_from_before_the_program_are_taken(saved, names, before):
    packets = [(number, bytes([number]) * 60) for number in range(len(names))] * 3
    sample = capture.sample(saved(xdpdump(names, packets)), 100)
    assert [frame[0] for frame in sample.packets.values()] == before * 3
    assert f"from after a program: {3 * (len(names) - len(before))}." in sample.notes[0]


def test_a_capture_of_only_exits_is_refused(saved):
    with pytest.raises(BadInput, match="holds no packet") as refusal:
        capture.sample(saved(xdpdump(["e:a()@fentry", "e:a()@fexit"], [(1, DEFAULT_PACKET)])), 9)
    assert "xdpdump --rx-capture entry" in refusal.value.remedy


def test_a_dump_of_a_frame_of_64_kib_and_more(saved):
    frame = DEFAULT_PACKET + bytes(range(256)) * 270
    text = dump(frame, lambda at, row: f"{at:08x}: {row.hex(' ', -2)}")
    assert capture.read_frame(saved(text.encode()), len(frame)) == frame


def test_a_dump_with_colours_or_a_stray_character_is_not_taken_for_raw_bytes(saved):
    coloured = rows(lambda at, row: f"{at:08x}: \x1b[1;31m{row.hex(' ', -2)}\x1b[0m")
    stray = rows(lambda at, row: f"{at:08x}: {row.hex(' ', -2)}") + "\n\x1a"
    for text in coloured, stray:
        assert capture.read_frame(saved(text.encode())) == DEFAULT_PACKET
    frame = DEFAULT_PACKET[:42] + b"0000: 41 " * 300
    assert capture.read_frame(saved(frame)) == frame


def test_a_capture_that_xdpdump_made():
    """xdpdump 1.3.1 saw two pings and their replies on loopback, with --rx-capture entry,exit."""
    sample = capture.sample(CAPTURES / "xdpdump.pcapng", 100)
    icmp_types = {number: frame[34] for number, frame in sample.packets.items()}
    assert (icmp_types, sample.total) == ({1: 8, 3: 0, 5: 8, 7: 0}, 8)
