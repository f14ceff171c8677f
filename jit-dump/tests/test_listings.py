"""Listings as people paste them. The right values of the files in listings/ are model-labelled.

operations-llvm.txt is bpftool's default output on Linux 7.3 for a program with atomics, divisions, byte
swaps, a subprogram and two tail calls, and operations.bin is the same load's raw image.
"""

import base64
import json
import quopri
import re
import subprocess
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcprof_core import saved
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_jit.diff import summary
from tcprof_jit.diff.changes import diff
from tcprof_jit.image import shipped
from tcprof_jit.image.bpftool_dump import parse_text
from tcprof_jit.image.importing import read_recording
from tcprof_jit.image.listing import Image
from tcprof_jit.x86.decode import instructions

LISTINGS, DUMPS = Path(__file__).with_name("listings"), Path(__file__).with_name("dumps")
WITH_BYTES = (DUMPS / "subprog-libbfd.txt").read_text()
IMAGE = (DUMPS / "subprog.bin").read_bytes()
MAIL = (LISTINGS / "mail-no-opcodes.txt").read_text()
OPERATIONS = (LISTINGS / "operations-llvm.txt").read_text()
DMESG = (LISTINGS / "dmesg-jit-enable-2.txt").read_text()
OBJDUMP = (LISTINGS / "objdump-raw-image.txt").read_text()
assembles = pytest.mark.system


def functions(recording):
    return [bytes(f.code) for program in recording.shapes["imported"].filled for f in program.functions]


def comparable(code):
    """Every byte, but for the distance to another function, which offsets do not give."""
    return [
        (line.code[0], len(line.code)) if (line.target_offset or 0) >= len(code) else line.code
        for line in instructions(code)
    ]


def without_bytes(text):
    return re.sub(r"(?m)^\t.*\n", "", text)


@pytest.mark.parametrize(
    ("file", "kind", "program"),
    [
        ("mail-quoted.txt", "direct-jmp", "parse_eth"),
        ("mail-quoted-printable.txt", "direct-jmp", "count_flow"),
        ("patch-added.txt", "unknown-thunk", "filter_v4"),
        ("ci-timestamps.txt", "direct-nop", "count_flow"),
        ("dmesg-jit-enable-2.txt", "retpoline-inline", "program"),
        ("objdump-raw-image.txt", "direct-jmp", "program"),
        ("gdb-disassemble-r.txt", "unknown-thunk", "program"),
        ("bpfsnoop.txt", "direct-jmp", "program"),
        ("counter-counts-down.txt", "direct-jmp", "parse_eth"),
        ("remark-after-bytes.txt", "direct-jmp", "parse_eth"),
        ("selftests-jited.txt", "unknown-thunk", "program"),
        pytest.param("gdb-x-i.txt", "direct-jmp", "program", marks=assembles),
        pytest.param("mail-no-opcodes.txt", "direct-jmp", "filter_v4", marks=assembles),
    ],
)
def test_each_kind_of_listing(file, kind, program):
    recording = read_recording(LISTINGS / file)
    assert [(each.program, site.kind) for each, site in Image(recording, "imported").sites()] == [
        (program, kind)
    ]
    assert bool(recording.reconstructed) == (file in ("gdb-x-i.txt", "mail-no-opcodes.txt"))


def test_hidden_code_names_the_setting():
    with pytest.raises(BadInput, match="kptr_restrict"):
        read_recording(LISTINGS / "bpftool-no-instructions.txt")


MARGINS = [
    "> > ",
    "+",
    "-",
    " * ",
    "# ",
    "&gt; ",
    "{n}:",
    "{n:6}\t",
    "dump.txt:{n}:",
    "[{n:5}.530118] ",
    "Dec  6 08:44:{n:02} edge1 loader[731]: ",
    "2025-03-04 09:12:{n:02}: ",
    "test\tstep 10\t2025-03-04T09:12:41.10{n}Z ",
    "#12 {n}.25 ",
    "agent-1  | ",
]
REMARKS = ["", "   <-- be careful", "\t// add 2: see 3d: jmp 0x42", " ; 50 more", "  # dead"]


def framed(text, margin, remark=""):
    lines = (line + remark * (not line.endswith(":")) for line in text.splitlines())
    return "".join(f"{margin.format(n=n)}{line}\n" for n, line in enumerate(lines, 1))


@pytest.mark.parametrize("margin", MARGINS)
def test_margins_and_remarks_change_nothing(read_dump, margin):
    for remark in REMARKS:
        assert b"".join(functions(read_dump(framed(WITH_BYTES, margin, remark)))) == IMAGE
    for file in ("objdump-raw-image.txt", "dmesg-jit-enable-2.txt", "selftests-jited.txt"):
        text = (LISTINGS / file).read_text()
        assert functions(read_dump(framed(text, margin))) == functions(read_dump(text))


