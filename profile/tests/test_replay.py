"""Replay on real recordings, and on recordings that were damaged on purpose."""

import contextlib
import errno
import os
import random
import re
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcprof_core import tools
from tcprof_core.documents.recording import Symbol
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_core.saved import Address, Hex
from tcprof_jit.image import shipped
from tcprof_jit.image.path import call_path
from tcprof_jit.relink import building
from tcprof_jit.relink.portable import Unreplayable
from tcprof_jit.x86.assembler import encode
from tcprof_jit.x86.decode import instructions
from tcprof_jit.x86.routines import Place, new_op
from tcprof_profile import rounds
from tcprof_profile.replay import host, standalone, timers
from tcprof_profile.replay.chain import proof, symbols, tracing
from tcprof_profile.replay.sandbox import confinement, harness, memory, placement, process
from tcprof_profile.replay.sandbox.confinement import Conditions, Event
from tcprof_profile.replay.sandbox.memory import Surroundings
from tcprof_profile.rounds import Turn

CPU = min(os.sched_getaffinity(0))
#: The ten bytes of `mov rsi, <map>`, which a direct site never reads.
MAP_POINTER = rb"\x48\xbe.{8}"


def proven(recording, shape="direct"):
    return proof.prove(building.from_recording(recording, shape))


def altered(name, shape, change, program=None):
    """A shipped recording, with `change(code, address)` applied to a program's code or to all."""
    recording = shipped.load(name)
    for each in (*recording.shapes[shape].filled, *recording.shapes[shape].empty):
        for function in each.functions if program in (None, each.name) else ():
            function.code = Hex(change(bytes(function.code), function.address))
    return recording


def with_code(code):
    """v5.10, where link5 runs this in place of loading its map pointer."""
    return altered(
        "v5.10",
        "direct",
        lambda old, _: re.sub(MAP_POINTER, lambda _: code.ljust(10, b"\x90"), old, flags=re.S),
        "link5",
    )


def started(chain, conditions=None):
    where = placement.shuffled(chain, random.Random(1))
    return process.start(chain, Surroundings(), where, conditions or Conditions(CPU))


@pytest.mark.parametrize("name", shipped.names())
def test_every_shape_returns_its_kernels_values_and_runs_its_static_path(name):
    recording = shipped.load(name)
    for shape in recording.shapes:
        chain, path = proven(recording, shape), call_path(recording, shape)
        assert chain.trace[-1].call == proof.trace_loop(chain)[-1].call == 33
        assert chain.counts == (path.instructions_per_call, path.taken_branches_per_call)


@pytest.mark.parametrize(
    ("name", "shape", "counts"),
    [
        ("v5.4", "direct", (18, 2)),
        ("v5.9", "direct", (8, 1)),
        ("v5.10", "indirect", (21, 2)),
        ("v5.10", "subprog", (24, 3)),
    ],
)
def test_traced_counts_equal_an_emulators(name, shape, counts):
    assert proven(shipped.load(name), shape).counts == counts


def test_a_site_with_a_fence_or_an_its_thunk_replays():
    recording = shipped.load("v6.1")
    thunk = next(symbol for symbol in recording.symbols if symbol.name == "__x86_indirect_thunk_rcx")
    through_retpoline = proven(recording, "indirect").counts
    body = len(call_path(recording, "indirect").steps) - sum(
        step.function.startswith("link") for step in call_path(recording, "indirect").steps
    )

    def fenced(code, address):
        jump = next(line for line in instructions(code, address) if line.target == thunk.address)
        return code[: jump.offset] + encode("lfence") + encode("jmp rcx") + code[jump.end :]

    lfence = proven(altered("v6.1", "indirect", fenced), "indirect")
    thunk.name, thunk.code = "__x86_indirect_its_thunk_rcx", None
    its = proven(recording, "indirect")
    expected = through_retpoline.instructions_per_call - body + 1
    assert (lfence.chain.kind, lfence.counts) == ("lfence-jmp", (expected, 1))
    assert (its.chain.kind, its.counts) == ("its-thunk", (expected, 2))


