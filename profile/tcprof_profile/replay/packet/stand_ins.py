"""Instructions that do not work in user mode as they did in the guest: replaced, or refused by name."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from iced_x86 import FlowControl, Mnemonic, OpKind, RegisterExt

from tcprof_core.documents.trace import REGISTERS, RIP
from tcprof_core.documents.trace_timing import StandIn
from tcprof_jit.hazards.editing import nop, register_name
from tcprof_jit.x86 import text
from tcprof_jit.x86.assembler import encode
from tcprof_jit.x86.decode import Line
from tcprof_jit.x86.routines import TRAP
from tcprof_profile.replay.packet.addresses import DETOURS, is_kernel, moved
from tcprof_profile.replay.packet.steps import GuestRun

_FLAG_SETTERS = (Mnemonic.CLI, Mnemonic.STI, Mnemonic.CLAC, Mnemonic.STAC)
_CLOCKS = {Mnemonic.RDTSC: ("rax", "rdx"), Mnemonic.RDTSCP: ("rax", "rdx", "rcx")}
_MACHINE = (
    *(Mnemonic.CPUID, Mnemonic.RDPID, Mnemonic.RDPMC, Mnemonic.RDPRU, Mnemonic.RDRAND, Mnemonic.RDSEED),
    *(Mnemonic.RDFSBASE, Mnemonic.RDGSBASE, Mnemonic.WRFSBASE, Mnemonic.WRGSBASE, Mnemonic.WRPKRU),
    *(Mnemonic.SYSCALL, Mnemonic.SYSENTER, Mnemonic.VMCALL, Mnemonic.VMMCALL, Mnemonic.IRETQ, Mnemonic.RETF),
)
_INTERRUPTS_ON = 1 << 9
_JUMP_SIZE, _DETOUR_SIZE = 5, 64


@dataclass
class Replaced:
    #: What goes in the place of a guest's instruction, by its address. Empty if that has been covered.
    code: dict[int, bytes] = field(default_factory=dict)
    #: Further instructions by their native address, each with the guest's that it is, if it is one.
    detours: dict[int, tuple[bytes, int | None]] = field(default_factory=dict)
    #: The guest's instructions in whose place is a jump to a detour.
    diverted: set[int] = field(default_factory=set)
    listed: list[StandIn] = field(default_factory=list)


def _objection(line: Line) -> str:
    instruction = line.instruction
    if instruction.flow_control in (FlowControl.INTERRUPT, FlowControl.EXCEPTION):
        return "takes an exception"
    far = instruction.is_jmp_far_indirect or instruction.is_call_far_indirect
    segment = instruction.op0_kind == OpKind.REGISTER and RegisterExt.is_segment_register(
        instruction.op0_register
    )
    special = instruction.is_privileged or instruction.mnemonic in _MACHINE or far or segment
    return "runs an instruction that has no stand-in in user mode" if special else ""


def replace(guest: GuestRun, code: Mapping[int, bytes]) -> Replaced:
    """Replace what cannot run in user mode. `code` is each instruction with its pointers moved."""
    result, counts = Replaced(), Counter(guest.run.addresses)
    ran: Counter[tuple[str, str]] = Counter()
    for address, line in guest.lines.items():
        mnemonic = line.instruction.mnemonic
        if mnemonic in _FLAG_SETTERS:
            result.code[address], how = nop(min(len(line.code), 10)).code, "a nop"
        elif mnemonic in _CLOCKS:
            _divert(guest, code, line, _CLOCKS[mnemonic], result)
            how = "the real instruction, followed by the time that the guest read"
        elif name := _takes_top_of_pointer(guest, line):
            _divert(guest, code, line, [name], result)
            how = "the real instruction, followed by the top of the guest's address, which is being hashed"
        elif mnemonic == Mnemonic.PUSHFQ and (push := _flags_with_interrupts_off(guest, line)):
            result.code[address], how = push, "a push of a register that says that interrupts are off"
        elif why := _objection(line):
            raise guest.refusal(f"it {why}, {guest.where(address)}")
        else:
            continue
        ran[text.text(line), how] += counts[address]
    result.listed = [StandIn(name, how, count) for (name, how), count in ran.items()]
    return result


def _flags_with_interrupts_off(guest: GuestRun, line: Line) -> bytes | None:
    """Give a stand-in for a `pushf` that saw interrupts off, as they never are in user mode.

    It pushes a register with the same bit, since the kernel reads the flags for no other.
    """
    rows = guest.run.registers[:-1]
    bits = rows[rows[:, RIP] == line.instruction.ip] & _INTERRUPTS_ON
    wanted = bits[:, REGISTERS.index("rflags")]
    if wanted.all():
        return None
    for column, name in enumerate(REGISTERS[:8]):
        if (bits[:, column] == wanted).all():
            return encode(f"push {name}")
    raise guest.refusal(
        f"it reads the interrupt flag {guest.where(line.instruction.ip)}, which has no stand-in"
    )


def _takes_top_of_pointer(guest: GuestRun, line: Line) -> str:
    """Name the register in which an instruction keeps only the top half of a kernel address, if it does.

    The kernel hashes a device by its address, and a moved one would lead to another bucket.
    """
    instruction = line.instruction
    is_wide = instruction.op0_kind == OpKind.REGISTER and RegisterExt.is_gpr64(instruction.op0_register)
    if not (is_wide and line.does(Mnemonic.SHR) and (line.immediate or 0) >= 32):
        return ""
    rows, name = guest.run.registers[:-1], register_name(instruction.op0_register)
    values = rows[rows[:, RIP] == instruction.ip, REGISTERS.index(name)].tolist()
    return name if all(map(is_kernel, values)) and len({value >> 32 for value in values}) == 1 else ""


def _covered(guest: GuestRun, first: Line) -> Iterator[Line]:
    """Give the instructions that a jump in the place of `first` overwrites."""
    line = first
    while (end := line.instruction.next_ip) < first.instruction.ip + _JUMP_SIZE:
        following = guest.lines.get(end)
        if following is None or following.instruction.flow_control != FlowControl.NEXT:
            break
        if following.instruction.is_ip_rel_memory_operand:
            break
        yield (line := following)
    else:
        return
    raise guest.refusal(f"there is no room for a stand-in {guest.where(first.instruction.ip)}")


def _divert(
    guest: GuestRun, code: Mapping[int, bytes], first: Line, names: Sequence[str], result: Replaced
) -> None:
    """Run an instruction, which keeps its cost, but go on with what it gave the guest in these registers."""
    address, covered = first.instruction.ip, list(_covered(guest, first))
    read = guest.run.registers[guest.run.addresses.index(address) + 1].tolist()
    low_halves = {f"e{name[1:]}" if name[1:].isalpha() else f"{name}d": name for name in names}
    values = {half: read[REGISTERS.index(name)] & 0xFFFFFFFF for half, name in low_halves.items()}
    pieces = [
        (first.code, address),
        *((encode(f"mov {name}, {value}"), None) for name, value in values.items()),
        *((code[line.instruction.ip], line.instruction.ip) for line in covered),
    ]
    start = at = DETOURS + _DETOUR_SIZE * len(result.diverted)
    for piece in pieces:
        result.detours[at] = piece
        at += len(piece[0])
    end = [first, *covered][-1].instruction.next_ip
    result.detours[at] = jump(at, moved(end)), None
    result.code.update({line.instruction.ip: b"" for line in covered})
    result.code[address] = jump(moved(address), start).ljust(end - address, TRAP)
    result.diverted.add(address)


def jump(address: int, target: int) -> bytes:
    return b"\xe9" + (target - address - _JUMP_SIZE).to_bytes(4, "little", signed=True)
