"""The return thunks and retpolines on a traced packet's whole path, and edits that take them out.

An edit patches each site as the kernel does when it boots without that mitigation. Its control patches the
same sites, but to a copy of the same thunk.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from iced_x86 import FlowControl, Mnemonic, Register

from tcprof_core.documents.trace import PAGE_SIZE, RSP
from tcprof_jit.hazards.editing import NoEdit, register_name
from tcprof_jit.image import traced
from tcprof_jit.x86.assembler import encode
from tcprof_jit.x86.decode import BRANCH_SIZE, Line
from tcprof_jit.x86.routines import TRAP
from tcprof_profile.replay.packet.addresses import THUNKS, THUNKS_SIZE
from tcprof_profile.replay.packet.layout import Patch
from tcprof_profile.replay.packet.pointers import WORD
from tcprof_profile.replay.packet.stepping import NativeRun
from tcprof_profile.replay.packet.steps import GuestRun

#: A prefix that the CPU ignores. It pads a call, which must return to where the old one did.
IGNORED_PREFIX = b"\x2e"


class Passage(NamedTuple):
    """One pass through a thunk."""

    #: The branch that enters it, and the instruction that would do the same without it.
    site: Line
    plain: str
    #: The addresses that ran in the thunk.
    inside: Sequence[int]


def _in_thunks(guest: GuestRun) -> list[bool]:
    """Tell of each step whether it is in one of the kernel's thunks."""
    functions = {address: guest.trace.function_at(address) for address in guest.lines}
    thunks = {
        at for at, held in functions.items() if held and not held.program and traced.is_thunk(held.name)
    }
    return [address in thunks for address in guest.run.addresses]


def _is_branch(line: Line) -> bool:
    instruction = line.instruction
    return len(line.code) >= BRANCH_SIZE and (instruction.is_jmp_near or instruction.is_call_near)


def _writes_return_address(line: Line) -> bool:
    instruction = line.instruction
    is_store = line.does(Mnemonic.MOV) and instruction.op0_register == Register.NONE
    return is_store and instruction.memory_base == Register.RSP and not instruction.memory_displacement


def _next_return(guest: GuestRun, step: int, in_thunks: Sequence[bool]) -> int | None:
    """Find the `ret` that this step leads to, if nothing but thunks runs on the way."""
    addresses = guest.run.addresses
    for later in range(step, len(addresses)):
        if guest.lines[addresses[later]].instruction.flow_control == FlowControl.RETURN:
            return later
        if later > step and not in_thunks[later]:
            break
    return None


def return_thunks(guest: GuestRun) -> Iterator[Passage]:
    """Find each jump into a thunk that does nothing but return. A retpoline may end with one."""
    addresses, in_thunks = guest.run.addresses, _in_thunks(guest)
    end = -1
    for step, address in enumerate(addresses[:-1]):
        site = guest.lines[address]
        if step <= end or not (_is_branch(site) and site.instruction.is_jmp_near and in_thunks[step + 1]):
            continue
        last = _next_return(guest, step, in_thunks)
        inside = addresses[step + 1 : last + 1] if last else []
        pops = last and guest.run.registers[last + 1, RSP] - guest.run.registers[step, RSP] == WORD
        if last and pops and not any(_writes_return_address(guest.lines[at]) for at in inside):
            end = last
            yield Passage(site, "ret", inside)


def retpolines(guest: GuestRun) -> Iterator[Passage]:
    """Find each call whose return address is overwritten at once, in a thunk or inline."""
    addresses, in_thunks = guest.run.addresses, _in_thunks(guest)
    for step in range(1, len(addresses) - 1):
        call, store = guest.lines[addresses[step - 1]], guest.lines[addresses[step]]
        if not (call.instruction.is_call_near and _writes_return_address(store)):
            continue
        first, last = step - 1, _next_return(guest, step + 1, in_thunks)
        while first and in_thunks[first]:
            first -= 1
        site = guest.lines[addresses[first]]
        if last and _is_branch(site):
            verb = "call" if site.instruction.is_call_near and site is not call else "jmp"
            plain = f"{verb} {register_name(store.instruction.op1_register)}"
            yield Passage(site, plain, addresses[first + 1 : last + 1])


def without(native: NativeRun, passages: Sequence[Passage]) -> NativeRun:
    """Patch each site to the plain instruction."""
    patches = {}
    for site, plain, _ in passages:
        code, size = encode(plain), len(site.code)
        padded = code.rjust(size, IGNORED_PREFIX) if plain.startswith("call") else code.ljust(size, TRAP)
        patches[site.instruction.ip] = Patch(padded)
    return _patched(native, passages, patches)


def through_copies(native: NativeRun, passages: Sequence[Passage]) -> NativeRun:
    """Patch each site to go through a copy of its thunk, which keeps its place within a page."""
    # A retpoline that the JIT emitted inline stays where it is.
    kernel = {at for passage in passages for at in passage.inside} - native.relocated.programs.places.keys()
    start = min(kernel, default=0) // PAGE_SIZE * PAGE_SIZE
    if max(kernel, default=0) - start > THUNKS_SIZE - PAGE_SIZE:
        raise NoEdit("its thunks lie too far apart to be copied for a control")
    added = {
        THUNKS + address - start: native.patches.get(address, Patch(native.guest.lines[address].code)).code
        for address in kernel
    }
    patches = {
        site.instruction.ip: Patch(site.code[:-4], THUNKS + inside[0] - start)
        for site, _, inside in passages
        if inside[0] in kernel
    }
    return replace(_patched(native, passages, patches), added=added)


def _patched(native: NativeRun, passages: Sequence[Passage], patches: dict[int, Patch]) -> NativeRun:
    skipped = {address for site, _, inside in passages for address in (site.instruction.ip, *inside)}
    return replace(native, patches={**native.patches, **patches}, skipped=native.skipped | skipped)
