import struct

import pytest

from tcprof_bpf.bytecode.btf import Btf, BtfKind, Member, Type


def test_a_type_may_have_more_than_65535_members():
    """Linux 7.2 widened the count to 24 bits."""
    btf = Btf()
    btf.add(Type(BtfKind.ENUM, "wide", size=4, members=tuple(Member("v", value=n) for n in range(65540))))
    btf.add(Type(BtfKind.TYPEDEF, "after", type=1))
    wide, after = Btf(btf.encode()).types[1:]
    assert (len(wide.members), wide.members[-1].value, after.name) == (65540, 65539, "after")


def test_a_kind_of_seven_bits_is_not_taken_for_its_low_five():
    btf = Btf()
    btf.add(Type(BtfKind.PTR))
    data = bytearray(btf.encode())
    struct.pack_into("<I", data, 28, (32 + BtfKind.PTR) << 24)
    with pytest.raises(ValueError, match="34"):
        Btf(bytes(data))
