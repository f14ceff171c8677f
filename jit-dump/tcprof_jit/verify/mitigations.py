"""Holding emitted code against what its kernel says that it mitigates."""

from collections.abc import Iterable

from iced_x86 import Decoder, FlowControl, Instruction, Mnemonic

from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.recording import Function, Recording
from tcprof_core.documents.verification import BY_REPLAY, Behaviour, Observation
from tcprof_jit.image.thunks import Thunks, its_spares

_BARE = (FlowControl.RETURN, FlowControl.INDIRECT_BRANCH, FlowControl.INDIRECT_CALL)
#: Where a bare branch is enough under a mitigation. Under the others it never is.
_SPARED = {"lfence": "after lfence", "its": "in an upper half", "untrained": "in a thunk"}
_NEEDS = {"retpoline": "retpoline", "lfence": "lfence", "its": "thunk"}


def check(recording: Recording) -> Observation:
    """Check every recorded image."""
    claimed, thunks = Mitigations.of(recording.kernel), Thunks(recording.symbols)
    if claimed is None or not recording.shapes:
        return Observation(name=Behaviour.MITIGATIONS, ok=None, found="the kernel's claims are not known")
    for name, shape in recording.shapes.items():
        for program in shape.filled:
            if fault := unprotected(program.functions, claimed, thunks):
                finding = f"{program.name} of the {name} shape {fault}"
                return Observation(name=Behaviour.MITIGATIONS, ok=False, how=BY_REPLAY, found=finding)
    return Observation(name=Behaviour.MITIGATIONS, ok=True, how=BY_REPLAY)


def unprotected(functions: Iterable[Function], claimed: Mitigations, thunks: Thunks | None = None) -> str:
    """Describe the first branch that lacks what a kernel claims, or return "" if none does."""
    for function in functions:
        previous = None
        for instruction in Decoder(64, function.code, ip=function.address or 0):
            branch = instruction
            # A thunk that starts with the branch itself is no more than a place for it.
            if thunks and instruction.is_jmp_near and (thunk := thunks.at(instruction.near_branch_target)):
                branch = thunk.lines()[0].instruction if thunk.recorded else instruction
            if branch.flow_control in _BARE:
                places = _places(branch, previous, branch is not instruction, function.address is not None)
                returns = branch.flow_control == FlowControl.RETURN
                claim: str = claimed.returns if returns else claimed.indirect_calls
                if claim != "plain" and _SPARED.get(claim) not in places:
                    lack = (
                        "returns with no return thunk"
                        if returns
                        else f"jumps indirectly with no {_NEEDS[claim]}"
                    )
                    return f"{lack}, though the kernel claims {claimed}"
            previous = instruction
    return ""


def _places(
    branch: Instruction, previous: Instruction | None, in_thunk: bool, has_address: bool
) -> list[str]:
    holds = {
        "after lfence": previous is not None and previous.mnemonic == Mnemonic.LFENCE,
        "in an upper half": not has_address or its_spares(branch.next_ip - 1),
        "in a thunk": in_thunk,
    }
    return [place for place, true in holds.items() if true]
