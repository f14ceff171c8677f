"""Which CPU model and boot settings a traced guest gets, and what real kernels make of them."""

import pytest
from msgspec.structs import replace

from tcprof import api
from tcprof_analyze.traces import guests as compared
from tcprof_bpf import build
from tcprof_core import saved
from tcprof_core.documents.facts import CpuIdentity, KernelFacts
from tcprof_core.documents.machine import SavedMachine
from tcprof_core.documents.mitigations import Mitigations
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput
from tcprof_kernels.guest import qemu, settings
from tcprof_kernels.machine import Needs
from tcprof_kernels.spec import open_kernel
from tcprof_profile.trace import guests, likeness
from tcprof_profile.trace.likeness import Likeness
from testkit.paths import FORMATS, PROGRAMS

MACHINE = FORMATS / "tcprof-machine-1.json"
AMD, INTEL = "AuthenticAMD", "GenuineIntel"
ZEN_4, ZEN_5 = Mitigations("plain", "safe-ret"), Mitigations("plain", "plain")
ITS = Mitigations("its", "its")
NO_RETURN_THUNK = "retbleed=off spec_rstack_overflow=off indirect_target_selection=off"


def machine(vendor=AMD, flags="clflushopt clwb vaes", **facts):
    cpu = CpuIdentity(vendor=vendor, family=25, model=1)
    return KernelFacts(release="6.12", cpu_identity=cpu, cpu_flags=flags, **facts)


@pytest.fixture
def every_model(monkeypatch):
    monkeypatch.setattr(likeness, "has_model", lambda name: True)


@pytest.fixture
def released():
    """A trace of version 1: EPYC-Milan, with retpolines and Safe RET."""
    return api.load(FORMATS / "tcprof-trace-1.json", Trace)


@pytest.mark.parametrize(
    ("facts", "model"),
    [
        (machine(), "EPYC-Milan"),
        (machine(flags="clflushopt"), "EPYC"),
        (machine(INTEL, "clflushopt clwb avx512_vnni"), "Cascadelake-Server-noTSX"),
        (KernelFacts(release="6.12", arch="aarch64"), "Haswell-noTSX"),
    ],
)
def test_the_model_is_like_the_machines_cpu(every_model, facts, model):
    assert likeness.of_machine("it", facts).model == model


@pytest.mark.system
def test_a_model_that_qemu_lacks_gives_way_to_an_older_one(released, tmp_path, monkeypatch):
    """QEMU 5.2 has no EPYC-Milan."""
    assert likeness.of_machine("it", machine()).model == "EPYC-Milan"
    (older := tmp_path / "qemu").write_text(f'#!/bin/sh\n{qemu.program()} "$@" | grep -v Milan\n')
    older.chmod(0o755)
    monkeypatch.setenv("TCPROF_QEMU_SYSTEM_X86_64", str(older))
    monkeypatch.setenv("TCPROF_CACHE", str(tmp_path))
    assert likeness.of_machine("it", machine()).model == likeness.of_trace(released).model == "EPYC-Rome"


@pytest.mark.parametrize(
    ("wanted", "given", "words"),
    [
        (ZEN_5, "", f"spectre_v2=off {NO_RETURN_THUNK}"),
        (ZEN_5, "mitigations=auto", "mitigations=auto"),
        (ZEN_5, "spectre_v2=retpoline", f"{NO_RETURN_THUNK} spectre_v2=retpoline"),
        (ZEN_5, "nospectre_v2", f"{NO_RETURN_THUNK} nospectre_v2"),
        (ZEN_5, "retbleed=stuff", "spec_rstack_overflow=off indirect_target_selection=off retbleed=stuff"),
        (
            ZEN_4,
            "spec_rstack_overflow=off",
            "spectre_v2=off retbleed=off indirect_target_selection=off spec_rstack_overflow=off",
        ),
        (None, "nosmt", "nosmt"),
    ],
)
def test_the_users_settings_win_one_by_one(wanted, given, words):
    chosen = Likeness("it", "EPYC-Milan", wanted).settings(settings.parse(given.split(), "k"), lambda: "6.12")
    assert " ".join(chosen.words) == words


def test_blinding_is_followed_unless_the_user_sets_it():
    like = Likeness("it", "EPYC", Mitigations("plain", "plain", True))
    levels = [like.settings(settings.parse(given, "k"), str).sysctls for given in ([], ["bpf_jit_harden=0"])]
    assert levels == [{"net.core.bpf_jit_harden": "2"}, {"net.core.bpf_jit_harden": "0"}]


