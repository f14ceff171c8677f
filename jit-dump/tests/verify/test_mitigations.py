"""Emitted code against the mitigations that its kernel claims."""

import pytest

from tcprof import api
from tcprof_core import saved
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.recording import Function, Recording
from tcprof_jit.image import shipped
from tcprof_jit.verify import mitigations
from tcprof_jit.x86.decode import instructions
from testkit.paths import JIT_SAMPLES

RET, JMP, FENCED = "c3", "ffe1", "0faee8ffe1"


def without_thunk(name, bare):
    """The recording of 6.12, with each jump to one thunk replaced by a bare branch."""
    recording = shipped.load("v6.12")
    thunk = next(symbol.address for symbol in recording.symbols if symbol.name == name)
    for shape in recording.shapes.values():
        for function in (f for program in (*shape.filled, *shape.empty) for f in program.functions):
            lines = instructions(function.code, function.address)
            code = (
                bytes.fromhex(bare).ljust(5, b"\xcc") if line.target == thunk else line.code for line in lines
            )
            function.code = saved.Hex(b"".join(code))
    return recording


@pytest.mark.parametrize(
    ("thunk", "bare", "words"),
    [
        ("__x86_indirect_thunk_rcx", JMP, "with no retpoline"),
        ("its_return_thunk", RET, "with no return thunk"),
    ],
)
def test_a_missing_thunk_is_broken_and_never_an_improvement(command, tmp_path, thunk, bare, words):
    saved.save(path := tmp_path / "bare.json", without_thunk(thunk, bare))
    [fault] = api.verify(str(path)).faults
    assert fault.name == "mitigations" and words in fault.found
    for argv in ["compare", "v6.12"], ["check", "--measure", "kind", "--baseline", "v6.12"]:
        status, output, _ = command(*argv, path)
        assert status == 1 and output.startswith("BROKEN")


def test_an_its_thunk_is_no_retpoline():
    recording = saved.load(JIT_SAMPLES / "dumps/its-recording.json", Recording)
    assert mitigations.check(recording).ok
    recording.kernel.vulnerabilities["spectre_v2"] = "Mitigation: Retpolines"
    assert "no retpoline" in mitigations.check(recording).found


@pytest.mark.parametrize(
    ("file", "text", "refused"),
    [
        ("spectre_v2", "Mitigation: Retpolines; IBPB: conditional", [JMP, FENCED]),
        ("spectre_v2", "Mitigation: Full generic retpoline, STIBP: disabled", [JMP, FENCED]),
        ("spectre_v2", "Mitigation: Enhanced / Automatic IBRS + Retpolines; RSB filling", [JMP, FENCED]),
        ("spectre_v2", "Mitigation: Full AMD retpoline, STIBP: disabled", [JMP]),
        ("spectre_v2", "Mitigation: Enhanced / Automatic IBRS + LFENCE", [JMP]),
        ("spectre_v2", "Mitigation: IBRS; IBPB: conditional; BHI: Retpoline", []),
        ("spec_rstack_overflow", "Mitigation: Safe RET", [RET]),
        ("spec_rstack_overflow", "Vulnerable: Safe RET, no microcode", [RET]),
        ("spec_rstack_overflow", "Vulnerable: Microcode, no safe RET", []),
        ("spec_rstack_overflow", "Mitigation: IBPB on VMEXIT only", []),
        ("retbleed", "Mitigation: untrained return thunk; SMT disabled", [RET]),
        ("retbleed", "Mitigation: Enhanced IBRS", []),
        ("indirect_target_selection", "Mitigation: Aligned branch/return thunks", [RET, JMP, FENCED]),
        ("indirect_target_selection", "Mitigation: Vulnerable, KVM: Not affected", []),
    ],
)
def test_each_claim_refuses_only_its_own_bare_branches(file, text, refused):
    claimed = Mitigations.of(
        KernelFacts(release="", vulnerabilities={"spectre_v2": "Vulnerable", file: text})
    )

    def is_refused(code, address):
        return bool(mitigations.unprotected([Function(code=bytes.fromhex(code), address=address)], claimed))

    assert [code for code in (RET, JMP, FENCED) if is_refused(code, 0x1000)] == refused
    assert is_refused(RET, 0x1020) == (RET in refused and "Aligned" not in text)
