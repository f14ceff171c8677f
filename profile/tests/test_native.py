"""Replaying traces natively: the proof, the refusals, and the sandbox that stands behind both."""

import os
import random
import struct
from contextlib import contextmanager
from pathlib import Path

import msgspec
import pytest
from iced_x86 import Mnemonic

from tcprof_core import saved
from tcprof_core.documents.experiment import Extent
from tcprof_core.documents.measurement import Batch, Round
from tcprof_core.documents.trace import REGISTERS, RIP, RSP, Trace, pack_pages, pack_registers
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.image import shipped
from tcprof_jit.x86.assembler import assemble
from tcprof_profile.experiment.packet import ProvenPacket, edits
from tcprof_profile.replay import series
from tcprof_profile.replay.packet import addresses, pointers, stepping
from tcprof_profile.replay.packet.replay import PacketReplay
from tcprof_profile.replay.packet.shifts import Held
from tcprof_profile.replay.packet.steps import GuestRun, NeedsKernel
from tcprof_profile.replay.sandbox import harness, process
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.timers import Timer
from tcprof_profile.rounds import Turn

CONDITIONS = Conditions(min(os.sched_getaffinity(0)))
FILES = {
    "6.1": shipped.trace_file("balancer-6.1"),
    "6.12": shipped.trace_file("balancer-6.12"),
    "7.2": Path(__file__).with_name("data") / "balancer-7.2.json",
}
CODE, STACK, DATA = 0xFFFF_FFFF_8100_0000, 0xFFFF_C900_0001_3F00, 0xFFFF_8880_0400_0000


def load(version):
    return saved.load(FILES[version], Trace)


def prepared(trace):
    return stepping.prepare(trace, trace.runs[0])


def with_run(trace, rows, pages, **fields):
    run = msgspec.structs.replace(
        trace.runs[0],
        instructions=len(rows) - 1,
        page_addresses=list(map(saved.Address, pages)),
        packed_registers=pack_registers(b"".join(struct.pack("<18Q", *row) for row in rows)),
        packed_pages=pack_pages(pages),
        packed_kept=None,
        **fields,
    )
    return msgspec.structs.replace(trace, runs=[run], packets=None)


def made_up(*steps, data=b"", **start):
    """Straight code that returns 0. A step is its hex, or that and the registers that it changes."""
    state = dict.fromkeys(REGISTERS, 0) | {"rsp": STACK, "rip": CODE, "rflags": 0x202} | start
    rows, code = [], b""
    for step in (*steps, ("31c0", {"rax": 0}), ("c3", {"rsp": STACK + 8})):
        text, changes = (step, {}) if isinstance(step, str) else step
        rows.append(list(state.values()))
        code += bytes.fromhex(text)
        state |= {"rip": CODE + len(code)} | changes
    pages = {CODE: code.ljust(4096, b"\xcc"), STACK & -4096: bytes(4096), DATA: data.ljust(4096, b"\0")}
    bare = msgspec.structs.replace(load("6.12"), functions=[], programs=[], places=[])
    return with_run(bare, [*rows, list(state.values())], pages, returned=0)


@pytest.mark.parametrize("version", FILES)
def test_the_native_run_is_the_guests(version):
    trace = load(version)
    native = prepared(trace)
    seen = native.prove()
    ran = [seen.memory.origins[row[-1]] for row in seen.rows]
    assert [address for address in ran if address] == trace.runs[0].addresses
    # The programs were moved, and the three counters and the packet's bounds are put back.
    assert seen.memory.entry != addresses.moved(trace.runs[0].addresses[0])
    assert len(native.relocated.restored) == 5


def test_per_cpu_addressing_is_solved_for_both_forms():
    def gs_shift(version):
        trace = load(version)
        shifts = pointers.follow(GuestRun(trace, trace.runs[0])).shifts
        return next(by for source, by in shifts.items() if source.held is Held.GS_BASE)

    assert gs_shift("6.12") == addresses.shift(DATA)
    assert gs_shift("7.2") == addresses.shift(DATA) - addresses.shift(CODE)


