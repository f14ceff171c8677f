"""Holding emitted code against what its kernel says that it mitigates."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from iced_x86 import Decoder, FlowControl, Instruction, Mnemonic

from tcprof_core.documents.recording import Function, Recording
from tcprof_core.documents.verification import BY_REPLAY, Behaviour, Observation
from tcprof_jit.image.thunks import Thunks

_RETURNS = frozenset((FlowControl.RETURN,))
_INDIRECT = frozenset((FlowControl.INDIRECT_BRANCH, FlowControl.INDIRECT_CALL))
_BARE = _RETURNS | _INDIRECT
#: Indirect target selection spares a branch that ends in the upper half of a cache line.
_UPPER_HALF = 32


class Claim(NamedTuple):
    """A mitigation that the JIT has a part in."""

    #: The file in /sys/devices/system/cpu/vulnerabilities, and how its text starts.
    file: str
    pattern: str
    #: The branches that must not be bare, and what they need.
    flows: frozenset[int]
    need: str
    #: Where a bare branch is enough: "after lfence", "in an upper half" or "in a thunk".
    spared: str = ""


_CLAIMS = (
    Claim("spectre_v2", r"Mitigation: [^;,]*(?<!AMD )[Rr]etpolines?", _INDIRECT, "retpoline"),
    Claim("spectre_v2", r"Mitigation: [^;,]*(AMD retpoline|LFENCE)", _INDIRECT, "lfence", "after lfence"),
    Claim("spec_rstack_overflow", r"\w+: [Ss]afe RET", _RETURNS, "return thunk"),
    Claim("retbleed", r"Mitigation: untrained return thunk", _RETURNS, "return thunk", "in a thunk"),
    Claim("retbleed", r"Mitigation: Stuffing", _RETURNS, "return thunk"),
    Claim("indirect_target_selection", r"Mitigation: Aligned[^;,]*", _BARE, "thunk", "in an upper half"),
    Claim("indirect_target_selection", r"Mitigation: Retpolines, Stuffing RSB", _BARE, "thunk"),
)


def check(recording: Recording) -> Observation:
    """Check every recorded image."""
    said, thunks = recording.kernel.vulnerabilities, Thunks(recording.symbols)
    if not said or not recording.shapes:
        return Observation(name=Behaviour.MITIGATIONS, ok=None, found="the kernel's claims are not known")
    for name, shape in recording.shapes.items():
        for program in shape.filled:
            if fault := unprotected(program.functions, said, thunks):
                finding = f"{program.name} of the {name} shape {fault}"
                return Observation(name=Behaviour.MITIGATIONS, ok=False, how=BY_REPLAY, found=finding)
    return Observation(name=Behaviour.MITIGATIONS, ok=True, how=BY_REPLAY)


def unprotected(functions: Iterable[Function], said: Mapping[str, str], thunks: Thunks | None = None) -> str:
    """Describe the first branch that lacks what the kernel's `said` vulnerabilities promise, if one does."""
    claims = [
        (claim, match[0]) for claim in _CLAIMS if (match := re.match(claim.pattern, said.get(claim.file, "")))
    ]
    for function in functions if claims else ():
        previous = None
        for instruction in Decoder(64, function.code, ip=function.address or 0):
            branch = instruction
            # A thunk that starts with the branch itself is no more than a place for it.
            if thunks and instruction.is_jmp_near and (thunk := thunks.at(instruction.near_branch_target)):
                branch = thunk.lines()[0].instruction if thunk.recorded else instruction
            if branch.flow_control in _BARE:
                places = _places(branch, previous, branch is not instruction, function.address is not None)
                for claim, words in claims:
                    if branch.flow_control in claim.flows and claim.spared not in places:
                        does = "returns" if branch.flow_control in _RETURNS else "jumps indirectly"
                        need = "return thunk" if does == "returns" else claim.need
                        return f'{does} with no {need}, though {claim.file} says "{words}"'
            previous = instruction
    return ""


def _places(
    branch: Instruction, previous: Instruction | None, in_thunk: bool, has_address: bool
) -> list[str]:
    holds = {
        "after lfence": previous is not None and previous.mnemonic == Mnemonic.LFENCE,
        "in an upper half": not has_address or (branch.next_ip - 1) & _UPPER_HALF,
        "in a thunk": in_thunk,
    }
    return [place for place, true in holds.items() if true]
