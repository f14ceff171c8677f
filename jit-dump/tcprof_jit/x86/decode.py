"""From bytes to instructions, and the checks that tell a whole x86-64 function from anything else."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from iced_x86 import Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register

from tcprof_core.errors import BadInput
from tcprof_jit.x86.roles import Role

ADDRESS_MASK = (1 << 64) - 1
#: The bytes of a jump or a call with a 32-bit distance.
BRANCH_SIZE = 5
IMMEDIATES = frozenset(
    (
        OpKind.IMMEDIATE8,
        OpKind.IMMEDIATE8TO32,
        OpKind.IMMEDIATE8TO64,
        OpKind.IMMEDIATE32,
        OpKind.IMMEDIATE32TO64,
        OpKind.IMMEDIATE64,
    )
)
#: The label of an address that fits 32 bits: a callback, or a variable of the kernel's own.
SYMBOL = "<symbol>"
ENDS_FLOW = frozenset((FlowControl.UNCONDITIONAL_BRANCH, FlowControl.INDIRECT_BRANCH, FlowControl.RETURN))

# `stp x29, x30, [sp, #-16]!`, which is near the start of every arm64 image.
_ARM64_FRAME = bytes.fromhex("fd7bbfa9")
# `push rbp`, and then `mov rbp, rsp` in either encoding.
X86_FRAME = re.compile(rb"\x55.{0,12}\x48(?:\x89\xe5|\x8b\xec)", re.DOTALL)
_LONGEST_PREAMBLE = 32
_DUMP_AGAIN = "Dump it again, whole: bpftool prog dump jited id ID opcodes"


@dataclass(slots=True, eq=False)
class Line:
    """One instruction. `instruction.ip` is its address, counted from 0 where the function's is unknown."""

    offset: int
    code: bytes
    instruction: Instruction
    role: Role = Role.BODY
    #: What stands for its branch target or immediate, where that would differ from load to load.
    label: str = ""
    #: The function or kernel symbol that it branches to, where known.
    symbol: str = ""
    #: Whether its displacement is an offset into a kernel structure.
    structure_offset: bool = False
    #: Whether it loads a number that could be a kernel address, and could as well be the program's own.
    may_be_address: bool = False
    #: Whether it is a return in the form that ITS needs at its address, and might not have at another.
    follows_address: bool = False

    @property
    def end(self) -> int:
        return self.offset + len(self.code)

    @property
    def target(self) -> int | None:
        """The address that it branches to, if that is in the instruction."""
        near = self.instruction.op0_kind == OpKind.NEAR_BRANCH64
        return self.instruction.near_branch_target if near else None

    @property
    def target_offset(self) -> int | None:
        """The branch target as an offset in this function. It is out of range if the branch leaves it."""
        instruction = self.instruction
        if instruction.op0_kind != OpKind.NEAR_BRANCH64:
            return None
        return (instruction.near_branch_target - instruction.ip + self.offset) & ADDRESS_MASK

    @property
    def immediate(self) -> int | None:
        last = self.instruction.op_count - 1
        if last >= 0 and self.instruction.op_kind(last) in IMMEDIATES:
            return self.instruction.immediate(last)
        return None

    @property
    def is_conditional_jump(self) -> bool:
        """Whether it is a conditional jump, including `jrcxz` and `loop`, which test no flag."""
        instruction = self.instruction
        return instruction.is_jcc_short_or_near or instruction.is_jcx_short or instruction.is_loop

    @property
    def is_locked(self) -> bool:
        """Whether it is locked. An exchange with memory is, even without a prefix."""
        return self.instruction.has_lock_prefix or (self.does(Mnemonic.XCHG) and self.has_memory())

    @property
    def is_spared(self) -> bool:
        """Whether it is a plain return that would jump to the ITS thunk at another address."""
        return self.follows_address and self.target is None

    @property
    def is_per_cpu(self) -> bool:
        return self.instruction.segment_prefix == Register.GS

    @property
    def names_address(self) -> bool:
        """Whether its displacement is the place of a variable or of code, and not an offset."""
        return self.has_memory(Register.RIP) or (self.is_per_cpu and self.has_memory(Register.NONE))

    def has_memory(self, base: int | None = None) -> bool:
        instruction = self.instruction
        if OpKind.MEMORY not in (instruction.op0_kind, instruction.op1_kind):
            return False
        return instruction.mnemonic != Mnemonic.NOP and base in (None, instruction.memory_base)

    def does(self, mnemonic: int, first: int = Register.NONE, second: int = Register.NONE) -> bool:
        """Return whether the instruction has this mnemonic, and these registers if any are given."""
        instruction = self.instruction
        return (
            instruction.mnemonic == mnemonic
            and first in (Register.NONE, instruction.op0_register)
            and second in (Register.NONE, instruction.op1_register)
        )


def instructions(code: bytes, address: int = 0) -> Iterator[Line]:
    """Decode the bytes into instructions, whether or not they are valid."""
    offset, code = 0, bytes(code)
    seen: dict[bytes, bytes] = {}
    for instruction in Decoder(64, code, ip=address):
        end = offset + instruction.len
        # Equal bytes are shared, which saves a fifth of a large image's memory.
        piece = code[offset:end]
        yield Line(offset, seen.setdefault(piece, piece), instruction)
        offset = end


def check_architecture(code: bytes, name: str) -> None:
    start = code[: 4 * _LONGEST_PREAMBLE]
    if X86_FRAME.search(start[: 2 * _LONGEST_PREAMBLE]):
        return
    if any(start[i : i + 4] == _ARM64_FRAME for i in range(0, len(start), 4)):
        raise BadInput(f"{name} is arm64 code, and tcprof reads only x86-64", "Dump it on an x86-64 machine.")
    raise BadInput(f"{name} does not start as an x86-64 JIT image does", _DUMP_AGAIN)


def decode_function(code: bytes, address: int, name: str) -> list[Line]:
    """Decode one whole function, and raise if it is cut off or corrupt. Errors call it `name`."""
    check_architecture(code, name)
    lines = list(instructions(code, address))
    problem = _problem(lines, len(code))
    if problem:
        raise BadInput(f"{name} is cut off or corrupt: {problem}", _DUMP_AGAIN)
    return lines


def _problem(lines: Sequence[Line], size: int) -> str:
    starts = {line.offset for line in lines}
    for line in lines:
        instruction = line.instruction
        if instruction.is_invalid:
            return f"no whole instruction starts at offset {line.offset:#x}"
        target = line.target_offset
        if target is None or target in starts:
            continue
        # Only calls and five-byte jumps leave a function.
        if target < size or line.is_conditional_jump or instruction.is_jmp_short:
            return f"the branch at offset {line.offset:#x} leads to no instruction"
    last = next((line for line in reversed(lines) if not line.does(Mnemonic.INT3)), lines[0])
    if last.instruction.flow_control not in ENDS_FLOW:
        return f"it ends at offset {size:#x} without a return"
    return ""
