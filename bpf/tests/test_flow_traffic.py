"""The options of `--flows`, the headers that are varied, and the popularity of flows."""

import itertools
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_bpf.flows import headers, options, supply
from tcprof_bpf.workload import DEFAULT_PACKET
from tcprof_core.documents.flows import Flows, Offer
from tcprof_core.errors import BadInput

MACS = DEFAULT_PACKET[:12]


def folded(data):
    """The one's complement sum, as RFC 1071 spells it out."""
    total = sum(word for (word,) in struct.iter_unpack(">H", data + bytes(len(data) % 2)))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return total


def ipv4(protocol, payload, *, fragment=0, extra=b""):
    size = 20 + len(extra)
    fixed = struct.pack(">BxH2xHBB2x", 0x40 | size // 4, size + len(payload), fragment, 64, protocol)
    return b"\x08\x00" + fixed + bytes(range(1, 9)) + extra + payload


def ipv6(protocol, payload):
    return (
        b"\x86\xdd" + struct.pack(">IHBB", 6 << 28, len(payload), protocol, 64) + bytes(range(32)) + payload
    )


def test_the_options_as_they_are_typed():
    assert options.parse() is None
    typed = options.parse(flows=" 1M, 1,2.5k,1K,1_000", cpus="2,1", popularity="Zipf:1.2", new_flows="0.1%")
    assert typed == Flows((1, 1000, 2500, 1_000_000), (1, 2), zipf=1.2, new_share=0.001)
    assert options.parse(cpus="2", shared=True) == Flows((1,), (2,), shared=True)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"flows": "10,000"}, "not a list of whole numbers"),
        ({"flows": "1.5"}, "not a list of whole numbers"),
        ({"flows": ""}, "not a list of whole numbers"),
        ({"flows": "0"}, "--flows cannot be 0"),
        ({"flows": "101M"}, "--flows cannot be 101000000"),
        ({"cpus": "0-3"}, "not a list of whole numbers"),
        ({"flows": "5", "new_flows": "0.1"}, "not a percentage"),
        ({"flows": "5", "new_flows": "120%"}, "cannot be 120%"),
        ({"flows": "5", "popularity": "pareto"}, "no popularity"),
        ({"flows": "5", "network": "10.0.0/8"}, "not a network"),
        ({"flows": "5", "shared": True}, "there is one"),
        ({"flows": "5", "stream": True}, "takes its flows from the capture"),
        ({"popularity": "zipf"}, "goes with --flows"),
    ],
)
def test_options_that_are_refused(typed, message):
    with pytest.raises(BadInput, match=message):
        options.parse(**typed)


@given(st.binary(min_size=20, max_size=61), st.sampled_from([6, 17]), st.integers(0, 2), st.integers(0, 3))
def test_checksums_are_right_behind_tags_options_and_extension_headers(payload, protocol, tags, words):
    start = MACS + b"\x81\x00\x00\x05" * tags
    rest, ip_at = struct.pack(">HH", protocol, len(payload)), len(start) + 2
    frame = supply.frame_for(start + ipv4(protocol, payload, extra=b"\1" * 4 * words) + b"padding")
    transport = frame[ip_at + 20 + 4 * words : -len(b"padding")]
    assert folded(frame[ip_at : ip_at + 20 + 4 * words]) == 0xFFFF
    if protocol == 17 and payload[6:8] == b"\0\0":
        assert transport == payload
    else:
        assert folded(bytes(range(1, 9)) + rest + transport) == 0xFFFF
    frame = supply.frame_for(start + ipv6(60, bytes([protocol, words]) + bytes(6 + 8 * words) + payload))
    assert folded(bytes(range(32)) + rest + frame[-len(payload) :]) == 0xFFFF


@given(st.sampled_from([b"\x08\x00", b"\x86\xdd", b"\x81\x00"]), st.binary(max_size=90))
def test_no_field_is_ever_placed_outside_its_frame(kind, rest):
    frame = MACS + kind + rest
    assert len(supply.frame_for(frame)) == len(frame)
    if fields := headers.parse(frame):
        ends = (
            fields.source_at + fields.address_size,
            fields.port_at + 2,
            fields.transport_checksum_at(frame) + 2,
        )
        assert max(ends) <= len(frame)


def test_a_later_fragment_has_no_ports_and_other_frames_have_no_source():
    later = headers.parse(MACS + ipv4(17, b"\1" * 30, fragment=3))
    assert (later.source_at, later.port_at) == (26, 0)
    with pytest.raises(BadInput, match="neither IPv4 nor IPv6"):
        list(supply.offering(Offer(flows=2, cpu_ids=[0]), MACS + b"\x08\x06" + bytes(50)))
    with pytest.raises(BadInput, match="is IPv6, and the packet is not"):
        list(supply.offering(Offer(flows=2, cpu_ids=[0], sources="2001:db8::/32"), DEFAULT_PACKET))


@given(st.integers(1, 20_000), st.floats(0.1, 4))
def test_the_bands_follow_zipfs_law(flows, exponent):
    exact = list(itertools.accumulate(rank**-exponent for rank in range(1, flows + 1)))
    bands = supply.zipf_bands(flows, exponent)
    assert bands[-1] == (flows, 1 << 32)
    assert [chance / 2**32 for _, chance in bands] == pytest.approx(
        [exact[end - 1] / exact[-1] for end, _ in bands], abs=1e-4
    )
