"""The generator of cases, their model, and how they are judged, shrunk and printed."""

import itertools
import re
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from tcprof_bpf import build
from tcprof_bpf.cases import assembling, describing, generating, journal, judging, model, selftest, writing
from tcprof_bpf.cases.case import (
    ArraySlot,
    CallStep,
    Case,
    CaseFunction,
    CaseProgram,
    EmptyEvent,
    Feature,
    FillEvent,
    KeyForm,
    LoadEvent,
    RunEvent,
    TailCallStep,
)
from tcprof_bpf.cases.journal import Journal
from tcprof_bpf.cases.model import Counting
from tcprof_bpf.cases.shrinking import is_valid, shrink
from tcprof_core import tools

SLOT = ArraySlot(0, 1)
SITE = TailCallStep(SLOT)
HOP = CallStep(CaseFunction(1, steps=(SITE,)))


def generated(seed=1, features=tuple(Feature), count=generating.FULL_DEAL):
    return list(itertools.islice(generating.cases(seed, features), count))


def loop(*steps, frame=8):
    program = CaseProgram(1, CaseFunction(0, frame, steps=steps))
    return Case((4,), (program,), (LoadEvent(1), FillEvent(SLOT, 1), RunEvent(1)))


def journals(case, counting=None):
    return [Journal([step.mark for step in run], []) for run in model.runs(case, counting or Counting())]


def test_a_seed_decides_the_cases():
    assert generated(5, count=3) == generated(5, count=3) != generated(6, count=3)


