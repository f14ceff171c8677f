"""The assembler, and code that is edited and laid out again."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_jit.image import shipped
from tcprof_jit.relink import building
from tcprof_jit.x86 import text
from tcprof_jit.x86.assembler import assemble, encode
from tcprof_jit.x86.decode import instructions
from tcprof_jit.x86.roles import Role
from tcprof_jit.x86.routines import Place, new_op

REGISTERS = ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16))]


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("mov [rbp-8], rax", "488945f8"),
        ("mov eax, [rbp - 0x224]", "8b85dcfdffff"),
        ("add qword ptr [rbp-8], 1", "488345f801"),
        ("add dword ptr [rax], 1", "830001"),
        ("lea rsp, [rsp+8]", "488d642408"),
        ("jmp rcx", "ffe1"),
        ("mov rdi, -1", "48c7c7ffffffff"),
        ("ret", "c3"),
    ],
)
def test_an_instruction_gets_its_shortest_encoding(source, code):
    assert encode(source).hex() == code


@given(st.sampled_from(REGISTERS), st.sampled_from(REGISTERS), st.integers(-(1 << 31), (1 << 31) - 1))
def test_what_is_decoded_assembles_to_the_same(register, base, displacement):
    code = encode(f"mov {register}, [{base}{displacement:+}]")
    [line] = instructions(code)
    assert line.instruction.memory_displacement == displacement % (1 << 64)
    assert encode(text.text(line)) == code


def test_labels_reach_forwards_and_backwards():
    code, labels = assemble("top:\n jz end # out\n .rept 2\n ret\n .endr\n jmp top\nend:", 0x1000)
    assert (code.hex(), labels) == ("0f8407000000c3c3e9f3ffffff", {"top": 0x1000, "end": 0x100D})


@pytest.mark.parametrize("source", ["mov eax, rbx", "frob rax", "push rax, rbx"])
def test_nonsense_is_refused(source):
    with pytest.raises(ValueError, match="cannot assemble"):
        encode(source)


@pytest.mark.parametrize("name", ["v5.4", "v5.10", "v6.12"])
def test_code_at_its_recorded_address_differs_only_in_its_map_pointer(name):
    recording = shipped.load(name)
    for shape in recording.shapes:
        chain = building.from_recording(recording, shape)

        def address_of(place, chain=chain):
            return chain.routines[place.routine].address + place.label

        functions = [function for program in recording.shapes[shape].filled for function in program.functions]
        for routine, function in zip(chain.routines, functions, strict=False):
            linked = routine.bodies[True].linked(routine.address, address_of)
            pointers = {
                op.label + byte for op in routine.filled if op.line.role is Role.MAP for byte in range(6, 10)
            }
            assert {
                i for i, pair in enumerate(zip(linked, function.code, strict=True)) if len(set(pair)) > 1
            } <= pointers


def test_a_short_branch_grows_when_an_edit_takes_its_target_out_of_reach():
    chain = building.from_recording(shipped.load("v5.10"), "direct")
    check, following = next(
        p
        for p in zip(chain.routines[1].filled, chain.routines[1].filled[1:], strict=False)
        if p[0].line.label == "out"
    )
    padding = [new_op("mov r11, r11") for _ in range(60)]
    body = chain.edited({Place(1, following.label): [following.copy(), *padding]}).routines[1].bodies[True]
    branch = next(line for line in instructions(body.code) if line.offset == check.label)
    assert (len(check.code), len(branch.code)) == (2, 6)
    assert (branch.instruction.mnemonic, branch.target) == (
        check.line.instruction.mnemonic,
        body.offsets[check.target.label],
    )
