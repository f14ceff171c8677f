"""`verify`, and what the other commands make of a broken kernel."""

import json
import os
import random
import re
import subprocess
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tcprof import api
from tcprof_analyze.present import cover_letter
from tcprof_core import saved
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.verification import Behaviour
from tcprof_jit.image import shipped
from tcprof_jit.record import recorder, search, sound
from tcprof_kernels.fetch import tree
from tcprof_kernels.guest import diagnosis
from tcprof_profile import timed_code
from testkit.paths import FORMATS, JIT_SAMPLES

BASE = JIT_SAMPLES / "patched/base.json"
SAMPLE = FORMATS / "tcprof-measurement-1.json"
BROKEN = {
    "patched/c-wrong-slot": ["limit", "subprogram-limit"],
    "patched/c-rbp-main": ["subprogram-limit"],
    "patched/c-no-bounds": ["bounds"],
    "patched/c-no-restore": ["registers"],
    "verified/bounds-off-by-one": ["bounds"],
    "verified/count-by-value": ["shared-count"],
    "verified/lost-context": ["context"],
    "verified/short-unwind": ["limit", "no-crash"],
}
CORRECT = ["base", "a-inc-in-reg", "a-cmov", "b-countdown", "b-dword", "slow-lfence"]


def recorded(name):
    return JIT_SAMPLES / f"{name}.json"


def edited(old, new, shapes=("direct", "indirect", "framed", "subprog")):
    """The unpatched recording, as if its JIT had emitted other bytes of the same length."""
    recording = saved.load(BASE, Recording)
    functions = [
        function
        for shape in shapes
        for program in (*recording.shapes[shape].filled, *recording.shapes[shape].empty)
        for function in program.functions
    ]
    assert len(old) == len(new) and any(bytes.fromhex(old) in each.code for each in functions)
    for each in functions:
        each.code = saved.Hex(each.code.replace(bytes.fromhex(old), bytes.fromhex(new)))
    return recording


def outcomes(verification):
    return {each.name: each.ok for each in verification.checks}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_jit_fails_verify_and_check_with_its_fault_named(command, name):
    assert [each.name for each in api.verify(saved.load(recorded(name), Recording)).faults] == BROKEN[name]
    status, output, error = command(
        "check", "--baseline", "v6.12", recorded(name), "--max-regression", "900%"
    )
    assert status == 1 and output.startswith("BROKEN") and f"  {BROKEN[name][0]}: " in output
    assert "corrupt" not in output + error


@pytest.mark.parametrize("name", [*CORRECT, *shipped.names()])
def test_a_correct_jit_passes_every_check_that_its_shapes_allow(name):
    recording = shipped.load(name) or saved.load(recorded(f"patched/{name}"), Recording)
    found = outcomes(api.verify(replace(recording, verification=[])))
    untried = {"shared-count", "no-crash", *(["subprogram-limit"] if "subprog" in recording.rejected else [])}
    assert found == {each: None if each in untried else True for each in Behaviour}


@pytest.mark.parametrize(
    ("old", "new", "shapes", "fault", "words"),
    [
        ("48833821", "48833820", ["direct"], "limit", "stops after 32 calls"),
        ("48833821", "48833822", ["subprog"], "subprogram-limit", "stops after 34 calls"),
        ("4885c974", "4885c978", ["indirect"], None, "cannot follow the indirect shape"),
        ("89d239561c", "669039561c", ["indirect"], "bounds", "bit 32"),
        ("415d5b5858", "5b415d5858", ["framed"], "registers", "rbx, r13"),
        ("b801000000c9c3", "b80100000090c3", ["direct"], "stack", "not a return address"),
        ("488975f8", "48897510", ["framed"], "stack", "caller's stack frame"),
        ("48830001", "65ff0090", ["direct"], None, "cannot follow the direct shape"),
        # A limit that is read from the kernel's memory.
        ("48833821", "48394670", ["direct"], None, "reads kernel memory"),
    ],
)
def test_replay_names_a_fault_and_owns_up_to_what_it_cannot_follow(old, new, shapes, fault, words):
    found = api.verify(edited(old, new, shapes))
    if fault:
        assert words in next(each for each in found.faults if each.name == fault).found
    else:
        assert outcomes(found)["limit"] is None and not found.broken
        assert any(words in each.found for each in found.checks)