def test_an_exchange_of_equal_pointers_moves_both():
    trace = made_up(
        "488737",  # xchg [rdi], rsi
        "48833e00",  # cmp qword [rsi], 0
        data=struct.pack("<Q", DATA + 64),
        rdi=DATA,
        rsi=DATA + 64,
    )
    assert prepared(trace).prove().left_behind == struct.pack("<Q", addresses.moved(DATA + 64))


def test_a_pointer_is_known_by_its_use():
    """Of three words that look alike, one is followed, one is only compared with it, and one is data."""
    words = struct.pack("<3Q", DATA + 64, DATA + 72, DATA + 80)
    trace = made_up(
        ("488b07", {"rax": DATA + 64}),  # mov rax, [rdi]
        "483b4708",  # cmp rax, [rdi+8]
        ("488b5710", {"rdx": DATA + 80}),  # mov rdx, [rdi+16]
        "488910",  # mov [rax], rdx
        data=words,
        rdi=DATA,
    )
    native = prepared(trace)
    moved = {source.at for source in native.relocated.usage.shifts if source.held is Held.MEMORY}
    assert moved == {DATA, DATA + 8}
    assert native.prove().left_behind == words[16:]


def test_a_pointer_is_followed_through_a_string_copy():
    trace = made_up(
        ("f3a4", {"rcx": 0, "rsi": DATA + 16, "rdi": DATA + 144}),  # rep movsb
        ("488b47f8", {"rax": DATA + 64}),  # mov rax, [rdi-8]
        "8b00",  # mov eax, [rax]
        data=struct.pack("<2Q", 7, DATA + 64),
        rsi=DATA,
        rdi=DATA + 128,
        rcx=16,
    )
    assert len(prepared(trace).prove().left_behind) == 16


def test_what_a_run_overwrites_is_put_back():
    native = prepared(made_up("48ff07", data=struct.pack("<Q", 41), rdi=DATA))  # inc qword ptr [rdi]
    with native.start(CONDITIONS) as box:
        native.check_report(Extent.PACKET, box.ask(box.memory.request(3, 1000)))
        assert box.memory.left_behind() == struct.pack("<Q", 42)
        box.memory.select(Extent.PRELUDE)
        box.ask(box.memory.request(1, 1))
        assert box.memory.left_behind() == struct.pack("<Q", 41)


def test_stand_ins_give_what_the_guest_saw():
    trace = made_up(
        ("fa", {"rflags": 2}),  # cli
        ("9c", {"rsp": STACK - 8}),  # pushfq
        ("58", {"rsp": STACK, "rax": 2}),  # pop rax
        "2500020000",  # and eax, 0x200
        "894708",  # mov [rdi+8], eax
        ("fb", {"rflags": 0x202}),  # sti
        ("0f31", {"rax": 0x1234, "rdx": 5}),  # rdtsc
        "8907",  # mov [rdi], eax
        "895704",  # mov [rdi+4], edx
        rdi=DATA,
    )
    native = prepared(trace)
    assert native.prove().left_behind == struct.pack("<3I", 0x1234, 5, 0)
    assert [each.instruction for each in native.relocated.replaced.listed] == [
        "cli",
        "pushfq",
        "sti",
        "rdtsc",
    ]


@pytest.mark.parametrize(
    ("step", "start", "message"),
    [
        ("0f05", {}, "no stand-in in user mode, at .*`syscall`"),
        ("0f32", {}, "no stand-in in user mode, at .*`rdmsr`"),
        ("f3480faed8", {}, "`wrgsbase rax`"),
        ("cd80", {}, "takes an exception"),
        ("8b07", {"rdi": 0xFFFF_FFFF_FF5F_C000}, "which is a device"),
        ("8b07", {"rdi": harness.TEXT}, "not kernel memory"),
        ("8b07", {"rdi": harness.TEXT - addresses.shift(DATA)}, "has no room"),
        ("8b07", {"rdi": DATA + 4096}, "which it does not hold"),
        ("8907", {"rdi": CODE + 100}, "writes to its own code"),
        ("f0ff07", {"rdi": DATA + 62}, "split lock"),
        (("f3aa", {"rcx": 0}), {"rdi": DATA, "rcx": 1 << 40}, "over 200,000 steps"),
        # The trace says that each of these went on to the next instruction.
        ("ebfe", {}, "leaves the guest's path at .*`jmp .*instruction 1 of 3"),
        ("f7f1", {}, "divided by zero, and the sandbox stopped it at .*`div ecx`"),
    ],
)
def test_what_cannot_be_replayed_is_named(step, start, message):
    with pytest.raises(NeedsKernel, match=message):
        prepared(made_up(step, **start))