def test_a_baseline_comes_before_a_machine_and_a_model_brings_its_own_mitigations(every_model, released):
    named = SavedMachine(name="prod", kernel=machine(INTEL, vulnerabilities={"spectre_v2": "Vulnerable"}))

    def chosen(*arguments):
        like = guests.choose_likeness(*arguments)
        return like.model, str(like.mitigations)

    assert chosen(None, released, named) == ("EPYC-Milan", "retpolines and Safe RET")
    assert chosen(None, None, named) == ("Icelake-Server-noTSX", "no retpolines or return thunks")
    assert chosen("EPYC", None, named) == ("EPYC", "no retpolines or return thunks")
    assert chosen("EPYC", None, None) == chosen("EPYC", released, None) == ("EPYC", "None")


def test_a_baselines_own_settings_and_features_are_followed_and_differences_named(every_model, released):
    def variant(name, words, flags, **facts):
        cmdline = released.kernel.cmdline.replace("no5lvl", f"no5lvl {words}")
        return replace(
            released, name=name, kernel=replace(released.kernel, cmdline=cmdline, cpu_flags=flags, **facts)
        )

    a = variant("a", "spectre_v2=retpoline preempt=full", "erms fsrm sha_ni")
    b = variant("b", "", "erms", vulnerabilities={"spectre_v2": "Mitigation: Retpolines"})
    assert [(like.words, like.keeps_fsrm) for like in map(likeness.of_trace, (a, b))] == [
        (("preempt=full",), True),
        ((), False),
    ]
    assert list(compared.differences(a, b)) == [
        "b has other mitigations than a: plain returns in place of Safe RET",
        "a was booted with preempt=full, and b was not",
        "a was traced on a CPU with fsrm, and b was not",
    ]
    assert not list(compared.differences(a, a))


@pytest.mark.guest
@pytest.mark.parametrize(
    ("kernel", "model", "wanted", "lacking"),
    [
        ("debian:trixie", "EPYC-Milan", ZEN_4, ""),
        ("debian:bookworm", "EPYC-Rome", Mitigations("lfence", "untrained"), ""),
        (
            "debian:bookworm",
            "Cascadelake-Server-noTSX",
            ITS,
            "plain indirect calls in place of ITS call thunks",
        ),
    ],
)
def test_a_real_kernel_boots_with_them_or_the_shortfall_is_named(kernel, model, wanted, lacking):
    like = Likeness("prod", model, wanted)
    with guests.guest_for(open_kernel(kernel), like).start(Needs()) as booted:
        facts = booted.facts
    notes = list(like.shortfalls(facts))
    assert (Mitigations.of(facts) == replace(wanted, blinding=False)) == (not lacking) == (not notes)
    assert all(lacking in note and "mitigations of prod" in note for note in notes)
    assert "fsrm" not in facts.cpu_flags.split() and facts.qemu
    assert not list(
        like.shortfalls(replace(facts, cmdline=facts.cmdline.replace("rdinit", "nospectre_v2 rdinit")))
    )


@pytest.mark.guest
def test_a_trace_is_like_the_machine_of_its_setup_file_and_the_next_like_that_trace(ask, tmp_path):
    built, first = build.compile_bpf(PROGRAMS / "copy.bpf.c"), tmp_path / "first.json"
    (tmp_path / "setup.toml").write_text(f'object = "{built}"\nmachine = "{MACHINE}"\n')
    _, shown, _ = ask("trace", "debian:trixie", "--setup", tmp_path / "setup.toml", "-o", first)
    assert "Mitigations: Safe RET." in shown
    _, shown, warned = ask(
        "trace", first, "debian:trixie", "--object", built, "--context", "mark=1", "--json"
    )
    a, b = shown["results"]
    assert a["instructions"] == b["instructions"] and a["qemu"] == b["qemu"] != ""
    assert b["mitigations"] == {"indirect_calls": "plain", "returns": "safe-ret", "blinding": False}
    assert "were given different state, by --context" in warned
    assert "Mitigations: Safe RET." in ask("flame", first, "-o", tmp_path / "flame.svg")[1]


def test_a_machines_file_is_shown_and_no_other_file_is_taken_for_one(ask):
    assert ask("show", MACHINE)[1].endswith("with Safe RET.")
    with pytest.raises(BadInput, match="is a tcprof-trace file, not a tcprof-machine file"):
        saved.load(FORMATS / "tcprof-trace-1.json", SavedMachine)
