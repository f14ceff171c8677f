"""The search with generated cases, in real kernels."""

import json
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tcprof import api
from tcprof.engine import resolve
from tcprof_bpf import chain
from tcprof_bpf.cases import generating, writing
from tcprof_bpf.cases.case import Feature
from tcprof_bpf.runner import client as runner
from tcprof_core.documents.verification import Behaviour, Observation
from tcprof_core.errors import CannotMeasure
from tcprof_jit.record import cache, case_runner, search, sound
from tcprof_jit.record.case_runner import CaseRunner
from tcprof_kernels.guest import diagnosis
from tcprof_kernels.guest.boot import GuestMachine
from tcprof_kernels.host import HostMachine
from tcprof_kernels.machine import Needs

PANIC = """\
[    3.1] BUG: kernel NULL pointer dereference, address: 0000000000000706
[    3.1] CPU: 0 UID: 0 PID: 41 Comm: case-1 Not tainted 6.12.122 #2
[    3.1] RIP: 0010:bpf_prog_97a0268e1d8ab4ad_f1+0x75/0xd0
[    3.1] Kernel panic - not syncing: Fatal exception in interrupt
"""
PLAIN = generating.probe(None)
#: The case in which the tests make a guest die.
FATAL = replace(PLAIN, arrays=(77,))


def test_the_host_gets_only_harmless_cases_and_says_so(root, command, monkeypatch):
    status, output, _ = command("verify", "--seed", "7", "--json")
    result = json.loads(output)
    assert status == 0 and [check["name"] for check in result["checks"] if check["ok"]] == list(Behaviour)
    assert result["search"] == {
        "cases": 6,
        "seed": 7,
        "left_out": {feature: "they are only for guests" for feature in Feature if feature != "subprograms"},
    }
    monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=iter([0, 1, 3]).__next__))
    monkeypatch.setattr(search, "_BATCH", 6)
    assert api.verify("host", budget_s=2).search.cases == 12


def test_cases_need_no_compiler(root, monkeypatch):
    def no_clang(shape):
        raise CannotMeasure("clang was not found")

    monkeypatch.setattr(chain, "workload", no_clang)
    with sound.start(resolve.runnable("host"), Needs()) as (_, measured):
        for result in measured, api.verify("host"):
            assert {(check.ok, check.how) for check in result.checks} == {(True, "in the kernel")}


def test_a_fault_is_shrunk_named_and_written_as_a_selftest(root, command, monkeypatch, tmp_path):
    """The fault is put into the bytecode: in a program that uses r8 and r9, no tail call is made."""
    intact = writing.program_text

    def faulty(case, program):
        broken = {8, 9} <= set(program.main.registers)
        return [line for line in intact(case, program) if not (broken and line == "call bpf_tail_call")]

    monkeypatch.setattr(writing, "program_text", faulty)
    status, output, _ = command("verify", "--selftest", tmp_path / "case.c")
    words = " ".join(output.split())
    assert status == 1 and "falls through, given r8/r9 in use" in words
    assert "no stack, r8, r9" in words and words.count("tail-call array") == 1
    assert "CHECK(expect(" in (tmp_path / "case.c").read_text()


@pytest.mark.parametrize("words", [("--budget", "0"), ("--budget", "nan"), ("--seed", "-1")])
def test_a_bad_effort_is_refused(command, words):
    status, _, error = command("verify", "v6.12", *words)
    assert status == 2 and words[0] in error


def test_a_recording_cannot_be_searched(command, tmp_path):
    status, output, error = command("verify", "v6.12", "--seed", "3", "--selftest", tmp_path / "case.c")
    assert status == 0 and "--seed is ignored" in output + error and not (tmp_path / "case.c").exists()


@pytest.mark.guest
def test_a_new_kernel_takes_every_feature():
    result = api.verify("debian:trixie")
    assert all(check.ok and not check.known for check in result.checks)
    assert (result.search.cases, result.search.left_out) == (generating.FULL_DEAL, {})


@pytest.mark.guest
def test_an_old_kernels_known_fault_passes_only_under_its_own_release(monkeypatch):
    old = api.verify("debian:bookworm")
    assert not old.broken and [check.name for check in old.checks if check.known] == ["shared-count"]
    assert set(old.search.left_out) == {"trampolines on subprograms", "arenas", "exceptions"}
    kernel = resolve.runnable("debian:bookworm")
    cases = generating.cases(1, [Feature.SUBPROGRAMS])
    with kernel.start(runner.needs([])) as machine:
        renamed = CaseRunner(kernel, replace(machine.facts, release="6.12.0"), machine)
        results = renamed.results([next(cases) for _ in range(3)])
    assert {result.fault.check for result in results if result.fails} == {"shared-count"}


