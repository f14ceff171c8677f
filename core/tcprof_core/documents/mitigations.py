"""The mitigations that change which instructions a packet runs, as read from a machine's facts.

The texts and their meaning are those of the kernel's arch/x86/kernel/cpu/bugs.c. Its other mitigations act
on entry to the kernel, on a switch of task or in microcode, and add nothing to a packet's path.
"""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from tcprof_core.documents.facts import KernelFacts

IndirectCalls = Literal["plain", "retpoline", "lfence", "its"]
Returns = Literal["plain", "safe-ret", "untrained", "call-depth", "its"]

HARDEN = "net.core.bpf_jit_harden"
_UNKNOWN = "unknown"
_PARAMETER = re.compile(
    "mitigations|(no)?spectre_v2|retbleed|spec_rstack_overflow|indirect_target_selection|setcpuid=ibrs_enhanced"
)

#: A return thunk, and the file and the text that show it. The first that matches is the one in force.
_RETURN_THUNKS: tuple[tuple[Returns, str, str], ...] = (
    ("safe-ret", "spec_rstack_overflow", r"(?i)\w+: safe RET"),
    ("untrained", "retbleed", r"\w+: untrained return thunk"),
    ("call-depth", "retbleed", r"Mitigation: Stuffing"),
    ("call-depth", "indirect_target_selection", r"Mitigation: Retpolines, Stuffing"),
    ("its", "indirect_target_selection", r"Mitigation: Aligned branch/return thunks"),
)
_CALL_NAMES = {"retpoline": "retpolines", "lfence": "lfence before indirect calls", "its": "ITS call thunks"}
_RETURN_NAMES = {
    "safe-ret": "Safe RET",
    "untrained": "untrained return thunks",
    "call-depth": "call depth tracking",
    "its": "ITS return thunks",
}

#: What to do about a trace whose mitigations are not this machine's.
RETRACE = "A trace that is made here gets this machine's, if its kernel can run them in a guest."


class Mitigations(msgspec.Struct, frozen=True):
    indirect_calls: IndirectCalls
    returns: Returns
    #: Whether the JIT blinds the constants of root's programs. None if the sysctl could not be read.
    blinding: bool | None = None

    @classmethod
    def of(cls, facts: KernelFacts) -> "Mitigations | None":
        """Read them from what the kernel reports. Return None if it reports nothing, or is not x86."""
        states = facts.vulnerabilities
        if facts.arch != "x86_64" or "spectre_v2" not in states:
            return None
        thunks = (thunk for thunk, name, text in _RETURN_THUNKS if re.match(text, states.get(name, "")))
        returns: Returns = next(thunks, "plain")
        harden = facts.sysctls.get(HARDEN)
        return cls(_indirect_calls(states["spectre_v2"], returns), returns, harden == "2" if harden else None)

    def __str__(self) -> str:
        names = [_CALL_NAMES.get(self.indirect_calls), _RETURN_NAMES.get(self.returns)]
        thunks = " and ".join(filter(None, names)) or "no retpolines or return thunks"
        if self.indirect_calls == self.returns == "its":
            thunks = "ITS thunks"
        return f"{thunks}, with blinded constants" if self.blinding else thunks


def _indirect_calls(spectre_v2: str, returns: Returns) -> IndirectCalls:
    # The rest of the line is about other things, and may name "BHI: Retpoline".
    mode = re.split("[,;]", spectre_v2)[0].lower()
    # Before Linux 5.17, "AMD retpoline" was the name for lfence.
    if "lfence" in mode or "amd" in mode:
        return "lfence"
    if "retpoline" in mode:
        return "retpoline"
    return "its" if returns == "its" else "plain"


def is_parameter(word: str) -> bool:
    """Tell whether a word of a kernel's command line chooses among these mitigations."""
    return bool(_PARAMETER.fullmatch(word) or _PARAMETER.fullmatch(word.partition("=")[0]))


def describe(facts: KernelFacts) -> str:
    """Name a kernel's mitigations in a phrase that follows "with", such as "retpolines and Safe RET"."""
    return str(Mitigations.of(facts) or f"{_UNKNOWN} mitigations")


def sentences(figures: Iterable[tuple[str, Mitigations | None]]) -> list[str]:
    """Say which mitigations the code of each named kernel ran. Give one sentence, if any are known."""
    kernels: dict[str, list[str]] = {}
    for name, in_force in dict.fromkeys(figures):
        kernels.setdefault(str(in_force or _UNKNOWN), []).append(name)
    if not kernels.keys() - {_UNKNOWN}:
        return []
    parts = [f"{phrase} in {', '.join(dict.fromkeys(names))}" for phrase, names in kernels.items()]
    return [f"Mitigations: {'; '.join(parts if len(parts) > 1 else kernels)}."]


def difference(a: Mitigations | None, b: Mitigations | None) -> str:
    """Say what `a` has in place of what `b` has, as in "Safe RET in place of plain returns".

    The text is empty unless they are known to differ.
    """
    if a is None or b is None:
        return ""
    pairs = [[_CALL_NAMES.get(side.indirect_calls, "plain indirect calls") for side in (a, b)]]
    pairs += [[_RETURN_NAMES.get(side.returns, "plain returns") for side in (a, b)]]
    if None not in (a.blinding, b.blinding):
        pairs += [["blinded constants" if side.blinding else "plain constants" for side in (a, b)]]
    return ", and ".join(f"{ours} in place of {theirs}" for ours, theirs in pairs if ours != theirs)
