"""The texts are the kernel's own, from arch/x86/kernel/cpu/bugs.c, joined as each machine shows them."""

import pytest

from tcprof_core.documents import mitigations
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.mitigations import Mitigations

TAIL = "; IBPB: conditional; STIBP: always-on; RSB filling; PBRSB-eIBRS: Not affected; BHI: Not affected"
RETPOLINES = f"Mitigation: Retpolines{TAIL}"
AUTOMATIC = f"Mitigation: Enhanced / Automatic IBRS{TAIL}"
ENHANCED = "Mitigation: Enhanced / Automatic IBRS; IBPB: conditional; PBRSB-eIBRS: SW sequence; BHI: "
UNRET = "Mitigation: untrained return thunk; SMT enabled with STIBP protection"
ALIGNED = "Mitigation: Aligned branch/return thunks"
SAFE_RET, NO = "Mitigation: Safe RET", "Not affected"

#: spectre_v2, retbleed, spec_rstack_overflow and indirect_target_selection, and what they come to.
MACHINES = {
    "Zen 1": (
        RETPOLINES,
        "Mitigation: untrained return thunk; SMT vulnerable",
        SAFE_RET,
        NO,
        "retpoline safe-ret",
    ),
    "Zen 2": (RETPOLINES, UNRET, SAFE_RET, NO, "retpoline safe-ret"),
    "Zen 2 without SMT": (RETPOLINES, UNRET, "Mitigation: SMT disabled", NO, "retpoline untrained"),
    "Zen 2 on 5.4": ("Mitigation: Full AMD retpoline, IBPB: conditional", None, None, None, "lfence plain"),
    "Zen 2 with IBPB": (
        RETPOLINES,
        "Mitigation: IBPB; SMT disabled",
        "Mitigation: IBPB",
        NO,
        "retpoline plain",
    ),
    "Zen 3": (RETPOLINES, NO, SAFE_RET, NO, "retpoline safe-ret"),
    "Zen 3 on 6.1": (RETPOLINES, NO, "Mitigation: safe RET, no microcode", None, "retpoline safe-ret"),
    "Zen 3 guest": (RETPOLINES, NO, "Vulnerable: Safe RET, no microcode", NO, "retpoline safe-ret"),
    "Zen 3 with microcode only": (
        RETPOLINES,
        NO,
        "Vulnerable: Microcode, no safe RET",
        NO,
        "retpoline plain",
    ),
    "Zen 4": (AUTOMATIC, NO, SAFE_RET, NO, "plain safe-ret"),
    "Zen 5": (AUTOMATIC, NO, "Mitigation: IBPB on VMEXIT only", NO, "plain plain"),
    "Zen 5 server": (AUTOMATIC, NO, "Mitigation: Reduced Speculation", NO, "plain plain"),
    "Haswell on 5.4": ("Mitigation: Full generic retpoline, IBRS_FW", None, None, None, "retpoline plain"),
    "Skylake": ("Mitigation: IBRS; IBPB: conditional", "Mitigation: IBRS", NO, NO, "plain plain"),
    "Skylake with stuffing": (RETPOLINES, "Mitigation: Stuffing", NO, NO, "retpoline call-depth"),
    "Cascade Lake": (f"{ENHANCED}SW loop, KVM: SW loop", "Mitigation: Enhanced IBRS", NO, ALIGNED, "its its"),
    "Ice Lake guest": (f"{RETPOLINES[:-12]}Retpoline", NO, NO, ALIGNED, "retpoline its"),
    "Ice Lake with stuffing": (
        RETPOLINES,
        NO,
        NO,
        "Mitigation: Retpolines, Stuffing RSB",
        "retpoline call-depth",
    ),
    "Ice Lake host": (
        f"{ENHANCED}SW loop",
        NO,
        NO,
        "Mitigation: Vulnerable, KVM: Not affected",
        "plain plain",
    ),
    "Sapphire Rapids": (f"{ENHANCED}BHI_DIS_S", NO, NO, NO, "plain plain"),
    "eIBRS and retpolines": (
        "Mitigation: Enhanced IBRS + Retpolines, IBPB: off",
        NO,
        NO,
        NO,
        "retpoline plain",
    ),
    "unprivileged eBPF": ("Vulnerable: eIBRS with unprivileged eBPF", NO, NO, ALIGNED, "its its"),
    "lfence": (f"Vulnerable: LFENCE{TAIL}", NO, NO, "Vulnerable", "lfence plain"),
    "mitigations=off": ("Vulnerable; IBPB: disabled; BHI: Vulnerable", *["Vulnerable"] * 3, "plain plain"),
}


def facts(*states, **more):
    names = "spectre_v2", "retbleed", "spec_rstack_overflow", "indirect_target_selection"
    shown = {name: state for name, state in zip(names, states, strict=False) if state}
    return KernelFacts(release="6.12", vulnerabilities=shown, **more)


@pytest.mark.parametrize("machine", MACHINES)
def test_the_thunks_in_force_are_read_from_sysfs(machine):
    *states, expected = MACHINES[machine]
    assert Mitigations.of(facts(*states)) == Mitigations(*expected.split())


def test_one_phrase_names_them():
    hardened = facts(*MACHINES["Zen 4"], sysctls={mitigations.HARDEN: "2"})
    assert mitigations.describe(hardened) == "Safe RET, with blinded constants"
    assert [mitigations.describe(facts(*MACHINES[name])) for name in ("Zen 3", "Zen 5", "Cascade Lake")] == [
        "retpolines and Safe RET",
        "no retpolines or return thunks",
        "ITS thunks",
    ]
    arm = facts("Mitigation: CSV2, BHB", arch="aarch64")
    assert mitigations.describe(arm) == mitigations.describe(facts()) == "unknown mitigations"


def test_only_what_is_known_to_differ_is_a_difference():
    zen3, zen5 = Mitigations("retpoline", "safe-ret", True), Mitigations("plain", "plain")
    assert mitigations.difference(zen3, zen5) == (
        "retpolines in place of plain indirect calls, and Safe RET in place of plain returns"
    )
    unblinded = Mitigations("retpoline", "safe-ret", False)
    assert mitigations.difference(zen3, unblinded) == "blinded constants in place of plain constants"
    assert mitigations.difference(zen3, zen3) == mitigations.difference(zen3, None) == ""


def test_a_sentence_names_the_kernels_only_where_they_differ():
    zen3, zen5 = Mitigations("retpoline", "safe-ret"), Mitigations("plain", "plain")
    assert mitigations.sentences([("a", zen3), ("b", zen3)]) == ["Mitigations: retpolines and Safe RET."]
    assert mitigations.sentences([("a", zen5), ("b", None), ("c", zen5), ("a", zen5)]) == [
        "Mitigations: no retpolines or return thunks in a, c; unknown in b."
    ]
    assert mitigations.sentences([("a", None)]) == []
