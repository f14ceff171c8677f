"""The kernel code that sites and returns jump to: as it was recorded, or else its standard form."""

import re
from collections.abc import Iterator, Sequence

import msgspec
from iced_x86 import FlowControl, Mnemonic

from tcprof_core.documents.recording import Symbol
from tcprof_core.saved import Hex
from tcprof_jit.x86.decode import ENDS_FLOW, Line, instructions
from tcprof_jit.x86.roles import Kind, Role

_REGISTERS = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi")
_INDIRECT = re.compile(
    rf"__x86_(?:indirect|retpoline)(_its|_jump)?(?:_thunk)?_({'|'.join(_REGISTERS)}|array)"
)
_RETURN = bytes.fromhex("c3 cc")  # ret; int3
_SAFE_RETURN = bytes.fromhex("e802000000 0f0b 488d642408") + _RETURN  # call 1f; ud2; 1: lea rsp, [rsp+8]
ITS_RETURN = "its_return_thunk"
#: What runs of each return thunk in arch/x86/lib/retpoline.S. The call-depth thunk is left out,
#: because it works on a per-CPU variable whose place depends on the build.
_RETURN_THUNKS = {
    "__x86_return_thunk": _RETURN,
    ITS_RETURN: _RETURN,
    "retbleed_return_thunk": _RETURN,
    "srso_alias_return_thunk": _SAFE_RETURN,
    "srso_return_thunk": _SAFE_RETURN,
}
_LONGEST_RUN = 32


def its_spares(last_byte: int) -> bool:
    """Tell whether a branch is safe from indirect target selection: it is in a cache line's upper half."""
    return bool(last_byte & 32)


class Thunk(msgspec.Struct, frozen=True):
    address: int
    name: str
    code: bytes
    #: False if `code` is the standard body for `name`, because kernel text was not readable.
    recorded: bool

    def lines(self) -> list[Line]:
        lines = list(instructions(self.code, self.address))
        for line in lines:
            line.role = Role.THUNK
        return lines


class Thunks:
    """The symbols of one recording."""

    def __init__(self, symbols: Sequence[Symbol]) -> None:
        self._symbols = {int(symbol.address): symbol for symbol in symbols}
        self._return_thunk = next((s.address for s in symbols if s.name in _RETURN_THUNKS), None)

    def name(self, address: int | None) -> str:
        symbol = self._symbols.get(address or 0)
        return symbol.name if symbol else ""

    def at(self, address: int) -> Thunk | None:
        """Return the thunk at an address, or None if neither its bytes nor a standard body are known."""
        symbol = self._symbols.get(address)
        if symbol is None:
            return None
        code = symbol.code or self._standard_body(symbol)
        return Thunk(address, symbol.name, code, recorded=bool(symbol.code)) if code else None

    def all(self) -> list[Thunk]:
        return [thunk for address in self._symbols if (thunk := self.at(address))]

    def kind(self, jump: Line) -> Kind:
        """Return the kind of a site that ends in this jump."""
        indirect = _INDIRECT.fullmatch(self.name(jump.target))
        if indirect:
            return Kind.ITS_THUNK if indirect[1] == "_its" else Kind.RETPOLINE_THUNK
        thunk = self.at(jump.target or 0)
        flow = thunk.lines()[0].instruction.flow_control if thunk else None
        by_flow = {FlowControl.CALL: Kind.RETPOLINE_THUNK, FlowControl.INDIRECT_BRANCH: Kind.ITS_THUNK}
        return Kind.UNKNOWN_THUNK if flow is None else by_flow.get(flow, Kind.UNKNOWN_THUNK)

    def run(self, address: int) -> list[tuple[Thunk, Line]] | None:
        """Return what executes from `address` until control leaves the thunks, or None if any is unknown."""
        steps: list[tuple[Thunk, Line]] = []
        thunk = self.at(address)
        while thunk and len(steps) < _LONGEST_RUN:
            line = next((line for line in thunk.lines() if line.instruction.ip == address), None)
            if line is None or line.instruction.is_invalid:
                return None
            steps.append((thunk, line))
            if line.instruction.flow_control in (FlowControl.RETURN, FlowControl.INDIRECT_BRANCH):
                return steps
            follows = line.target is not None and not line.instruction.is_jcc_short_or_near
            address = line.instruction.near_branch_target if follows else line.instruction.next_ip
            leaves = not 0 <= address - thunk.address < len(thunk.code)
            if line.target is not None:
                line.label, line.symbol = "<thunk>" if leaves else "<local>", self.name(line.target)
            if leaves:
                thunk = self.at(address)
        return None

    def _standard_body(self, symbol: Symbol) -> bytes | None:
        indirect = _INDIRECT.fullmatch(symbol.name)
        if not indirect:
            return _RETURN_THUNKS.get(symbol.name)
        number = 0 if indirect[2] == "array" else _REGISTERS.index(indirect[2])
        if indirect[1] == "_its":
            return bytes((0xFF, 0xE0 + number, 0xCC))  # jmp reg; int3
        # call 1f; int3; 1: mov [rsp], reg
        body = bytes.fromhex("e801000000 cc 4889") + bytes((0x04 + 8 * number, 0x24))
        # The kernel rewrites the thunk's own return as it does a program's, unless ITS spares it.
        spared = self.name(self._return_thunk) == ITS_RETURN and its_spares(symbol.address + len(body))
        if indirect[1] == "_jump" or self._return_thunk is None or spared:
            return body + _RETURN
        distance = self._return_thunk - (symbol.address + len(body) + 5)
        return body + b"\xe9" + (distance & 0xFFFFFFFF).to_bytes(4, "little")


def true_targets(branches: Sequence[Line], candidates: Sequence[Symbol]) -> list[Symbol]:
    """Return the candidates that these branches really lead to, with each body cut to its length."""
    by_address = {int(symbol.address): symbol for symbol in candidates}
    kept: dict[int, Symbol] = {}
    waiting = [(line.target, line.instruction.is_jmp_near) for line in branches]
    while waiting:
        address, is_thunk = waiting.pop()
        symbol = by_address.get(address or 0)
        if symbol is None or symbol.address in kept:
            continue
        lines = list(_body(symbol, by_address)) if is_thunk else []
        code = Hex(b"".join(line.code for line in lines))
        kept[symbol.address] = Symbol(address=symbol.address, name=symbol.name, code=code or None)
        waiting += [(line.target, True) for line in lines if (line.target_offset or 0) >= len(code)]
    return [kept[address] for address in sorted(kept) if kept[address].name or kept[address].code]


def _body(symbol: Symbol, known: dict[int, Symbol]) -> Iterator[Line]:
    """Yield a thunk's instructions until no branch leads further, and then the trap after the last."""
    code = symbol.code or b""
    reach, ended = 0, False
    for line in instructions(code, symbol.address):
        is_trap = line.does(Mnemonic.INT3) or line.does(Mnemonic.UD2)
        beyond = ended and line.offset > reach
        if line.instruction.is_invalid or (beyond and not is_trap):
            return
        yield line
        if beyond:
            return
        target = known.get(line.target or 0)
        if line.target_offset is not None and line.target_offset < len(code) and not (target and target.name):
            reach = max(reach, line.target_offset)
        ended = is_trap or line.instruction.flow_control in ENDS_FLOW