@pytest.mark.guest
@pytest.mark.parametrize(
    ("deed", "words"), [("echo c >/proc/sysrq-trigger", "panics (sysrq"), ("sleep 99", "hangs")]
)
def test_a_guest_that_dies_is_broken_with_its_case(monkeypatch, deed, words):
    intact = GuestMachine.run

    def run(machine, argv, *, timeout, stdin=b""):
        if b"case_array\t0\t77\n" in stdin:
            return intact(machine, ["sh", "-c", deed], timeout=1 if "sleep" in deed else timeout)
        return intact(machine, argv, timeout=timeout, stdin=stdin)

    monkeypatch.setattr(GuestMachine, "run", run)
    kernel = resolve.runnable("debian:trixie")
    with CaseRunner(kernel, api.dump_jit("v6.12").kernel, None) as running:
        [result] = running.results([PLAIN, FATAL, PLAIN])
    assert (result.case, result.fault.check) == (FATAL, "no-crash") and words in result.fault.what


def test_a_panic_that_names_its_case_needs_no_second_guest():
    class Panicking:
        is_guest = True

        def run(self, *arguments, **options):
            raise diagnosis.explain("tree", "went away", PANIC, "")

    [result] = CaseRunner(Panicking(), None, Panicking()).results([PLAIN, FATAL, PLAIN])
    assert result.case == FATAL and "NULL pointer dereference" in result.fault.what
    assert search._failed(result).case.startswith("array0: max_entries 77")


@pytest.mark.guest
def test_a_late_panic_is_not_blamed_on_the_next_case(monkeypatch):
    intact, doomed = GuestMachine.run, []

    def run(machine, argv, *, timeout, stdin=b""):
        if machine in doomed:
            return intact(machine, ["sh", "-c", "echo c >/proc/sysrq-trigger"], timeout=timeout)
        if b"case_array\t0\t77\n" in stdin:
            doomed.append(machine)
        return intact(machine, argv, timeout=timeout, stdin=stdin)

    monkeypatch.setattr(GuestMachine, "run", run)
    with CaseRunner(resolve.runnable("debian:trixie"), api.dump_jit("v6.12").kernel, None) as running:
        results = [running.alone(case, 30) for case in (FATAL, PLAIN)]
    assert doomed and [(result.fails, "chain" in result.tried) for result in results] == [(False, True)] * 2


@pytest.mark.system
def test_a_fault_that_any_search_found_outweighs_a_cached_pass(monkeypatch, tmp_path):
    def observations(running):
        return [Observation(name="limit", ok=running.effort.seed != 2)]

    def passes(**effort):
        return search.in_kernel(kernel, None, None, search.Effort(**effort))[0].ok

    kernel = SimpleNamespace(label="tree", identity=lambda: "1", provenance=lambda: {"image_sha256": "ab"})
    monkeypatch.setattr(cache, "_folder", lambda: tmp_path)
    monkeypatch.setattr(search._CaseSearch, "observations", observations)
    assert [passes(), passes(seed=2, budget_s=9), passes(), passes(refresh=True)] == [True, *[False] * 3]
    kernel.identity = lambda: "the guest of a trace"
    assert not passes()
    search.forget_fault(kernel)
    assert passes()


def test_a_hang_that_takes_several_cases_is_a_fault(monkeypatch):
    def run(self, cases, timeout):
        if len(cases) > 1:
            raise case_runner._GuestDied(CannotMeasure("it hung"))
        return [case_runner.CaseResult(cases[0])]

    monkeypatch.setattr(CaseRunner, "_run", run)
    [result] = CaseRunner(None, None, None).results([PLAIN, PLAIN])
    assert result.fails and (result.case, result.fault.check) == (None, "no-crash")


def test_a_real_machine_whose_cases_are_killed_is_not_timed(root, command, monkeypatch):
    intact = HostMachine.run

    def run(machine, argv, *, timeout, stdin=b""):
        killed = ["sh", "-c", "kill -KILL $$"] if b"case_array" in stdin else argv
        return intact(machine, killed, timeout=timeout, stdin=stdin)

    monkeypatch.setattr(HostMachine, "run", run)
    for words in ["run", "host"], ["replay", "--validate"]:
        status, output, error = command(*words)
        assert (status, output) == (125, "") and "did not finish the checks" in error