def test_replay_follows_a_branch_that_tests_no_flag():
    found = outcomes(api.verify(edited("4885c974", "0f1f00e3", ["indirect"])))
    assert found["bounds"] and found["empty-slot"] and found["limit"]


def test_replay_has_an_answer_for_any_code():
    rng, recording = random.Random(0), shipped.load("v5.10")
    recording.shapes = {"subprog": recording.shapes["subprog"]}
    functions = [each for program in recording.shapes["subprog"].filled[:2] for each in program.functions]
    seen = set()
    for _ in range(150):
        function = rng.choice(functions)
        intact, at = function.code, rng.randrange(len(function.code) - 2)
        function.code = saved.Hex(intact[:at] + rng.randbytes(2) + intact[at + 2 :])
        seen.add(outcomes(api.verify(recording))["subprogram-limit"])
        function.code = intact
    assert seen == {True, False, None}


def test_wrong_return_values_of_a_kernel_are_its_fault_and_no_error():
    recording = edited("48833821", "48833820")
    for shape in recording.shapes.values():
        shape.retvals[33] = 32
    faults = api.verify(recording).faults
    assert [(each.name, each.how) for each in faults] == [
        ("limit", "in the kernel"),
        ("subprogram-limit", "in the kernel"),
    ]


def test_no_command_praises_a_broken_kernel(command, tmp_path):
    broken = recorded("patched/c-no-restore")
    status, output, _ = command("verify", broken, "--json")
    assert (status, [c["name"] for c in json.loads(output)["checks"] if c["ok"] is False]) == (
        1,
        ["registers"],
    )
    for words in ["compare"], ["compare", "--format", "text"], ["replay"], ["explain"]:
        status, output, error = command(*words, "v6.12", broken)
        assert status == 1 and "broken" in (output or error).lower()[:200], words
        assert "faster" not in output and "±" not in output and "registers: " in output + error
    assert command("investigate", "v6.12", broken, "-o", tmp_path / "found")[0] == 1
    assert command("diff-jit", "v6.12", broken)[1].startswith("BROKEN")
    assert json.loads(command("diff-jit", "v6.12", broken, "--json")[1])["broken"][0]["kernel"] == str(broken)
    for each in shipped.FOLDER / "v6.12.json", broken:
        (tmp_path / each.name).write_bytes(each.read_bytes())
    assert "is broken" in json.loads(command("report", tmp_path, "--json")[1])["finding"]


def test_saved_times_of_a_broken_kernel_are_not_compared(command, tmp_path):
    measurement = saved.load(SAMPLE, Measurement)
    code = saved.load(recorded("patched/c-no-bounds"), Recording)
    timed_code.keep_recording(measurement, replace(code, name=measurement.series[0].kernel))
    saved.save(after := tmp_path / "after.json", measurement)
    status, output, _ = command("compare", SAMPLE, after, "--json")
    assert (status, json.loads(output)["broken"], json.loads(output)["comparisons"]) == (1, True, [])
    assert command("check", "--baseline", SAMPLE, after)[0] == 1
    assert command("impact", SAMPLE, after, "--calls", "4", "--rate", "1Mpps")[0] == 1


def test_a_bisection_finds_a_broken_kernel_and_refuses_a_broken_start(command):
    broken = recorded("patched/c-rbp-main")
    status, output, _ = command("bisect", "v6.1", "v6.12", broken, "--measure", "kind", "--json")
    found = json.loads(output)
    assert (status, found["first_changed"], found["broken"][0]["kernel"]) == (0, str(broken), str(broken))
    status, _, error = command("check", "--baseline", broken, "v6.12")
    assert status == 128 and "the baseline" in error and "subprogram-limit" in error


@pytest.mark.parametrize(
    ("baseline", "kernel", "added"),
    [
        ("v6.12", recorded("patched/slow-lfence"), {"fence"}),
        ("v6.12", recorded("verified/locked-count"), {"locked instruction"}),
        ("v5.9-noretpoline", "v5.9", {"retpoline"}),
        ("v5.9", "v5.10", set()),
        ("v5.9", "v5.9-noretpoline", set()),
    ],
)
def test_no_allowance_covers_an_added_barrier(baseline, kernel, added):
    found = api.check(str(baseline), str(kernel), "instructions", 10.0)
    assert ({each.added for each in found.checks} - {None}, found.regression) == (added, bool(added))


