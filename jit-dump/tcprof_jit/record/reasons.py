"""Why the kernel made a site indirect, after `record_func_key` in its verifier, and what to do about it.

A site is direct only if every path brings the same map and the same key, the key is in range,
and constants are not blinded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from tcprof_bpf.bytecode.arguments import TailCall
from tcprof_bpf.objects.debug_data.sources import SourceFile

_OWN_SITES = (
    "Give each its own site with bpf_tail_call_static(), which the compiler cannot merge. "
    "A subprogram that takes it as an argument must be inlined."
)
_REMEDIES = {
    "variable-key": "Test for the common keys, and call bpf_tail_call_static() with a literal for each. "
    "A key that is fixed at load time can be a `const volatile` global.",
    "different-keys": _OWN_SITES,
    "different-maps": _OWN_SITES,
    "key-out-of-range": "That key always falls through. Fix it, or raise the map's max_entries.",
    "hardening": "Where your security policy allows it, set net.core.bpf_jit_harden to 0 or 1, "
    "and load the program again as root.",
    "old-kernel": "Use Linux 5.5 or later.",
    "unproven-key": "Pass the literal straight to bpf_tail_call_static(), and load the program with CAP_BPF.",
}
_MOST_LISTED = 6


class IndirectReason(msgspec.Struct, frozen=True):
    #: A key of `_REMEDIES`.
    cause: str
    explanation: str
    remedy: str


@dataclass(frozen=True)
class KernelTraits:
    has_direct_calls: bool
    hardened: bool


def find(call: TailCall, source: SourceFile, kernel: KernelTraits, *, blinded: bool) -> list[IndirectReason]:
    """Return one or more reasons why a site is indirect. Each is enough alone, so all must be dealt with."""
    hardened = blinded or kernel.hardened
    causes = list(_in_the_program(call, source, hardened=hardened))
    if hardened:
        causes.append(("hardening", "JIT hardening blinds constants, and makes every call indirect"))
    elif not kernel.has_direct_calls:
        causes.append(("old-kernel", "this kernel makes no call direct, whatever its key"))
    unproven = (
        "the key looks constant, but the verifier did not prove it: it may pass through the stack or "
        "into a global function, or the program was loaded without privilege"
    )
    return [
        IndirectReason(cause, text, _REMEDIES[cause])
        for cause, text in causes or [("unproven-key", unproven)]
    ]


def _in_the_program(call: TailCall, source: SourceFile, *, hardened: bool) -> Iterator[tuple[str, str]]:
    arrays = [source.arrays[map_id] for map_id in call.maps if map_id in source.arrays]
    if not arrays and len(source.arrays) == 1:  # Blinding hides a map's address too.
        arrays = list(source.arrays.values())
    if not call.keys and hardened:
        # Only an unhardened load shows whether the verifier can read it from read-only data.
        yield "variable-key", "the key is loaded or computed, so it may not be a constant either"
    elif not call.keys:
        yield "variable-key", "the key is not a constant"
    if len(call.keys) > 1:
        yield "different-keys", f"paths with different keys merge here: {_listed(list(map(str, call.keys)))}"
    if len(arrays) > 1:
        yield (
            "different-maps",
            f"paths with different maps merge here: {_listed([array.name for array in arrays])}",
        )
    for array in arrays:
        if call.keys and call.keys[-1] >= array.size:
            yield (
                "key-out-of-range",
                f"key {call.keys[-1]} is out of range: {array.name} has {array.size} slots",
            )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + (" and more" if len(names) > _MOST_LISTED else "")
