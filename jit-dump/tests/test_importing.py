"""The files in dumps/ are real bpftool output for link1 of the reference chain, on Linux 7.3."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_core.errors import BadInput
from tcprof_jit.diff.changes import diff
from tcprof_jit.image import shipped
from tcprof_jit.image.importing import FILE_LIMIT, read_recording
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import call_path

DUMPS = Path(__file__).with_name("dumps")
FORMS = ["subprog-libbfd.txt", "subprog-llvm.txt", "subprog-libbfd.json", "subprog-llvm.json", "subprog.bin"]
TEXT = (DUMPS / "subprog-llvm.txt").read_text()


def code(recording):
    return [[bytes(f.code) for f in program.functions] for program in recording.shapes["imported"].filled]


def raw(name, shape, link=1, state="filled"):
    return b"".join(f.code for f in getattr(shipped.load(name).shapes[shape], state)[link].functions)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_functions(form):
    recording = read_recording(DUMPS / form)
    [[main, subprogram]] = code(recording)
    assert main + subprogram == (DUMPS / "subprog.bin").read_bytes()
    assert len(main) == 41
    sites = [
        (listing.index, site.offset, site.kind) for listing, site in Image(recording, "imported").sites()
    ]
    assert sites == [(1, 0x29, "direct-jmp")]


def test_a_thunk_without_a_name_is_unknown_and_not_counted():
    path = call_path(read_recording(DUMPS / "indirect-llvm.txt"), "imported")
    assert (path.kind, path.instructions_per_call) == ("unknown-thunk", None)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: "".join(f"\x1b[32m{line}\x1b[0m\n" for line in text.splitlines()),
        lambda text: (
            f"face: it is slow\n[me@box ~]# bpftool prog dump jited id 7 opcodes\n{text}[me@box ~]# "
        ),
        lambda text: "\n".join(f"    {line}  " for line in text.expandtabs().splitlines()).rstrip(),
        lambda text: f"```\n{text.replace(' ', chr(0xA0))}```\n",
    ],
)
@pytest.mark.parametrize("form", FORMS[:4])
def test_text_as_people_save_it(read_dump, form, change):
    assert code(read_dump(change((DUMPS / form).read_text()))) == code(read_dump(TEXT))


def test_several_dumps_in_one_file_are_several_programs(read_dump):
    indirect = (DUMPS / "indirect-llvm.txt").read_text()
    recording = read_dump(f"7: sched_cls  name link1  tag 0123456789abcdef  gpl\n{TEXT}{indirect}")
    assert [len(functions) for functions in code(recording)] == [2, 1]


@pytest.mark.parametrize("name", ["v4.19", "v5.4", "v5.9", "v5.10"])
def test_a_raw_image_finds_its_shape_and_its_link(read_dump, name):
    recording = shipped.load(name)
    for shape in recording.shapes:
        result = diff(recording, read_dump(raw(name, shape, link=7)))
        assert (list(result.shapes), result.identical) == ([shape], True)
        assert (
            result.shapes[shape].b.path.instructions_per_call
            == call_path(recording, shape).instructions_per_call
        )


def test_an_empty_slot_is_compared_with_an_empty_slot(read_dump):
    shape = diff(shipped.load("v5.10"), read_dump(raw("v5.10", "direct", state="empty"))).shapes["direct"]
    assert (shape.identical, shape.a.path.kind, shape.b.path.kind) == (True, "direct-nop", "direct-nop")


def test_constants_that_look_like_addresses_still_differ(read_dump):
    def with_constant(value):
        image = raw("v5.9", "direct")
        return read_dump(image[:0x19] + b"\x48\xb9" + value.to_bytes(8, "little") + image[0x19:])

    assert not diff(with_constant(0xFFFFFFFF00000000), with_constant(0xFFFF000000000000)).identical


def test_a_loop_that_counts_to_32_is_no_site(read_dump):
    # mov eax, [rbp-4]; cmp eax, 32; ja out; add eax, 1; mov [rbp-4], eax; jmp back
    prologue = "0f1f440000 6690 55 4889e5 4881ec08000000"
    image = bytes.fromhex(f"{prologue} 8b45fc 83f820 770b 83c001 8945fc e9edffffff 31c0 c9 c3")
    assert list(Image(read_dump(image), "imported").sites()) == []


@pytest.mark.parametrize(
    ("name", "shape"), [("v4.19", "direct"), ("v5.9", "direct"), ("v5.10", "subprog"), ("v6.12", "indirect")]
)
def test_no_prefix_of_a_raw_image_is_accepted(read_dump, name, shape):
    image = raw(name, shape)
    for length in range(len(image.rstrip(b"\xcc"))):
        with pytest.raises(BadInput):
            read_dump(image[:length])


def test_no_text_with_its_start_or_its_end_cut_off_is_accepted(read_dump):
    lines = TEXT.rstrip().split("\n")
    for cut in range(4, len(lines)):
        with pytest.raises(BadInput):
            read_dump("\n".join(lines[:cut]))
    for cut in range(4, len(lines)):
        with pytest.raises(BadInput):
            read_dump("\n".join(lines[cut:]))


@given(st.data())
def test_damaged_bytes_are_refused_or_read_but_never_crash(read_dump, data):
    image = bytearray(raw(data.draw(st.sampled_from(["v5.4", "v5.10", "v6.12"])), "indirect"))
    for position in data.draw(st.lists(st.integers(0, len(image) - 1), min_size=1, max_size=4)):
        image[position] = data.draw(st.integers(0, 255))
    try:
        recording = read_dump(bytes(image))
    except BadInput:
        return
    assert diff(recording, recording).identical


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b" \n", "is empty"),
        ("pushq %rbp\nmovq %rsp, %rbp\nleave\nretq\n", "without their addresses"),
        (json.dumps([{"pc": "0x0", "operation": "push"}]), "Add `opcodes`"),
        (
            '{"error":"No JIT disassembly support"}',
            "bpftool's error, and no code: No JIT disassembly support",
        ),
        ("Error: No JIT disassembly support\n", "bpftool's error"),
        ("   0: (b7) r0 = 0\n   1: (95) exit\n", "translated bytecode"),
        (bytes.fromhex("e9031eaa 1f2003d5 3f2303d5 fd7bbfa9 fd030091 c0035fd6"), "arm64"),
        ("   0:\tstp\tx29, x30, [sp, #-16]!\n\tfd 7b bf a9 \n", "arm64"),
        ("[]", "neither a tcprof recording nor"),
        ('{"a": 1}', "neither a tcprof recording nor"),
        ("hello\n", "holds no JIT code"),
        (b"\x7fELF\x02\x01\x01\0", "--object"),
    ],
    ids=range(13),
)
def test_bad_input_is_named(read_dump, data, message):
    with pytest.raises(BadInput, match=message):
        read_dump(data)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "big").open("wb") as stream:
        stream.truncate(FILE_LIMIT + 1)
    with pytest.raises(BadInput, match="over the limit of 128 MiB"):
        read_recording(tmp_path / "big")


def test_an_its_thunk_in_a_real_recording():
    recording = read_recording(DUMPS / "its-recording.json")
    assert [site.kind for _, site in Image(recording, "indirect").sites()] == ["its-thunk"] * 3
    path = call_path(recording, "indirect")
    assert path.complete and not path.standard_thunks
    assert path.steps[-1].line.code == bytes.fromhex("ffe1")  # jmp rcx


@pytest.mark.parametrize("shape", ["indirect", "subprog"])
def test_a_thunk_that_a_dump_cannot_show_is_no_difference(read_dump, shape):
    result = diff(shipped.load("v6.12"), read_dump(raw("v6.12", shape, link=7))).shapes[shape]
    assert result.identical
    assert {row.a.role for row in result.path_rows if row.status == "unknown"} == {"thunk"}
    assert any("is not compared" in note for note in result.notes) == (shape == "indirect")


def test_a_change_shows_though_the_path_is_incomplete(read_dump):
    other_limit = raw("v6.12", "indirect").replace(bytes.fromhex("48833821"), bytes.fromhex("48833820"))
    result = diff(shipped.load("v6.12"), read_dump(other_limit)).shapes["indirect"]
    assert [row.b.code.hex() for row in result.path_rows if row.differs] == ["48833820"]


def test_the_prologue_is_described_though_the_way_into_the_subprogram_is_unknown(read_dump):
    functions = shipped.load("v6.12").shapes["subprog"].filled[1].functions
    dump = read_dump(b"".join(function.code for function in (*functions, functions[1])))
    shape = diff(shipped.load("v6.12"), dump, shape="subprog", site=1).shapes["subprog"]
    assert not shape.b.path.complete
    assert shape.b.aspects["prologue"] == shape.a.aspects["prologue"]


def blinded(value, random):
    hidden = value ^ random
    load = "49c7c2" if hidden >> 31 else "41ba"
    return f"{load}{hidden.to_bytes(4, 'little').hex()} 4981f2{random.to_bytes(4, 'little').hex()}"


def blinded_wide(value, random):
    return f"{blinded(value >> 32, random)} 49c1e220 4c89d0 {blinded(value & 0xFFFFFFFF, random)} 4c09d0"


@pytest.mark.parametrize(
    ("a", "b", "identical"),
    [
        pytest.param(blinded(7, 0x12345678), blinded(7, 0x92345678), True, id="sign of the random number"),
        pytest.param(blinded(7, 0x12345678), blinded(8, 0x92345678), False, id="blinded constant"),
        pytest.param(
            blinded_wide(0xFFFFFFFF830079C0, 0x12345678),
            blinded_wide(0xFFFFFFFF9A0079C0, 0x87654321),
            True,
            id="blinded jiffies",
        ),
        pytest.param(
            blinded_wide(0xFFFFFFFF00000001, 0x12345678),
            blinded_wide(0xFFFFFFFF00000002, 0x12345678),
            False,
            id="blinded mask",
        ),
        pytest.param("48c7c0c0790083 488b00", "48c7c0c079009a 488b00", True, id="jiffies"),
        pytest.param("48c7c00001a8c0 4839c7", "48c7c00002a8c0 4839c7", False, id="192.168.x.0"),
        pytest.param("658b04253890b683", "658b04253890b69a", True, id="per-CPU variable"),
        pytest.param("b80c430300 6548030425289a0100", "b80c530300 6548030425289a0200", True, id="its offset"),
        pytest.param("4c8d1583fdffff", "4c8d1583fcffff", True, id="relative to rip"),
    ],
)
def test_addresses_and_random_numbers_in_the_body(read_dump, a, b, identical):
    image = raw("v5.9", "direct")
    dumps = [read_dump(image[:0x19] + bytes.fromhex(body) + image[0x19:]) for body in (a, b)]
    assert diff(*dumps).identical == identical
