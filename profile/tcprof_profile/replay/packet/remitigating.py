"""Giving a traced packet the thunks of another machine, to time what its mitigations are worth."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from iced_x86 import FlowControl, Mnemonic, OpKind

from tcprof_core.documents.mitigations import Mitigations
from tcprof_jit.hazards import editing
from tcprof_jit.hazards.editing import NoEdit, Replacement, register_name
from tcprof_jit.image.thunks import its_spares
from tcprof_jit.x86.assembler import assemble, encode
from tcprof_jit.x86.decode import Line, instructions
from tcprof_jit.x86.routines import Place, new_op
from tcprof_profile.replay.packet import thunks
from tcprof_profile.replay.packet.addresses import THUNKS
from tcprof_profile.replay.packet.layout import Patch
from tcprof_profile.replay.packet.stand_ins import jump
from tcprof_profile.replay.packet.stepping import NativeRun
from tcprof_profile.replay.packet.steps import GuestRun

_CALL, _JUMP = b"\xe8", b"\xe9"
_SLOT = 64
_SAFE_RET = "call on\nud2\non:\nlea rsp, [rsp + 8]\nret"
_RETURNS = {"safe-ret": _SAFE_RET, "untrained": "ret", "its": "ret"}


def with_mitigations(native: NativeRun, traced: Mitigations, wanted: Mitigations) -> NativeRun:
    """Take the run's own thunks out, and put in those that a kernel with `wanted` would run.

    Raise NoEdit for mitigations that are more than a thunk, or for which the kernel left no room.
    """
    are_thunks = all(
        side.returns in ("plain", *_RETURNS) and side.indirect_calls != "lfence" for side in (traced, wanted)
    )
    if not are_thunks or bool(traced.blinding) != bool(wanted.blinding):
        raise NoEdit
    guest = native.guest
    passages = [*thunks.return_thunks(guest), *thunks.retpolines(guest)]
    native = thunks.without(native, passages)
    inside = {address for passage in passages for address in passage.inside}
    plain = {address: _plain(line) for address, line in guest.lines.items()}
    plain |= {site.instruction.ip: instruction for site, instruction, _ in passages}
    sites = {
        at: thunk
        for at, form in plain.items()
        if at not in inside and (thunk := _thunk(form, wanted)) and not _is_spared(guest, at, form, wanted)
    }
    starts = {source: THUNKS + _SLOT * slot for slot, source in enumerate(dict.fromkeys(sites.values()))}
    added = {
        line.instruction.ip: line.code
        for source, start in starts.items()
        for line in instructions(assemble(source, start)[0], start)
    }
    branches = {at: (_CALL if plain[at].startswith("call") else _JUMP, starts[sites[at]]) for at in sites}
    return replace(_redirected(native, branches), added=added)


def _plain(line: Line) -> str:
    """Write an instruction that a mitigation may replace. Any other gives no text."""
    instruction = line.instruction
    if instruction.flow_control == FlowControl.RETURN:
        return "ret"
    if instruction.mnemonic in (Mnemonic.CALL, Mnemonic.JMP) and instruction.op0_kind == OpKind.REGISTER:
        return f"{'call' if line.does(Mnemonic.CALL) else 'jmp'} {register_name(instruction.op0_register)}"
    return ""


def _thunk(plain: str, wanted: Mitigations) -> str:
    """Give the source of the thunk that stands in for a plain instruction, if one does."""
    returning = _RETURNS.get(wanted.returns, "")
    if plain in ("", "ret"):
        return plain and returning
    register = plain.split()[1]
    ending = f"jmp thunk\nthunk:\n{returning}" if returning else "ret"
    retpoline = f"call past\nint3\npast:\nmov [rsp], {register}\n{ending}"
    return {"retpoline": retpoline, "its": f"jmp {register}"}.get(wanted.indirect_calls, "")


def _is_spared(guest: GuestRun, address: int, plain: str, wanted: Mitigations) -> bool:
    """Tell whether ITS leaves a branch plain. The kernel's own code goes by address, and its JIT does not."""
    if (wanted.returns if plain == "ret" else wanted.indirect_calls) != "its":
        return False
    function = guest.trace.function_at(address)
    return not (function and function.program) and its_spares(address + len(encode(plain)) - 1)


def _redirected(native: NativeRun, branches: Mapping[int, tuple[bytes, int]]) -> NativeRun:
    """Make each site a branch to a native address. Programs grow to fit it, and the kernel has left room."""
    guest, programs = native.guest, native.relocated.programs
    patches, skipped = dict(native.patches), set(native.skipped)
    edits: dict[Place, Replacement] = {}
    for address, (opcode, target) in branches.items():
        if address in programs.places and address not in patches:
            thunk = Place(len(native.chain.routines) - 1, target)
            edits[programs.places[address]] = Replacement([new_op(opcode + jump(0, 0)[1:], thunk)], [])
            continue
        covered = list(_room(native, guest.lines[address], opcode))
        size = sum(len(line.code) for line in covered)
        patches[address] = Patch(opcode.rjust(max(size - 4, 1), thunks.IGNORED_PREFIX), target)
        skipped.update(line.instruction.ip for line in covered)
    chain = editing.rewrite(native.chain, edits).edited if edits else native.chain
    return replace(native, chain=chain, patches=patches, skipped=frozenset(skipped))


def _room(native: NativeRun, site: Line, opcode: bytes) -> Iterator[Line]:
    """Give the instructions that a branch at a site covers: the site, and the nops that pad a call."""
    lines, end = native.guest.lines, site.instruction.ip + len(jump(0, 0))
    yield site
    while opcode == _CALL and site.instruction.next_ip < end:
        if (following := lines.get(site.instruction.next_ip)) is None or not following.does(Mnemonic.NOP):
            raise NoEdit
        yield (site := following)
    if any(address in lines for address in range(site.instruction.next_ip, end)):
        raise NoEdit
