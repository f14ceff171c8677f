"""What a JIT can emit. A recording is untrusted, and nothing else in it may run."""

from iced_x86 import FlowControl, Mnemonic, OpKind, Register, RegisterExt

from tcprof_jit.x86.decode import IMMEDIATES, Line
from tcprof_jit.x86.roles import Role

#: From arch/x86/net/bpf_jit_comp.c, and the thunks of arch/x86/lib/retpoline.S.
_EMITTED = frozenset(
    getattr(Mnemonic, name)
    for group in (
        "MOV MOVZX MOVSX MOVSXD CMOVE LEA BSWAP PUSH POP LEAVE XCHG XADD CMPXCHG",
        "ADD SUB INC NEG MUL IMUL DIV IDIV CDQ CQO AND OR XOR CMP TEST",
        "SHL SHR SAR ROL ROR SHLX SHRX SARX",
        "CALL RET JMP JA JAE JB JBE JE JNE JG JGE JL JLE JS",
        "NOP RESERVEDNOP ENDBR64 LFENCE PAUSE INT3 UD2",
    )
    for name in group.split()
)
_OPERANDS = IMMEDIATES | {OpKind.IMMEDIATE16, OpKind.MEMORY, OpKind.NEAR_BRANCH64, OpKind.REGISTER}


def is_emitted(line: Line) -> bool:
    """Whether a JIT could have put this instruction where it stands."""
    instruction = line.instruction
    if instruction.mnemonic not in _EMITTED or instruction.segment_prefix == Register.FS:
        return False
    # With a prefix, an address could be formed from 32-bit registers.
    if RegisterExt.is_gpr32(instruction.memory_base) or RegisterExt.is_gpr32(instruction.memory_index):
        return False
    for position in range(instruction.op_count):
        kind = instruction.op_kind(position)
        if kind not in _OPERANDS:
            return False
        if kind == OpKind.REGISTER and not RegisterExt.is_gpr(instruction.op_register(position)):
            return False
    match instruction.flow_control:
        case FlowControl.INDIRECT_CALL:
            return False
        case FlowControl.INDIRECT_BRANCH:
            return instruction.op0_kind == OpKind.REGISTER and line.role in (Role.TRANSFER, Role.THUNK)
        case FlowControl.RETURN:
            return instruction.op_count == 0 and line.role in (Role.RETURN, Role.THUNK)
    return True


def reads_kernel_data(line: Line) -> bool:
    """Whether it reaches a per-CPU variable, or a variable next to the kernel's own code."""
    return line.is_per_cpu or line.has_memory(Register.RIP)