def test_another_return_value_is_refused():
    trace = load("6.12")
    trace.runs[0].returned = 1
    with pytest.raises(NeedsKernel, match="returns 3 natively, and 1 in the guest"):
        prepared(trace)


def test_state_that_is_not_put_back_is_found_after_the_repeats():
    """It counts its runs in xmm0, and its branch is taken only in the first."""
    trace = made_up(
        "660f7ec0",  # movd eax, xmm0
        "660f76c0",  # pcmpeqd xmm0, xmm0
        "85c0",  # test eax, eax
        "7501",  # jne +1
        "90",
    )
    with pytest.raises(NeedsKernel, match=r"leaves the guest's path at .*`jne"):
        prepared(trace)


@contextmanager
def smuggled(source, raw=b""):
    """A sandbox that runs this code, as if every check of a trace had let it through."""
    native = prepared(made_up())
    with native.start(CONDITIONS) as box:
        box.memory._write(addresses.PRELUDE, assemble(source, addresses.PRELUDE, harness._NAMES)[0] + raw)
        yield native, box


@pytest.mark.parametrize(
    "source",
    [
        "mov eax, 39\nsyscall",  # getpid
        "mov eax, 9\nsyscall",  # mmap
        "mov eax, 158\nsyscall",  # arch_prctl, which only the set-up may use
        "mov eax, 1\nxor edi, edi\nsyscall",  # write, to its input
        "xor eax, eax\nmov edi, 1\nsyscall",  # read, from its output
        "mov eax, 0x40000027\nsyscall",  # getpid, by its x32 number
    ],
)
def test_the_sandbox_alone_stops_system_calls(source):
    with smuggled(source) as (native, box), pytest.raises(NeedsKernel, match="tried to make a system call"):
        native.check_report(Extent.PACKET, box.ask(box.memory.request(1, 1)))


def test_the_sandbox_alone_ends_an_endless_loop(monkeypatch):
    monkeypatch.setattr(process, "CPU_SECONDS", 1)
    with smuggled("again:\njmp again") as (_, box), pytest.raises(CannotMeasure, match="was killed"):
        box.ask(box.memory.request(1, 1))


def test_a_forged_report_is_not_believed():
    report = harness.program()[1]["give_up"]
    source = f"mov rdi, SETUP_FAILED\nmov rax, {report}\njmp rax"
    with smuggled(source) as (native, box), pytest.raises(NeedsKernel, match="the sandbox stopped it"):
        native.check_report(Extent.PACKET, box.ask(box.memory.request(1, 1)))


def test_no_page_can_replace_the_harness():
    """Its code would then run before the seccomp filter is in place."""
    native = prepared(made_up())
    native.relocated.pages.write(harness.TEXT, b"\xcc")
    native.relocated.executable.add(harness.TEXT)
    with pytest.raises(process.SetupFailed, match="could not map its memory: File exists"):
        native.prove()


def mutated(trace, rng):
    run = trace.runs[0]
    rows, pages = run.registers.tolist(), {at: bytearray(page) for at, page in run.pages.items()}
    used = sorted(pointers.follow(GuestRun(trace, run)).read_first) if rng.random() < 0.4 else run.addresses
    fields = {}
    for _ in range(rng.choice([1, 1, 4])):
        kind, step = rng.randrange(8), rng.randrange(len(rows))
        wild = rng.choice([rng.getrandbits(64), 0, harness.TEXT, rows[rng.randrange(len(rows))][RSP]])
        if kind < 5:
            address = rng.choice(used)
            piece = rng.choice([rng.randbytes(1), rng.randbytes(1), b"\x0f\x05", b"\xeb\xfe", b"\xc3"])
            offset = min(address % 4096, 4096 - len(piece))
            pages[address & -4096][offset : offset + len(piece)] = piece
        elif kind == 5:
            rows[rng.choice([0, step])][rng.choice([RIP, RSP, rng.randrange(16)])] = wild
        elif kind == 6:
            del rows[step : min(step + rng.randrange(1, 9), len(rows) - 1)]
        else:
            fields["gs_base"] = saved.Address(wild)
    result = with_run(trace, rows, pages, **fields)
    if rng.random() < 0.5:
        # The images then agree with the pages, so that the programs are still taken apart and moved.
        result.programs = [msgspec.structs.replace(each) for each in trace.programs]
        for program in result.programs:
            [main] = program.functions
            code = result.runs[0].read(main.address, len(main.code))
            program.functions = [msgspec.structs.replace(main, code=saved.Hex(code))]
    return result