def test_the_default_cases_make_a_call_from_every_frame_size_and_set_of_registers():
    frames, registers = set(), set()
    for case in generated():
        taken = {
            id(step.site) for run in model.runs(case, Counting()) for step in run if not step.mark & 0xFF
        }
        for function in (function for program in case.programs for function in program.main.walk()):
            for site in (step for step in function.steps if id(step) in taken):
                kind = bool(function.number), site.form is KeyForm.CONSTANT
                frames.add((*kind, -(-function.frame // 8) * 8))
                registers.add((*kind, function.registers))
    for in_subprogram, is_direct in itertools.product((False, True), repeat=2):
        sizes = range(0, 481 if in_subprogram else 513, 8)
        assert [size for size in sizes if (in_subprogram, is_direct, size) not in frames] == []
    assert len(registers) == 4 * 16


@pytest.mark.parametrize("seed", range(3))
def test_every_case_is_valid_and_fits_its_journal(seed):
    for case in generated(seed, count=20):
        assert is_valid(case)
        for counting in Counting(), Counting(shared=False):
            assert max(map(len, model.runs(case, counting))) < journal.MARKS_SIZE // 2


def test_a_feature_that_is_left_out_is_in_no_case():
    def words(features):
        return " | ".join(word for case in generated(1, features) for word in describing.traits(case))

    risky = (
        "arena",
        "exception",
        "callback",
        "fentry",
        "fexit",
        "filled again",
        "loaded after",
        "frame of 128",
    )
    everything, harmless = words(tuple(Feature)), words((Feature.SUBPROGRAMS,))
    for word in (*risky, "a constant key beyond"):
        assert word in everything and word not in harmless, word


def test_the_model_stops_a_loop_after_33_calls_and_shares_the_count():
    [run] = journals(loop(SITE))
    assert run.marks == [0x100] * 34 + [0x101, 0x10F]
    twice = loop(HOP, CallStep(CaseFunction(2, steps=(SITE,))))
    assert [journals(twice, Counting(shared))[0].marks.count(0x100) > 34 for shared in (True, False)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("case", "marks", "check", "words"),
    [
        (loop(SITE), [0x100] * 33 + [0x101, 0x10F], "limit", "stops after 32 calls"),
        (loop(SITE), [0x100] * 35 + [0x101, 0x10F], "limit", "goes on after 33 calls"),
        (loop(HOP), [0x100, 0x110] * 41, "subprogram-limit", "goes on after 33 calls"),
        (loop(SITE), [0x100, 0x101, 0x10F], "chain", "holds program 1, falls through"),
        (loop(SITE), [0x100, 0x200], "chain", "holds program 1, runs program 2"),
        (loop(TailCallStep(ArraySlot(0, 2))), [0x100, 0x100], "empty-slot", "empty, runs program 1"),
        (loop(TailCallStep(ArraySlot(0, 5))), [0x100, 0x100], "bounds", "beyond the bounds, runs program 1"),
        (loop(), [0x100, 7], "stack", "0x007, where 0x10f is due"),
    ],
)
def test_a_wrong_journal_has_its_fault_named(case, marks, check, words):
    fault, _ = judging.judge(case, [Journal(marks, [])])
    assert (fault.check, fault.fixed_in) == (check, None) and words in fault.what


def test_only_the_two_faults_of_released_kernels_have_a_release():
    twice = loop(HOP, CallStep(CaseFunction(2, steps=(SITE,))))
    assert judging.judge(twice, journals(twice, Counting(shared=False)))[0][::2] == ("shared-count", (6, 12))
    early = [Journal([0x100, 0x110, 0x111, 0x11F, 0x10F], [])]
    assert judging.judge(loop(HOP, frame=12), early)[0][::2] == ("subprogram-limit", (5, 19))
    assert judging.judge(loop(HOP, frame=16), early)[0][::2] == ("chain", None)
    damaged = [Journal(journals(loop(HOP, frame=12))[0].marks, [journal.LOST_REGISTERS])]
    assert judging.judge(loop(HOP, frame=12), damaged)[0][::2] == ("registers", None)


def test_a_call_to_an_empty_slot_may_count_or_not():
    case = loop(TailCallStep(ArraySlot(0, 2)), SITE)
    counted = journals(case, Counting(empty_direct=True))
    assert counted != journals(case) and judging.judge(case, counted)[0] is None


def test_shrinking_leaves_only_what_the_fault_needs():
    def fails(case):
        assert is_valid(case)
        return {"a frame of 128 bytes", "a slot that is emptied and filled again"} <= set(
            describing.traits(case)
        )

    smallest = shrink(next(filter(fails, generated())), fails)
    kinds = [type(event) for event in smallest.history if not isinstance(event, LoadEvent)]
    assert kinds == [FillEvent, EmptyEvent, FillEvent]
    assert describing.traits(smallest) == ["a frame of 128 bytes", "a slot that is emptied and filled again"]


@pytest.mark.system
def test_the_assembler_agrees_with_clang(tmp_path):
    programs = [
        writing.program_text(case, program) for case in generated(count=8) for program in case.programs
    ]
    named = re.compile(r"call |goto |:$|[a-z]\w* ll|addr_space_cast")
    lines = sorted({line for program in programs for line in program if not named.search(line)})
    (tmp_path / "a.s").write_text("\n".join(lines) + "\n")
    clang = tools.require("clang", "assemble")
    subprocess.run([clang, "-target", "bpf", "-mcpu=v1", "-c", "a.s"], cwd=tmp_path, check=True)
    with (tmp_path / "a.o").open("rb") as file:
        assert ELFFile(file).get_section_by_name(".text").data() == assembling.assemble(lines).code


def test_a_selftest_passes_in_a_sound_kernel_and_fails_on_other_marks(root, tmp_path):
    def outcome(source):
        (tmp_path / "case.c").write_text(source)
        argv = ["cc", *build.WARNINGS, *build.own_headers(), "case.c", "-lbpf", "-o", "case"]
        subprocess.run(argv, cwd=tmp_path, check=True)
        done = subprocess.run([tmp_path / "case"], capture_output=True, text=True, check=False)
        return done.returncode, done.stdout

    [case] = generated(features=(Feature.SUBPROGRAMS,), count=1)
    assert outcome(selftest.source(case, "a fault */ in words")) == (0, "ok\n")
    status, output = outcome(selftest.source(loop(SITE), "").replace('"100 100 ', '"100 '))
    assert status == 1 and "but got  100 100" in output
