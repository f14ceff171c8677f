"""Constant propagation, on the forms of bytecode that clang does not emit at will."""

import pytest

from tcprof_bpf.bytecode.arguments import tail_calls
from tcprof_bpf.bytecode.instructions import Instruction, is_blinded


def op(code, dst=0, src=0, offset=0, imm=0):
    return Instruction(code, dst, src, offset, imm)


def mov(dst, imm):
    return op(0xB7, dst, imm=imm)


MAP = [op(0x18, 2, 1, imm=42), op(0)]
TAIL_CALL, HELPER, EXIT = op(0x85, imm=12), op(0x85, imm=5), op(0x95)
UNKNOWN = op(0x61, 3, 1)
SPILL, FILL = op(0x62, 10, offset=-4, imm=3), op(0x61, 3, 10, -4)
BLINDED = [mov(11, 0x1234 ^ 5), op(0xA7, 11, imm=0x1234), op(0xBF, 3, 11)]

CASES = {
    "sums": ([mov(3, 2), op(0x07, 3, imm=3), op(0x67, 3, imm=1)], [10]),
    "32 bits wrap": ([mov(3, -1), op(0x04, 3, imm=2)], [1]),
    "loaded": ([UNKNOWN], []),
    "kept across a helper": ([mov(6, 4), HELPER, op(0xBF, 3, 6)], [4]),
    "lost to a helper": ([mov(3, 4), HELPER], []),
    "tested for equality": ([UNKNOWN, op(0x15, 3, offset=1, imm=7), EXIT], [7]),
    "tested on one path only": ([UNKNOWN, op(0x55, 3, offset=1, imm=7), mov(0, 0)], []),
    "merged": ([mov(3, 1), op(0x25, 4, offset=1, imm=9), mov(3, 2)], [1, 2]),
    "a loop's counter": ([mov(3, 0), op(0x07, 3, imm=1), op(0x25, 4, offset=-2, imm=9)], []),
    "through the stack": ([SPILL, HELPER, FILL], [3]),
    "partly overwritten": ([SPILL, op(0x72, 10, offset=-3, imm=1), FILL], []),
    "lent to a helper": ([SPILL, op(0xBF, 1, 10), op(0x07, 1, imm=-4), HELPER, FILL], []),
    "changed atomically": ([SPILL, mov(4, 1), op(0xC3, 10, 4, -4), FILL], []),
    "blinded": (BLINDED, [5]),
}


@pytest.mark.parametrize("name", CASES)
def test_keys(name):
    code, keys = CASES[name]
    [call] = tail_calls([*code, *MAP, TAIL_CALL, EXIT])
    assert (call.offset, call.maps, call.keys) == (len(code) + 2, [42], keys)
    assert is_blinded(code) == (name == "blinded")