def test_a_mutated_trace_is_proven_or_refused():
    rng, outcomes = random.Random(13), set()
    traces = list(map(load, FILES))
    for _ in range(60):
        trace = mutated(rng.choice(traces), rng)
        try:
            timer = Timer(list(Extent), CONDITIONS)
            timer.add(prepared(trace))
            timer.take(Turn(4, 0))
            outcomes.add("proven")
        except (BadInput, NeedsKernel) as error:
            outcomes.add(next((w for w in ("leaves", "stand-in", "corrupt") if w in error.message), "other"))
    assert outcomes >= {"proven", "leaves", "stand-in", "corrupt"}


def test_paths_are_weighed_and_preparing_is_taken_out():
    trace, short = load("6.12"), made_up().runs[0]
    trace.packets = None
    trace.runs = [msgspec.structs.replace(trace.runs[0], weight=3), msgspec.structs.replace(short, number=2)]
    replay = PacketReplay(trace)
    [timed] = series.measure([replay], CONDITIONS, 0.01).series
    long, brief = timed.traced.paths
    assert (long.share, brief.share, timed.traced.instructions) == (0.75, 0.25, (3 * 1157 + 2) / 4)
    assert len(timed.rounds) == len(long.ns) == len(brief.preparing_ns) >= 8

    def taken(ns):
        return Round(batches=[Batch(Extent.PRELUDE, 9, 10.0), Batch(Extent.PACKET, 9, ns)])

    replay.extend(timed, [taken(110.0), taken(30.0)])
    assert (timed.rounds[-1].times(), long.ns[-1], brief.ns[-1]) == ({3: 0.75 * 100 + 0.25 * 20}, 100, 20)


def test_a_path_that_cannot_be_replayed_leaves_the_others():
    trace = load("6.12")
    wrong = msgspec.structs.replace(made_up().runs[0], number=2, returned=77, weight=3)
    trace.packets, trace.runs = None, [wrong, trace.runs[0]]
    replay = PacketReplay(trace)
    refusal, share, *_ = replay.warnings()
    assert ([run.instructions for run in replay.trace.runs], replay.shares) == ([1157], [1.0])
    assert "(packet 2): it returns" in refusal and "is that of 1 of its 4 packets" in share
    trace.runs = [wrong]
    with pytest.raises(NeedsKernel, match="77 in the guest"):
        PacketReplay(trace)


@pytest.mark.parametrize(("version", "hazard"), [("6.1", "store-forwarding"), ("6.12", "aliased-store")])
def test_edits_change_the_tail_calls_and_nothing_else(version, hazard):
    original = ProvenPacket(prepared(load(version)))
    side = edits("a", original, original)
    assert {hazard, "tail calls"} <= {suspect.hazard for suspect in side.suspects if suspect.trials}
    ran = {name: code.run.prove(twice=False) for name, code in side.versions.items()}

    def limit_checks(name):
        ops = [ran[name].memory.ops[row[-1]][1] for row in ran[name].rows if row[-1] in ran[name].memory.ops]
        return sum(op.line.does(Mnemonic.CMP) and op.line.immediate == 33 for op in ops)

    # From 6.12, the entry's prologue compares the counter too.
    entry = version == "6.12"
    assert limit_checks("a, no tail calls") == entry
    assert limit_checks("a, tail calls control") == limit_checks("a") >= 3
    assert {each.left_behind for each in ran.values()} == {ran["a"].left_behind}