def test_a_return_thunk_that_cannot_run_becomes_a_return_and_a_note():
    recording = shipped.load("v6.12")
    thunk = next(symbol for symbol in recording.symbols if symbol.name.endswith("return_thunk"))
    thunk.name, thunk.code = "call_depth_return_thunk", Hex.fromhex("6548c1251122334405 c3 cc")
    assert proven(recording).chain.notes == [
        "v6.12 returns through call_depth_return_thunk, and replay by a plain ret."
    ]


def test_a_thunk_of_unknown_code_is_refused():
    recording = shipped.load("v6.1")
    recording.symbols = []
    with pytest.raises(Unreplayable, match=r"jumps to the thunk at 0xffffffff.*not recorded"):
        proven(recording, "indirect")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (encode("syscall"), r"link5\+0xc in v5.10 is `syscall`, which no BPF JIT emits"),
        (bytes.fromhex("cd80"), "`int 0x80`, which no BPF JIT emits"),
        (encode("call rax"), "which no BPF JIT emits"),
        (encode("jmp rax"), "which no BPF JIT emits"),
        (encode("ret"), "which no BPF JIT emits"),
        (bytes.fromhex("8ed8"), "`mov ds, ax`, which no BPF JIT emits"),
        (encode("mov [rdx], rdx"), r"stores to 0x5, which is not its memory, at link5\+0xc"),
        (encode("mov [rbp+8], rdx"), "stores to 0x.*, which is not its memory"),
        (encode("mov rsi, [rdi+4096]"), "loads from 0x.*, which is not its memory"),
        (bytes.fromhex("31d231f648f7f6"), "divided by zero at link5"),
        (bytes.fromhex("0f0b"), "ran an instruction that traps at link5"),
        (bytes.fromhex("ebfe"), "does not end: it was still running after 5,000 instructions, at link5"),
    ],
)
def test_code_that_no_jit_makes_gets_a_clear_error(code, message, monkeypatch):
    monkeypatch.setattr(memory, "MOST_STEPS", 5000)
    with pytest.raises(BadInput, match=message):
        proven(with_code(code))


def test_a_helper_is_refused_by_name():
    address = shipped.load("v5.10").shapes["direct"].filled[5].functions[0].address + 0xC
    recording = with_code(encode(f"call {0xFFFFFFFF81234560}", address))
    recording.symbols.append(Symbol(address=Address(0xFFFFFFFF81234560), name="bpf_ktime_get_ns"))
    with pytest.raises(Unreplayable, match="link5 calls the helper bpf_ktime_get_ns"):
        proven(recording)


def test_a_wrong_return_value_at_any_depth_is_refused():
    recording = shipped.load("v5.9")
    recording.shapes["direct"].retvals[17] = 99
    with pytest.raises(BadInput, match="returns 17 at depth 17, where its kernel gave 99"):
        proven(recording)


def test_only_the_loop_shows_that_a_counter_is_broken():
    def never_counts(code, _):
        return code.replace(encode("add eax, 1"), encode("add ecx, 1"))

    chain = proven(altered("v5.9", "direct", never_counts))
    with pytest.raises(BadInput, match="makes more than 33 calls when it is looped back on itself"):
        proof.trace_loop(chain)


@pytest.mark.parametrize("damage", ["no empty", "few slots", "moved", "unknown program"])
def test_a_recording_that_disagrees_with_itself_is_refused(damage):
    recording = shipped.load("v5.9")
    shape = recording.shapes["direct"]
    if damage == "no empty":
        shape.empty = []
    elif damage == "few slots":
        del shape.slots[10:]
    elif damage == "moved":
        shape.empty[3].functions[0].address = Address(0xFFFFFFFFA1000000)
    else:
        shape.entry = "nobody"
    with pytest.raises(BadInput, match=r"direct shape of v5\.9"):
        proven(recording)


