import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_bpf import capture
from tcprof_bpf.workload import DEFAULT_PACKET
from tcprof_core.errors import BadInput


def pcap(frames, *, order="<", magic=0xA1B2C3D4, link_type=1, snap=65535):
    records = [struct.pack(f"{order}4I", 0, 0, len(f[:snap]), len(f)) + f[:snap] for f in frames]
    return struct.pack(f"{order}IHH4I", magic, 2, 4, 0, 0, snap, link_type) + b"".join(records)


def block(kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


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
    assert sample == capture.Sample({2: b"\2" * 40 + bytes(60)}, total=3, unfit=2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pcap([DEFAULT_PACKET], link_type=113), "link type 113, Linux cooked"),
        (pcapng([DEFAULT_PACKET], (101,)), "raw IP"),
        (pcapng([DEFAULT_PACKET], (1, 113)), "mixes interfaces"),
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
        (b"00000000: 0200 0000 0002 0200 0000 0001 0800 4500  ..............E.\n", "holds text"),
        (b"0000  02 00 00 00 00 02 02 00 00 00 00 01 08 00 45 00\n0010  00 32 00 00\n", "holds text"),
        (b"0x0000:  0200 0000 0002 0200 0000 0001 0800 4500\n0x0010:  0032 0000\n", "holds text"),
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
