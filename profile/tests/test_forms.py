"""Any correct form of a tail call is read, replayed and edited: real patched JITs, and a model of others."""

import functools
from typing import NamedTuple

import pytest

from tcprof_core import saved
from tcprof_core.documents.recording import Recording
from tcprof_core.errors import CannotMeasure
from tcprof_core.saved import Address, Hex
from tcprof_jit.diff.changes import diff
from tcprof_jit.diff.summary import diff_document, dump_document
from tcprof_jit.image.description import describe
from tcprof_jit.image.importing import read_recording
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import call_path
from tcprof_jit.relink import building, vetting
from tcprof_jit.x86.assembler import assemble
from tcprof_jit.x86.decode import instructions
from tcprof_jit.x86.routines import Place, new_op
from tcprof_profile.experiment.chain import ProvenChain
from tcprof_profile.experiment.versions import Versions
from tcprof_profile.replay.chain import proof
from testkit.paths import JIT_SAMPLES

PATCHED = JIT_SAMPLES / "patched"
#: Of the modelled chains.
DEPTH = 3
NOP5 = ".byte 0x0f, 0x1f, 0x44, 0, 0"


@functools.cache
def patched(name):
    return saved.load(PATCHED / f"{name}.json", Recording)


def proven(recording, shape):
    return ProvenChain(proof.prove(building.from_recording(recording, shape)))


def check_counts(recording, shape):
    """The path that is read from the bytes must be the one that runs."""
    path, code = call_path(recording, shape), proven(recording, shape)
    assert path.exact
    assert (path.instructions_per_call, path.taken_branches_per_call) == code.run.counts
    return path


@pytest.mark.parametrize(
    ("name", "shape", "counter"),
    [
        ("a-cmov", "subprog", "8 bytes behind a pointer"),
        ("a-inc-in-reg", "indirect", "in a register (inc rax)"),
        ("a-inc-in-reg", "subprog", "8 bytes behind a pointer, which is popped and pushed again"),
        ("b-countdown", "framed", "counted down"),
        ("b-dword", "direct", "4 bytes behind a pointer"),
    ],
)
def test_real_patches_replay_as_they_read(name, shape, counter):
    path = check_counts(patched(name), shape)
    phrase = describe(Image(patched(name), shape), path)["counter"]
    assert counter in phrase
    assert ("counted down" in phrase) == (name == "b-countdown")


@pytest.mark.parametrize("name", sorted(path.stem for path in PATCHED.glob("*.json")))
def test_every_patch_diffs_even_a_broken_one(name):
    shapes = diff(patched("base"), patched(name)).shapes.values()
    assert [shape.b.path.kind for shape in shapes] == ["direct-jmp", "indirect-jmp", *["direct-jmp"] * 2]
    assert all(shape.identical for shape in shapes) == (name == "base")


def test_a_narrow_update_in_place_is_edited():
    narrow, base = (proven(patched(name), "direct") for name in ("b-dword", "base"))
    (stall,) = (each for each in Versions("b", narrow, base).prepare() if not each.shared)
    assert stall.hazard == "store-forwarding"
    assert {"- add dword ptr [rax], 1", "+ add qword ptr [rax], 1"} <= set(stall.edit)


def test_a_conditional_move_is_edited_into_a_branch():
    moving, base = (proven(patched(name), "direct") for name in ("a-cmov", "base"))
    (suspect,) = (each for each in Versions("b", moving, base).prepare() if each.hazard == "conditional-move")
    assert suspect.edit == ["- cmovbe rax, rsp", "+ ja <target>", "+ mov rax, rsp"]


def test_a_dump_without_bytecode_is_read_the_same(tmp_path):
    for name in ("b-countdown", "a-inc-in-reg"):
        functions = patched(name).shapes["subprog"].filled[1].functions
        (tmp_path / "dump").write_bytes(b"".join(each.code for each in functions))
        assert diff(patched(name), read_recording(tmp_path / "dump")).shapes["subprog"].identical


class Form(NamedTuple):
    """A JIT. Statements are separated by semicolons, and `land` is where calls land."""

    prologue: str
    #: BYPASS and JUMP are its patch points.
    direct: str
    #: By default, the direct site with the usual checks for its first patch point.
    indirect: str = ""
    epilogue: str = "leave; ret"