@settings(max_examples=40)
@given(
    st.sampled_from([("v5.4", "indirect"), ("v5.10", "subprog"), ("v6.12", "indirect"), ("v6.12", "framed")]),
    st.integers(0, 2),
    st.dictionaries(st.integers(0, 200), st.integers(0, 255), min_size=1, max_size=2),
)
def test_damaged_code_is_refused_or_still_right(which, program, changes):
    def damage(code, _):
        damaged = bytearray(code)
        for offset, byte in changes.items():
            damaged[offset % len(code)] = byte
        return damaged

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(TcprofError):
        patch.setattr(memory, "MOST_STEPS", 5000)
        assert proven(altered(*which, damage, f"link{program}"), which[1]).trace[-1].call == 33


def unvetted(*sources):
    """Code that vetting would refuse, to show what the sandbox does by itself."""
    chain = building.from_recording(shipped.load("v5.9"), "direct")
    return chain.edited({Place(0, 0): [new_op(source) for source in sources]})


@pytest.mark.parametrize(
    ("sources", "number"),
    [
        (["mov eax, 39", "syscall"], signal.SIGSYS),  # getpid
        (["mov eax, 1", "mov edi, 9", "syscall"], signal.SIGSYS),  # write to another descriptor
        (["lea rax, [rip+8]", "mov [rax], rax"], signal.SIGSEGV),  # over its own code
    ],
)
def test_the_sandbox_stops_what_vetting_would_miss(sources, number):
    with started(unvetted(*sources)) as box:
        assert box.ask(box.memory.request(batches=1, repeats=1)).status == number


def test_the_limit_on_processor_time_ends_a_loop_that_is_not_traced(monkeypatch):
    monkeypatch.setattr(process, "CPU_SECONDS", 1)
    with (
        started(unvetted(bytes.fromhex("ebfe"))) as box,
        pytest.raises(CannotMeasure, match="after 1 s of processor"),
    ):
        box.ask(box.memory.request(batches=1, repeats=1))