@pytest.mark.parametrize("margin", ["> ", "+", "2025-03-04T09:12:41.10{n}Z "])
@pytest.mark.parametrize("file", ["subprog-llvm.json", "subprog-libbfd.json"])
def test_json_in_a_margin(read_dump, margin, file):
    assert b"".join(functions(read_dump(framed((DUMPS / file).read_text(), margin)))) == IMAGE


@assembles
def test_margins_and_remarks_change_nothing_without_bytes(read_dump):
    expected = functions(read_dump(MAIL))
    for number, margin in enumerate(MARGINS):
        assert functions(read_dump(framed(MAIL, margin, REMARKS[number % len(REMARKS)]))) == expected


@pytest.mark.parametrize("remark", [" 33 calls at most", "  be careful", " cc Alexei", "  c3 is ret"])
def test_a_remark_that_starts_like_a_byte_is_none(read_dump, remark):
    for text in DMESG, OBJDUMP:
        assert functions(read_dump(framed(text, "", remark))) == functions(read_dump(text))


@pytest.mark.parametrize("width", [60, 72])
def test_rows_of_bytes_that_a_mail_wrapped(read_dump, width):
    wrapped = "\n".join(textwrap.fill(line, width - 2) for line in DMESG.splitlines())
    assert functions(read_dump(framed(wrapped, "> "))) == functions(read_dump(DMESG))


@assembles
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("ret\n", "ret 33 calls later\n"),
        lambda text: framed(text, "", "<-- here"),
        lambda text: framed(text, "", ", the limit"),
        lambda text: framed(text, "`", "`"),
        lambda text: f"{text}\n-- \nAnn\n+49 30 12 34 56\n",
        lambda text: text.replace("-0x", "\N{MINUS SIGN}0x"),
    ],
    ids=["number after ret", "arrow", "comma", "backticks", "signature", "minus sign"],
)
def test_what_surrounds_a_listing_without_bytes(read_dump, change):
    assert functions(read_dump(change(MAIL))) == functions(read_dump(MAIL))


def test_a_reply_may_suggest_instructions_but_not_bring_part_of_a_listing(read_dump):
    quoted, reply = framed(WITH_BYTES, "> "), "\nI would use\n   5: inc %eax\n   7: pop %rax\n\n"
    assert b"".join(functions(read_dump(quoted.replace(">    9:", reply + ">    9:", 1)))) == IMAGE
    assert ">    9:" in quoted
    with pytest.raises(BadInput, match="cut off"):
        read_dump(quoted + reply)


@pytest.mark.parametrize(
    "text", [WITH_BYTES, DMESG, OBJDUMP, MAIL], ids=["bpftool", "dmesg", "objdump", "mail"]
)
def test_two_listings_in_one_are_refused_as_that(read_dump, text):
    with pytest.raises(BadInput, match="two listings side by side"):
        read_dump("".join(f"{line.expandtabs():80} | {line}\n" for line in text.splitlines()))
    with pytest.raises(BadInput, match="a diff of two listings"):
        read_dump(framed(text, "> -") + framed(text, "> +"))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"Content-Transfer-Encoding: base64\nTo: x\n\n" + base64.encodebytes(text.encode()),
        lambda text: quopri.encodestring(text.encode(), quotetabs=True),
        lambda text: f"1: add a test\n2: add 2 more\n{text}\nWhy this?\n  1e: call 0x64\n",
        lambda text: text.replace("%rbp\n", "%rbp\n\n50 percent of the time goes here?\n\n"),
        lambda text: f"   0: (b7) r0 = 0\n       b7 00 00 00 00 00 00 00\n   1: (95) exit\n{text}",
        lambda text: f'{{"level": "info"}}\nCPU 1: 42 events\n{text}',
        lambda text: text.upper(),
        lambda text: re.sub(r"(?m)^ +(\w+):", lambda found: f"0x{found[1]:0>16}", text),
        lambda text: "\n" * 200_000 + text,
        lambda text: "".join(json.dumps({"log": line}) + "\n" for line in text.splitlines(keepends=True)),
        lambda text: json.dumps({"rc": 0, "stdout": text}),
        lambda text: framed(text.replace("\t", "#011"), "Mar  4 09:12:41 edge1 loader: "),
    ],
    ids=[
        "base64",
        "quoted-printable",
        "prose",
        "interjection",
        "bytecode too",
        "log",
        "upper case",
        "no colon",
        "blank",
        "JSON log",
        "JSON string",
        "rsyslog",
    ],
)
def test_what_surrounds_a_listing(read_dump, change):
    assert b"".join(functions(read_dump(change(WITH_BYTES)))) == IMAGE


@assembles
def test_bpftools_default_output_gives_the_kernels_bytes(read_dump):
    expected = functions(read_recording(LISTINGS / "operations.bin"))
    assert list(map(comparable, functions(read_dump(OPERATIONS)))) == list(map(comparable, expected))
    for file in ("subprog-libbfd.txt", "subprog-llvm.txt", "indirect-llvm.txt"):
        text = (DUMPS / file).read_text()
        assert functions(read_dump(without_bytes(text))) == functions(read_dump(text))


