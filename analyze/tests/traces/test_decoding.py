"""Keys and values by their types, other byte orders, and the bytes of a packet that changed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_analyze.traces import decoding, misses, story
from tcprof_bpf.bytecode.btf import Btf, BtfKind, Member, Type
from tcprof_bpf.objects.contents.values import VariablePart
from tcprof_bpf.objects.debug_data import layouts
from tcprof_core.documents.object_facts import Layout, LayoutPart, MapLayout

BTF = Btf()
U8, U16, U32 = (BTF.add(Type(BtfKind.INT, f"u{8 * size}", size)) for size in (1, 2, 4))
S32 = BTF.add(Type(BtfKind.INT, "int", 4, detail=1 << 24))
CHAR = BTF.add(Type(BtfKind.INT, "char", 1, detail=1 << 24))
BOOL = BTF.add(Type(BtfKind.INT, "_Bool", 1, detail=4 << 24))
BE32 = BTF.add(Type(BtfKind.TYPEDEF, "__be32", type=U32))
ENUM = BTF.add(Type(BtfKind.ENUM, "", 4, members=(Member("NONE"), Member("ALL", value=255))))
TEXT, BE128, PAIR = (
    BTF.add(Type(BtfKind.ARRAY, type=of, count=n)) for of, n in ((CHAR, 4), (BE32, 4), (U16, 2))
)
EITHER = BTF.add(Type(BtfKind.UNION, "", 16, members=(Member("addr6", BE128), Member("addr", BE32))))
MEMBERS = (
    *(Member("", EITHER), Member("ports", PAIR, 128), Member("name", TEXT, 160), Member("kind", ENUM, 192)),
    *(Member("low", S32, 224, 3), Member("high", U32, 227, 13), Member("on", BOOL, 240)),
)
KEY = BTF.add(Type(BtfKind.STRUCT, "key", 32, members=MEMBERS))
LAYOUT = layouts.of_btf(BTF, KEY)
#: Mostly zeros, so that text, names, short addresses and empty padding all come up.
SPARSE = st.lists(st.sampled_from([0, 0, 0, 1, 65, 255]), min_size=32, max_size=32).map(bytes)


@given(SPARSE | st.binary(min_size=32, max_size=32))
def test_a_map_file_reads_a_decoded_key_back_as_the_same_bytes(key):
    written = bytearray(len(key))
    VariablePart(BTF, KEY, "key").write(written, json.loads(json.dumps(decoding.decode(LAYOUT, key))))
    assert written == key


def test_a_key_is_spelled_as_its_user_would():
    key = bytes([10, 0, 0, 1, *bytes(12), 80, 0, 0, 0, *b"eth\0", 255, 0, 0, 0, 0b1111, 0, 1, 0])
    assert decoding.decode(LAYOUT, key) == {
        "addr": "10.0.0.1",
        "ports": [80, 0],
        "name": "eth",
        "kind": "ALL",
        "low": -1,
        "high": 1,
        "on": True,
    }


def test_what_a_run_did_not_touch_is_left_out_and_never_shown_as_zero():
    assert decoding.decode(LAYOUT, [None] * 16 + [80, 0] + [None] * 14) == {"ports": [80]}
    assert decoding.decode(LAYOUT, [None] * 32) is None
    assert decoding.decode(Layout("number", 4), [7, 0, None, None]) == ["0x07", "0x00"]


@pytest.mark.parametrize(
    ("held", "members"),
    [("0102 0304", []), ("0201 0304", [("a",)]), ("0201 0403", [("a", "b")]), ("0304 0102", [])],
)
def test_the_fewest_members_are_turned_round(held, members):
    word = Layout("number", 2)
    layout = MapLayout(Layout("struct", 4, parts=(LayoutPart("a", word), LayoutPart("b", word, 16))), word)
    near = misses.in_other_order("map", layout, [bytes.fromhex("0102 0304")], [bytes.fromhex(held)])
    assert [miss.members for miss in near] == members


@given(st.binary(max_size=40), st.binary(max_size=40))
def test_the_changes_turn_the_packet_into_the_one_that_left(before, after):
    packet = bytearray(before)
    for change in story.packet_changes(before, after):
        assert packet[change.offset : change.offset + len(change.before)] == change.before
        packet[change.offset : change.offset + len(change.before)] = change.after
    assert packet == after