def test_the_process_is_confined_keeps_store_bypass_and_leaves_nothing():
    def status(pid):
        return dict(line.split(":\t", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())

    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    with started(proven(shipped.load("v5.9")).chain) as box:
        assert tracing.trace(box, 3).retval == 3
        pid = box._process.pid
        assert (status(pid)["Seccomp"], status(pid)["NoNewPrivs"]) == ("2", "1")
        assert box.store_bypass() == status("self")["Speculation_Store_Bypass"]
        assert not Path(f"/proc/{pid}/fd/{harness.MEMORY_FD}").exists()
        assert "rwx" not in Path(f"/proc/{pid}/maps").read_text()
    assert not Path(f"/proc/{pid}").exists()
    assert len(list(Path("/proc/self/fd").iterdir())) == descriptors


def test_ssbd_is_either_in_force_or_refused():
    chain = proven(shipped.load("v5.9"))
    if host.store_bypass(chain, Conditions(CPU)).startswith("thread"):
        assert host.store_bypass(chain, Conditions(CPU, ssbd=True)).endswith("mitigated")
    else:
        with pytest.raises(process.SetupFailed, match="could not disable speculative store bypass"):
            host.store_bypass(chain, Conditions(CPU, ssbd=True))


def test_a_failed_call_of_the_set_up_is_named():
    with pytest.raises(process.SetupFailed, match=f"{confinement.PIN}: {os.strerror(errno.EINVAL)}"):
        host.store_bypass(proven(shipped.load("v5.9")), Conditions(1023))


def timer(chain, depths, conditions, kind=timers.Timer):
    made = kind(depths, conditions)
    made.add(chain)
    return made


def test_counters_are_read_around_each_batch(root):
    chain = proven(shipped.load("v5.9"))
    events = [Event("task_clock", 1, 1), Event("page_faults", 1, 2), Event("none", 1, 9999)]
    subject = timer(chain, [1, 33], host.with_counters(chain, Conditions(CPU), events))
    [result] = subject.take(Turn(0, 1))
    assert len(result.batches) == 6
    assert all(batch.counters["task_clock"] > 0 == batch.counters["page_faults"] for batch in result.batches)
    assert all("none" not in batch.counters for batch in result.batches)


def test_hardware_counts_the_traced_instructions(counters):
    chain = proven(shipped.load("v5.10"))
    [result] = timer(chain, [1, 32], host.with_counters(chain, Conditions(CPU))).take(Turn(0, 1))
    counted = {batch.depth: batch.counters["instructions"] for batch in result.batches}
    assert (counted[32] - counted[1]) / 31 == pytest.approx(11, abs=0.5)


def test_the_recorded_placement_is_timed_beside_the_estimate_where_it_is_known():
    unknown, known = (proven(shipped.load(name)) for name in ("v4.19", "v5.9"))
    kinds = (timers.Timer, known), (timers.AsRecorded, known), (timers.AsRecorded, unknown)
    timed = [timer(code, [0, 2], Conditions(CPU), kind) for kind, code in kinds]
    rounds.take(timed, 4, "timing")
    assert [[taken.placement for taken in one.kept[0]] for one in timed] == [
        ["random"] * 4,
        ["recorded"],
        [],
    ]


def test_the_recorded_placement_keeps_the_low_half_of_each_address():
    chain = building.from_recording(shipped.load("v6.12"), "indirect")
    addresses = placement.recorded(chain, random.Random(1)).addresses
    assert [a & 0xFFFFFFFF for a in addresses] == [routine.address & 0xFFFFFFFF for routine in chain.routines]


@pytest.mark.parametrize(("name", "pages"), [("v5.9", range(34, 35)), ("v6.12", range(1, 4))])
def test_random_placements_follow_the_kernels_allocator(name, pages):
    chain = building.from_recording(shipped.load(name), "direct")
    placements = [placement.shuffled(chain, random.Random(seed)).addresses[:34] for seed in range(20)]
    assert all(len({address // 4096 for address in each}) in pages for each in placements)
    assert len({each[1] % 4096 for each in placements}) > 10


def test_an_interrupted_batch_is_redone(monkeypatch):
    ask, interrupted = process.Sandbox.ask, []

    def once_interrupted(box, request):
        report = ask(box, request)
        if request.batches == 4 and not interrupted:
            interrupted.append(
                report.snapshots[-1]._replace(ns=report.snapshots[-1].ns + 10**12, switches=-1)
            )
            return report._replace(snapshots=[*report.snapshots[:-1], *interrupted])
        return report

    monkeypatch.setattr(process.Sandbox, "ask", once_interrupted)
    [result] = timer(proven(shipped.load("v5.9")), [5], Conditions(CPU)).take(Turn(0, 1))
    assert result.discarded >= 3 and len(result.batches) == 3
    assert all(batch.ns * batch.repeats < 10**11 for batch in result.batches)


def test_a_standalone_replay_reports_its_runs_and_counts():
    chain = proven(shipped.load("v5.10"))
    with standalone.command(chain, 0.001, as_recorded=True) as job:
        finished = job.check(tools.run(job.argv, timeout=60).stdout)
        with pytest.raises(CannotMeasure, match="without an answer"):
            job.check(b"")
    assert finished.runs == job.runs and finished.end_ns > finished.start_ns
    placed, executed = symbols.placed(job.memory), symbols.executed(chain)
    assert sum(address in placed["link2"][0] for address in job.path) == 11
    assert sorted(job.path[1:-1]) == sorted(placed[name][0][offset] for name, offset in executed.elements())


@pytest.mark.system
def test_the_harness_assembles_to_what_a_real_assembler_makes_of_it(tmp_path):
    """Branches and addresses aside, whose encodings are a matter of choice."""
    source = Path(harness.__file__).with_suffix(".s").read_text()
    names = "".join(
        f".set {name}, {value}\n" for name, value in harness._NAMES.items() if value < harness.TEXT
    )
    (tmp_path / "h.s").write_text(f".intel_syntax noprefix\n{names}{source}")
    subprocess.run(["as", "-o", "h.o", "h.s"], cwd=tmp_path, check=True)
    subprocess.run(["objcopy", "-O", "binary", "-j", ".text", "h.o", "h.bin"], cwd=tmp_path, check=True)

    def meaning(code):
        for line in instructions(code):
            shown = format(line.instruction)
            yield re.sub(
                r"\[[0-9A-F]+h?\]", "[address]", shown.split()[0] if line.target is not None else shown
            )

    assert list(meaning(harness.program()[0])) == list(meaning((tmp_path / "h.bin").read_bytes()))
