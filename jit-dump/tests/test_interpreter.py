"""The interpreter behind `verify` and the emulator, against this CPU."""

import ctypes
import mmap
import platform
import random

import pytest
from iced_x86 import Register

from tcprof_jit.x86.decode import instructions
from tcprof_jit.x86.interpreter import Processor64, Unmodelled

#: On rax and rcx: add, or, adc, sbb, and, sub, xor, cmp, test, xchg, xadd, inc, dec, neg, and shifts by 1.
OPERATIONS = [
    "01c8",
    "09c8",
    "11c8",
    "19c8",
    "21c8",
    "29c8",
    "31c8",
    "39c8",
    "85c8",
    "87c8",
    "0fc1c8",
    "ffc0",
    "ffc8",
    "f7d8",
    "d1e0",
    "d1e8",
    "d1f8",
]
#: not, lea, movsx, movzx from ah, a byte add, an add of -3, and shifts whose flags are then set anew.
OPERATIONS += ["f7d0", "8d4448fd", "0fbec1", "83c0fd", "d3e085c0", "c1f80785c0"]
BYTE_OPERATIONS = ["0fb6c4", "00c8", "28cc", "38c8"]
#: imul, bt, bts, btr and btc, each with `adc` to keep its carry and set the flags that it leaves undefined.
OPERATIONS += [f"{each}4811d0" for each in ("0fafc1", "6bc1fd", "0fa3c8", "0fabc8", "0fb3c8", "0fbaf825")]
#: Those of one size: cmpxchg of 4 and 8 bytes, stc, clc, cmc.
BYTE_OPERATIONS += ["0fb1d1", "480fb1d1", "f9", "f8", "f5"]
EDGES = [0, 1, 33, 0x7F, 0x80, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1]
CONDITIONS = [code for code in range(16) if code not in (10, 11)]  # All but parity.


def program(rng):
    """Mixes its two arguments, and adds each condition to the result."""
    code = "4889f8 4889f1 31d2 4839c8"  # mov rax, rdi; mov rcx, rsi; xor edx, edx; cmp rax, rcx
    for _ in range(3):
        sized = rng.choice(("", "48", "66")) + rng.choice(OPERATIONS)
        code += rng.choice(BYTE_OPERATIONS) if rng.random() < 0.15 else sized
        for condition in CONDITIONS:
            code += (
                f"400f9{condition:x}c6 400fb6f6 488d1456"  # setcc sil; movzx esi, sil; lea rdx, [rsi+rdx*2]
            )
        code += f"{rng.choice(('', '48'))}0f4{rng.choice(CONDITIONS):x}c8"  # cmovcc ecx, eax
    return bytes.fromhex(code + "488d0448 4831d0")  # lea rax, [rax+rcx*2]; xor rax, rdx


def interpreted(code, first=0, second=0):
    registers = dict.fromkeys(range(Register.RAX, Register.R15 + 1), 0)
    cpu = Processor64(None, registers | {Register.RDI: first, Register.RSI: second})
    for line in instructions(code):
        cpu.step(line.instruction)
    return cpu.registers[Register.RAX]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="not an x86-64 CPU")
def test_arithmetic_and_flags_agree_with_the_cpu():
    rng = random.Random(0)
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    native = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * 3)(ctypes.addressof(ctypes.c_char.from_buffer(page)))
    for _ in range(500):
        code = program(rng)
        page[: len(code) + 1] = code + b"\xc3"
        values = [rng.choice([*EDGES, rng.getrandbits(64)]) for _ in range(2)]
        assert interpreted(code, *values) == native(*values), (code.hex(), values)


@pytest.mark.parametrize("code", ["0f05", "6548ff042500100000", "8cd8", "0f20d8"])
def test_what_only_a_kernel_could_run_is_not_guessed_at(code):
    with pytest.raises(Unmodelled):
        interpreted(bytes.fromhex(code))