@assembles
@pytest.mark.parametrize(
    "tool",
    [
        "objdump",
        "objdump -Msuffix",
        "objdump -Mintel",
        "llvm-objdump",
        "llvm-objdump -Mintel --print-imm-hex",
    ],
)
def test_every_disassembler_and_syntax_gives_back_every_byte(tmp_path, tool):
    codes = [
        bytes(function.code)
        for name in shipped.names()
        for shape in shipped.load(name).shapes.values()
        for programs in (shape.filled, shape.empty)
        for function in programs[:2][-1].functions
    ] + functions(read_recording(LISTINGS / "operations.bin"))
    source = "".join(f'.section .text.{n},"ax"; .byte {",".join(map(str, c))}\n' for n, c in enumerate(codes))
    subprocess.run(["as", "-o", tmp_path / "all.o"], input=source.encode(), check=True)
    for option in ([], ["--no-show-raw-insn"]):
        text = subprocess.check_output([*tool.split(), "-d", *option, tmp_path / "all.o"], text=True)
        found = parse_text(text, "all")
        assert [bytes(each.code) for each in found] == codes
        assert {function.warnings is None for function in found} == {not option}


@assembles
def test_offsets_with_kernel_addresses_as_targets(read_dump):
    """With one branch, only the absence of dead code says where the function starts."""

    def moved(text):
        return re.sub(r"(j\w+ +)0x(\w+)", lambda m: f"{m[1]}{0xFFFFFFFFC0311A64 + int(m[2], 16):#x}", text)

    recording = read_dump(moved(MAIL))
    assert functions(recording) == functions(read_dump(MAIL))
    assert "a wrong branch offset might not show" in recording.reconstructed
    anywhere = "0: push %rbp\n1: mov %rsp,%rbp\n4: je 0x8\n6: xor %eax,%eax\n8: leave\n9: ret\n"
    with pytest.raises(BadInput, match="could lead to several places"):
        read_dump(moved(anywhere))


@assembles
def test_a_reconstruction_stays_marked(read_dump):
    recording = read_dump(saved.encode(read_dump(MAIL)))
    assert "reconstructed" in summary.origin(recording)
    assert summary.dump_document(recording)["kernel"]["reconstructed"] is True
    document = summary.diff_document(diff(shipped.load("v5.10"), recording))
    assert (document["a"]["reconstructed"], document["b"]["reconstructed"]) == (False, True)
    assert "reconstructed" in document["notes"][0]


@assembles
@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (
            "    10: mov    %rbx,%rdi\n",
            "",
            "`mov %rdi,%rbx` on line 13 takes 3 bytes, but the next address is 6",
        ),
        ("    10: mov    %rbx,%rdi\n", "    [...]\n", "left out between lines 13 and 15"),
        ("     0: nopl   0x0(%rax,%rax,1)\n", "", "the start of its function is missing"),
        ("    49: ret\n", "", "without a return"),
        ("%rdi,%rbx", "%rdi,%ebx", "`mov %rdi,%ebx` on line 13 of"),
        ("%rdi,%rbx", "%rdi,\n%rbx", "the next address is 4 further on"),
        ("ja     0x42", "ja     0x43", "leads to no instruction"),
        (
            "    28: cmp    $0x20,%eax",
            "-   28: cmp    $0x20,%eax\n+   28: cmp    $0x21,%eax",
            "a diff of two",
        ),
    ],
)
def test_a_refusal_gives_the_true_reason(read_dump, old, new, reason):
    with pytest.raises(BadInput, match=re.escape(reason)):
        read_dump(MAIL.replace(old, new))


def test_without_an_assembler(read_dump, monkeypatch):
    monkeypatch.setenv("TCPROF_AS", "/nowhere/as")
    with pytest.raises(CannotMeasure, match="apt install binutils"):
        read_dump(MAIL)


@settings(max_examples=60)
@given(st.data())
def test_a_listing_that_lost_or_repeats_a_line_is_never_misread(read_dump, data):
    file = data.draw(st.sampled_from(["mail-quoted.txt", "objdump-raw-image.txt", "dmesg-jit-enable-2.txt"]))
    lines = (LISTINGS / file).read_text().splitlines(keepends=True)
    expected = functions(read_dump("".join(lines)))
    at = data.draw(st.integers(0, len(lines) - 1))
    lines[at] *= data.draw(st.sampled_from([0, 2]))
    try:
        assert functions(read_dump("".join(lines))) == expected
    except BadInput as error:
        assert "cut off" in error.message or "does not start" in error.message


def test_a_syntax_may_be_given_by_its_name():
    document = summary.dump_document(shipped.load("v5.10"), syntax="att", full=True)
    assert "push %rbp" in json.dumps(document["functions"])