FRAME = "push rbp; mov rbp, rsp"
PUSHED = f"xor eax, eax; {FRAME}; land:; push rax"
BOUNDS = "mov edx, edx; cmp [rsi+0x1c], edx; jbe out"
SLOT = "mov rcx, [rsi+rdx*8+0xe8]; test rcx, rcx; je out"
TARGET = "mov rcx, [rcx+0x30]; add rcx, land-start"
LIMIT = "cmp qword ptr [rbp-8], 33; jae out"
COUNT = "pop rax; inc rax"
PLAIN = f"{LIMIT}; BYPASS; {COUNT}; JUMP"
FORMS = {
    "register": Form(f"xor r9d, r9d; {FRAME}; land:", "cmp r9d, 33; jae out; BYPASS; inc r9d; JUMP"),
    "register, down": Form(
        f"{FRAME}; mov r9d, 33; land:", "test r9, r9; je out; BYPASS; lea r9, [r9-1]; JUMP"
    ),
    "one of BPF's registers": Form(
        f"xor r8d, r8d; {FRAME}; land:", "cmp r8d, 33; jae out; BYPASS; inc r8d; JUMP"
    ),
    "vector register": Form(
        f"pxor xmm7, xmm7; {FRAME}; land:",
        "movd eax, xmm7; cmp eax, 33; jae out; BYPASS; inc eax; movd xmm7, eax; JUMP",
    ),
    "shifted bit": Form(
        f"mov rax, 0x200000000; {FRAME}; land:; push rax",
        "BYPASS; mov rax, [rbp-8]; shr rax, 1; je out; add rsp, 8; JUMP",
    ),
    "undone when over": Form(
        "push rbp; mov eax, 33; mov rbp, rsp; land:; push rax",
        "BYPASS; sub qword ptr [rbp-8], 1; js undo; pop rax; JUMP; undo:; inc qword ptr [rbp-8]",
    ),
    "inverted guard": Form(
        PUSHED, f"cmp qword ptr [rbp-8], 33; jb under; jmp out; under:; BYPASS; {COUNT}; JUMP"
    ),
    "a register that the entry restores": Form(
        f"push r12; xor r12d, r12d; call body; pop r12; ret; int3; body:; {FRAME}; land:",
        "cmp r12d, 32; ja out; BYPASS; inc r12d; JUMP",
    ),
    "exchanged": Form(
        "xor eax, eax; push rbp; mov rbp, rsp; land:; cmp rax, 33; ja far; .byte 0x90; far:; push rax",
        f"{LIMIT}; BYPASS; mov rcx, [rbp-8]; inc rcx; xchg [rbp-8], rcx; pop rax; JUMP",
        f"{BOUNDS}; {LIMIT}; {SLOT}; mov r8, [rbp-8]; inc r8; xchg [rbp-8], r8; pop rax; {TARGET}; jmp rcx",
    ),
    "jrcxz": Form(
        PUSHED,
        PLAIN,
        f"{BOUNDS}; {LIMIT}; mov rcx, [rsi+rdx*8+0xe8]; .byte 0xe3, 14; {COUNT}; "
        "mov rcx, [rcx+0x30]; lea rcx, [rcx+11]; jmp rcx",
    ),
    "leaves the frame": Form(
        f"xor eax, eax; land:; {FRAME}; push rax",
        "mov rax, [rbp-8]; cmp eax, 33; jae out; BYPASS; inc eax; leave; JUMP",
        epilogue="mov rsp, rbp; pop rbp; ret",
    ),
    "another order": Form(
        PUSHED, PLAIN, f"{LIMIT}; {BOUNDS}; {SLOT}; prefetcht0 [rcx]; {TARGET}; mfence; {COUNT}; jmp rcx"
    ),
    "one branch by cmov": Form(
        PUSHED,
        PLAIN,
        f"{BOUNDS}; xor eax, eax; mov rcx, [rsi+rdx*8+0xe8]; cmp qword ptr [rbp-8], 33; cmovae rcx, rax; "
        f"test rcx, rcx; je out; {COUNT}; {TARGET}; jmp rcx",
    ),
    "slot holds the target": Form(PUSHED, PLAIN, f"cmp edx, 35; jae out; {LIMIT}; {SLOT}; {COUNT}; jmp rcx"),
    "jumps through memory": Form(
        PUSHED, PLAIN, f"{BOUNDS}; {LIMIT}; {SLOT}; {COUNT}; jmp qword ptr [rcx+0x38]"
    ),
    "no scaled index": Form(
        PUSHED,
        PLAIN,
        f"{BOUNDS}; {LIMIT}; shl rdx, 3; add rsi, rdx; mov rdx, [rsi+0xe8]; test rdx, rdx; je out; {COUNT}; "
        "mov rdx, [rdx+0x30]; lea rdx, [rdx+land-start]; jmp rdx",
    ),
    "returns to the target": Form(
        PUSHED, PLAIN, f"{BOUNDS}; {LIMIT}; {SLOT}; {COUNT}; {TARGET}; push rcx; ret"
    ),
}