def test_the_cover_letter_has_every_shape_and_condition_in_72_columns():
    patched = recorded("verified/locked-count")
    report = api.compare(
        str(BASE), str(patched), settings=api.RunSettings("1,33", budget_s=0.1), every_shape=True
    )
    known = saved.load(patched, Recording).provenance
    for form in "text", "markdown":
        [letter] = cover_letter.blocks(report, form)
        output = "\n".join(letter.lines(200))
        assert max(len(line) for line in output.splitlines() if not line.startswith("| ")) <= 72
        rows = re.findall(r"^\W*(\w+) .*±.*±.*±.*\d+/\d+[ |]+\d+/\d+", output, re.M)
        assert rows == ["direct", "indirect", "framed", "subprog"]
        for words in f"{known['commit'][:12]}-dirty", known["config_sha256"][:12], "all 11 checks", "family":
            assert words in " ".join(output.split())
        assert re.search(r"A: mitigations spectre_v2: Vuln.*B: mitigations spectre_v2: Mitig", output, re.S)


def test_the_cover_letter_has_a_shape_that_calls_a_helper(root, command, tmp_path):
    saved.save(path := tmp_path / "host.json", recording := api.dump_jit("host"))
    size = len(recording.shapes["helper"].filled[1].functions[0].code)
    status, output, _ = command(
        "compare", path, path, "--format", "text", "--depths", "1,33", "--budget", "0.1"
    )
    assert status == 0 and re.search(rf"^helper .* {size}/{size}$", output, re.M)
    assert "6 generated cases, seed 1; left out: callbacks" in " ".join(output.split())


@pytest.mark.system
def test_a_tree_gives_its_commit_and_any_source_that_is_newer_than_its_image(tmp_path):
    source, build = tmp_path / "linux", tmp_path / "build"
    jit, image = source / "arch/x86/net/bpf_jit_comp.c", build / "arch/x86/boot/bzImage"
    for age, path in enumerate((jit, image, build / "fs/a.mod.c", source / "tools/b.c")):
        path.parent.mkdir(parents=True)
        path.write_text("int a;\n")
        os.utime(path, (age, age))
    (build / "source").symlink_to(source)
    assert tree.provenance(build, image) == {}
    git = ["git", "-C", source, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in ["init"], ["add", "."], ["commit", "-m", "a"], ["rev-parse", "HEAD"]:
        commit = subprocess.run([*git, *words], check=True, capture_output=True, text=True).stdout.strip()
    assert tree.provenance(build, image) == {"commit": commit}
    jit.write_text("int b;\n")
    found = tree.provenance(build, image)
    assert found == {"commit": f"{commit}-dirty", "newer_source": "arch/x86/net/bpf_jit_comp.c"}
    saved.save(stale := tmp_path / "stale.json", replace(saved.load(BASE, Recording), provenance=found))
    assert "older than its source arch/x86" in api.check("v6.12", str(stale), "kind").warnings[0]


def test_the_config_fragment_has_what_a_guest_needs(command):
    status, output, _ = command("kernels", "config")
    wanted = {*diagnosis.REQUIRED_OPTIONS, "INET", "BPF_JIT", "DEBUG_INFO_BTF", "MITIGATION_RETPOLINE"}
    assert status == 0 and wanted <= set(re.findall(r"^CONFIG_(\w+)=y$", output, re.M))


def test_a_panic_in_the_reference_chain_is_a_broken_kernel(monkeypatch):
    def panics(*arguments):
        raise diagnosis.explain("tree", "went away", "Kernel panic - not syncing: Fatal exception", "")

    machine = SimpleNamespace(facts=saved.load(BASE, Recording).kernel)
    monkeypatch.setattr(recorder, "record", panics)
    monkeypatch.setattr(search, "in_kernel", lambda *_: [])
    with pytest.raises(api.BrokenKernel, match="fails no-crash"):
        sound.record_chain(SimpleNamespace(is_guest=True, label="tree"), machine, [])


def test_the_host_is_checked_in_its_kernel_unless_replay_finds_it_broken(root, monkeypatch):
    recording = api.dump_jit("host")
    assert [(each.name, each.ok) for each in recording.verification] == [(each, True) for each in Behaviour]
    machine = SimpleNamespace(facts=recording.kernel)
    monkeypatch.setattr(recorder, "record", lambda *_: saved.load(recorded("patched/c-no-bounds"), Recording))
    assert (
        sound.record_chain(
            SimpleNamespace(provenance=dict, is_guest=False, label="host"), machine, []
        ).verification
        == []
    )
