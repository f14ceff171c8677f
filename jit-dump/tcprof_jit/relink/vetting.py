"""What may run in a replay. A recording is untrusted, so each instruction is judged by what it can do."""

from iced_x86 import CpuidFeature, FlowControl, Mnemonic, OpKind, Register, RflagsBits

from tcprof_jit.x86.decode import IMMEDIATES, Line
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.trace import use

#: The instruction sets for computing. The rest control the processor, or have state that a replay lacks.
_FEATURES = frozenset(
    getattr(CpuidFeature, name)
    for group in (
        "INTEL8086 INTEL186 INTEL386 INTEL486 X64 CMOV CX8 CMPXCHG16B MULTIBYTENOP PAUSE CET_IBT",
        "ADX BMI1 BMI2 LZCNT MOVBE POPCNT PREFETCHW SERIALIZE CLFSH CLFLUSHOPT",
        "SSE SSE2 SSE3 SSSE3 SSE4_1 SSE4_2 AVX AVX2",
    )
    for name in group.split()
)
_OPERANDS = IMMEDIATES | {
    OpKind.IMMEDIATE16,
    OpKind.IMMEDIATE8TO16,
    OpKind.MEMORY,
    OpKind.NEAR_BRANCH64,
    OpKind.REGISTER,
}
_GENERAL = frozenset(range(Register.RAX, Register.R15 + 1))
_VECTORS = frozenset(range(Register.ZMM0, Register.ZMM15 + 1))
_RESULT_FLAGS = RflagsBits.OF | RflagsBits.SF | RflagsBits.ZF | RflagsBits.AF | RflagsBits.CF | RflagsBits.PF
#: With a register for the bit's number, these reach beyond the address of their operand.
_BIT_TESTS = (Mnemonic.BT, Mnemonic.BTC, Mnemonic.BTR, Mnemonic.BTS)


def is_harmless(line: Line) -> bool:
    """Return whether an instruction only computes, on traceable memory, and branches as its role allows."""
    instruction = line.instruction
    if instruction.is_invalid or instruction.is_privileged or instruction.is_save_restore_instruction:
        return False
    if line.does(Mnemonic.INT3) or line.does(Mnemonic.UD2):
        return True
    if not _FEATURES.issuperset(instruction.cpuid_features()) or instruction.rflags_modified & ~_RESULT_FLAGS:
        return False
    return _has_plain_operands(line) and _branches_plainly(line)


def _has_plain_operands(line: Line) -> bool:
    instruction = line.instruction
    if any(instruction.op_kind(position) not in _OPERANDS for position in range(instruction.op_count)):
        return False
    if not use(line).writes <= _GENERAL | _VECTORS:
        return False
    if instruction.mnemonic in _BIT_TESTS and line.has_memory() and line.immediate is None:
        return False
    # With a prefix, an address could be formed from 32-bit registers.
    addressing = {register for base, index, *_ in use(line).memory for register in (base, index)}
    return addressing <= _GENERAL | {Register.NONE} and instruction.segment_prefix != Register.FS


def _branches_plainly(line: Line) -> bool:
    instruction = line.instruction
    match instruction.flow_control:
        case FlowControl.NEXT:
            return True
        case FlowControl.UNCONDITIONAL_BRANCH | FlowControl.CALL:
            return line.target is not None
        case FlowControl.CONDITIONAL_BRANCH:
            return line.is_conditional_jump
        case FlowControl.INDIRECT_BRANCH:
            return instruction.is_jmp_near_indirect and line.role in (Role.TRANSFER, Role.THUNK)
        case FlowControl.RETURN:
            return (
                line.does(Mnemonic.RET)
                and not instruction.op_count
                and line.role in (Role.RETURN, Role.THUNK)
            )
    return False


def reads_kernel_data(line: Line) -> bool:
    """Return whether an instruction reaches a per-CPU variable, or one next to the kernel's own code."""
    return line.is_per_cpu or line.has_memory(Register.RIP)