def compiled(form):
    """The direct and indirect shapes, as this JIT would emit them."""
    recording = saved.load(PATCHED / "base.json", Recording)
    usual = form.direct.replace("BYPASS", SLOT).replace("JUMP", f"{TARGET}; jmp rcx")
    recording.shapes = {name: recording.shapes[name] for name in ("direct", "indirect")}
    for name, shape in recording.shapes.items():
        del (
            shape.filled[DEPTH + 1 :],
            shape.empty[DEPTH + 1 :],
            shape.retvals[DEPTH + 1 :],
            shape.slots[DEPTH:],
        )
        for programs in (shape.filled, shape.empty):
            for n, program in enumerate(programs):
                site, key = form.direct, f"mov edx, {n + 1}"
                if name == "indirect":
                    site, key = (
                        form.indirect or f"{BOUNDS}; {usual}",
                        f"mov edx, [rdi+0x98]; add rdx, {n + 1}",
                    )
                filled = programs is shape.filled and n < DEPTH
                site = site.replace("BYPASS", NOP5 if filled else "jmp out")
                site = site.replace("JUMP", "jmp land+0x200" if filled else NOP5)
                source = (
                    f"start:; {NOP5}; {form.prologue}; {key}; mov rsi, -0x777fff3bc600; {site}; "
                    f"out:; mov eax, {n}; {form.epilogue}"
                )
                function = program.functions[0]
                function.code = Hex(assemble(source.replace(";", "\n"))[0])
                function.address = Address(0xFFFF_FFFF_C000_0000 + 0x200 * n)
    return recording


@pytest.mark.parametrize("name", FORMS)
def test_other_forms_replay_as_they_read(name):
    recording = compiled(FORMS[name])
    for shape in ("indirect",) if FORMS[name].indirect else recording.shapes:
        path = check_counts(recording, shape)
        body = [step.line.role for step in path.steps if step.line.role.part == "body"]
        assert body == ["key"] * (1 + (shape == "indirect")) + ["map pointer"]
        empty = Image(recording, shape, filled=False).functions("link1")[0].sites
        assert [(site.offset, site.end) for site in empty] == [(path.site.offset, path.site.end)]


def test_a_raw_image_is_not_split_where_its_entry_calls_its_body(tmp_path):
    programs = compiled(FORMS["a register that the entry restores"]).shapes["direct"].filled[:2]
    codes = [each.functions[0].code for each in programs]
    (tmp_path / "dump").write_bytes(b"".join(codes))
    found = read_recording(tmp_path / "dump").shapes["imported"].filled
    assert [function.code for each in found for function in each.functions] == codes


def test_a_branch_with_no_near_form_fails_an_edit_that_moves_its_target_away():
    chain = building.from_recording(compiled(FORMS["jrcxz"]), "indirect")
    longer = {
        Place(routine.index, op.label): [*(new_op(b"\x90") for _ in range(130)), op.copy()]
        for routine in chain.routines
        for op in routine.filled
        if op.line.role == "unwind"
    }
    with pytest.raises(CannotMeasure, match="no longer reaches"):
        proof.prove(chain.edited(longer))


def test_an_exchange_with_memory_is_edited_as_a_lock():
    locked, plain = (proven(compiled(form), "direct") for form in (FORMS["exchanged"], Form(PUSHED, PLAIN)))
    (suspect,) = (
        each for each in Versions("b", locked, plain).prepare() if each.hazard == "locked-instruction"
    )
    assert suspect.edit[:3] == ["- xchg [rbp-8], rcx", "+ mov r11, [rbp-8]", "+ mov [rbp-8], rcx"]


def test_a_form_that_is_not_understood_is_shown_and_marked(tcprof, tmp_path):
    by_call = "call start+0x100000; test rax, rax; je out"
    recording = compiled(Form(PUSHED, by_call, by_call))
    saved.save(tmp_path / "odd.json", recording)
    for arguments in (["dump-jit"], ["diff-jit", "--full", "v6.12"]):
        shown = " ".join(tcprof(*arguments, tmp_path / "odd.json").stdout.split())
        assert "plain disassembly" in shown
        assert "test rax, rax" in shown
        assert "4 tail calls, in link0 and 3 more, is not understood" in shown
        assert "no tail call" not in shown
    assert dump_document(recording)["shapes"]["direct"]["not_understood"]["link1"] == 1
    assert not diff_document(diff(patched("base"), recording))["identical"]
    with pytest.raises(CannotMeasure, match="does not understand the code of 1 of the tail calls of link0"):
        building.from_recording(recording, "direct")


@pytest.mark.parametrize(
    ("harmless", "codes"),
    [
        # cmovbe, dec, sbb, setb, andn, popcnt, movq, vpaddq, prefetcht0, mfence, lock inc, bt with a constant
        (
            True,
            "480f46c4 48ffc8 19c0 0f92c0 c4e278f2c1 f30fb8c0 66480f6ef8 c5f9d4c1 "
            "0f1809 0faef0 f048ff00 0fba2001",
        ),
        # syscall, sysenter, hlt, in, popf, std, rep movsb, wrpkru, wrgsbase, xrstor, pop fs, jmp far, retf,
        # iretq, xbegin, a gather, bts beyond its operand, a load through fs, one through eax, int1, fld1
        (
            False,
            "0f05 0f34 f4 ec 9d fd f3a4 0f01ef f3480faed8 0fae28 0fa1 ff28 cb 48cf c7f800000000 c4e269900488 "
            "480fab00 64488b00 678b00 f1 d9e8",
        ),
    ],
)
def test_instructions_are_judged_by_what_they_can_do(harmless, codes):
    for code in codes.split():
        (line,) = instructions(bytes.fromhex(code))
        assert vetting.is_harmless(line) == harmless, code
