"""Sites, roles and paths in the shipped recordings."""

import pytest

from tcprof_core.documents.recording import SHAPES, Symbol
from tcprof_core.saved import Address, Hex
from tcprof_jit.image import description as verdict
from tcprof_jit.image import shipped, thunks
from tcprof_jit.image.listing import Image
from tcprof_jit.image.patching import patch_points
from tcprof_jit.image.path import call_path
from tcprof_jit.x86.decode import instructions
from tcprof_jit.x86.text import Syntax, text

EVERY_SHAPE = [
    (name, shape) for name in shipped.names() for shape in shipped.load(name).shapes if shape in SHAPES
]


# Counted independently, by running whole chains in an emulator.
@pytest.mark.parametrize(
    ("name", "shape", "count", "kind"),
    [
        ("v5.4", "direct", 18, "retpoline-inline"),
        ("v5.4", "indirect", 19, "retpoline-inline"),
        ("v5.4-noretpoline", "direct", 16, "indirect-jmp"),
        ("v5.4-noretpoline", "indirect", 17, "indirect-jmp"),
        ("v5.5", "direct", 8, "direct-jmp"),
        ("v5.5", "indirect", 19, "retpoline-inline"),
        ("v5.9", "direct", 8, "direct-jmp"),
        ("v5.9", "indirect", 19, "retpoline-inline"),
        ("v5.10", "direct", 11, "direct-jmp"),
        ("v5.10", "indirect", 21, "retpoline-inline"),
        ("v5.10", "subprog", 24, "direct-jmp"),
        # Counted by single-stepping a replay. The prologue takes its longer arm for the first of these.
        ("v6.12", "direct", 17, "direct-jmp"),
    ],
)
def test_known_answers(name, shape, count, kind):
    path = call_path(shipped.load(name), shape)
    assert (path.instructions_per_call, path.kind, path.exact) == (count, kind, True)


@pytest.mark.parametrize(("name", "shape"), EVERY_SHAPE)
def test_each_link_has_one_site_whether_filled_or_empty(name, shape):
    recording = shipped.load(name)
    kind = call_path(recording, shape).kind
    unfilled = "direct-nop" if kind == "direct-jmp" else kind
    for filled, expected in ((True, [kind] * 33 + [unfilled]), (False, [unfilled] * 34)):
        sites = list(Image(recording, shape, filled=filled).sites())
        assert [site.kind for _, site in sites] == expected
        assert {listing.index for listing, _ in sites} == {int(shape == "subprog")}


@pytest.mark.parametrize(("name", "shape"), EVERY_SHAPE)
def test_the_prologue_implies_the_landing_point_that_the_jump_names(name, shape):
    recording = shipped.load(name)
    path = call_path(recording, shape)
    main = Image(recording, shape).functions("link1")[0]
    unwinds = any(line.role == "unwind" for line in path.site.lines)
    named = path.site.landing_offset or Image(recording, shape).locate(path.site.transfer.target)[2]
    assert main.lines[main.frame_end if unwinds else main.prologue_end].offset == named == path.landing


def test_roles_of_a_whole_function():
    (listing,) = Image(shipped.load("v5.10"), "indirect").functions("link1")
    assert [(text(line), line.role) for line in listing.lines] == [
        ("nop", "trace hook"),
        ("xor eax, eax", "counter"),
        ("push rbp", "frame"),
        ("mov rbp, rsp", "frame"),
        ("push rax", "counter"),
        ("mov edx, [rdi+0x94]", "key"),
        ("add rdx, 2", "key"),
        ("mov rsi, <map>", "map pointer"),
        ("mov edx, edx", "bounds check"),
        ("cmp [rsi+0x1c], edx", "bounds check"),
        ("jbe out", "bounds check"),
        ("mov eax, [rbp-4]", "counter"),
        ("cmp eax, 0x20", "counter"),
        ("ja out", "counter"),
        ("add eax, 1", "counter"),
        ("mov [rbp-4], eax", "counter"),
        ("mov rcx, [rsi+rdx*8+0x110]", "slot load"),
        ("test rcx, rcx", "slot check"),
        ("je out", "slot check"),
        ("pop rax", "unwind"),
        ("mov rcx, [rcx+0x30]", "target"),
        ("add rcx, 0xb", "target"),
        ("call .5d", "thunk"),
        ("pause", "trap"),
        ("lfence", "trap"),
        ("jmp .56", "trap"),
        ("mov [rsp], rcx", "thunk"),
        ("ret", "thunk"),
        ("mov eax, 1", "body"),
        ("leave", "epilogue"),
        ("ret", "return"),
    ]
    assert text(listing.lines[7], Syntax.ATT) == "movabs $<map>, %rsi"
    site = listing.sites[0]
    assert (site.max_entries_offset, site.slots_offset, site.bpf_func_offset) == (0x1C, 0x110, 0x30)


@pytest.mark.parametrize(
    ("name", "points"),
    [("v5.4", []), ("v5.9", [("nop", "jmp link2")]), ("v5.10", [("jmp out", "nop"), ("nop", "jmp link2")])],
)
def test_patch_points(name, points):
    recording = shipped.load(name)
    found = patch_points(Image(recording, "direct"), call_path(recording, "direct"))
    assert [(text(point.empty), text(point.filled)) for point in found] == points


def test_endbr64_is_on_the_path_and_the_counter_is_behind_a_pointer():
    recording = shipped.load("v6.12")
    path = call_path(recording, "direct")
    assert (text(path.steps[0].line), path.steps[0].line.role) == ("endbr64", "landing pad")
    assert verdict.describe(Image(recording, "direct"), path)["counter"].startswith(
        "8 bytes behind a pointer"
    )


def with_thunk(name="", code=None):
    """v6.1, with its indirect sites jumping to this thunk."""
    recording = shipped.load("v6.1")
    address = Address(call_path(recording, "indirect").site.transfer.target)
    recording.symbols = [Symbol(address=address, name=name, code=code and Hex.fromhex(code))]
    return call_path(recording, "indirect")


@pytest.mark.parametrize(
    ("name", "code", "kind", "thunk"),
    [
        ("__x86_indirect_thunk_rcx", None, "retpoline-thunk", ["call .6", "mov [rsp], rcx", "ret"]),
        ("__x86_indirect_jump_thunk_rcx", None, "retpoline-thunk", ["call .6", "mov [rsp], rcx", "ret"]),
        ("__x86_indirect_its_thunk_rcx", None, "its-thunk", ["jmp rcx"]),
        ("", "ffe1cc", "its-thunk", ["jmp rcx"]),
        ("", "e807000000f3900faee8ebf948890c24c3", "retpoline-thunk", ["call .c", "mov [rsp], rcx", "ret"]),
        ("", None, "unknown-thunk", []),
        ("some_new_thunk", None, "unknown-thunk", []),
    ],
)
def test_thunks_are_known_by_name_or_by_body(name, code, kind, thunk):
    path = with_thunk(name, code)
    assert path.kind == kind
    assert [text(step.line) for step in path.steps if step.line.role == "thunk"] == thunk
    assert path.standard_thunks == ([name] if thunk and not code else [])
    assert (path.instructions_per_call is None) == (not thunk)


def test_a_standard_retpoline_returns_through_the_kernels_return_thunk():
    symbols = [Symbol(address=Address(0x9000), name="__x86_indirect_thunk_rax")]
    symbols.append(Symbol(address=Address(0x1000), name="srso_return_thunk"))
    assert [text(line) for _, line in thunks.Thunks(symbols).run(0x9000)] == [
        "call .6",
        "mov [rsp], rax",
        "jmp srso_return_thunk",
        "call .7",
        "lea rsp, [rsp+8]",
        "ret",
    ]


@pytest.mark.parametrize("name", ["v6.1", "v6.12"])
def test_standard_bodies_do_what_the_recorded_ones_do(name):
    recorded, standard = shipped.load(name), shipped.load(name)
    for symbol in standard.symbols:
        symbol.code = None
    for shape in ("indirect", "subprog"):
        a, b = (
            [s.line.instruction.mnemonic for s in call_path(r, shape).steps] for r in (recorded, standard)
        )
        assert a == b


def test_only_true_targets_and_their_own_bytes_are_kept():
    def symbol(address, name, code):
        return Symbol(address=Address(address), name=name, code=Hex.fromhex(code))

    candidates = [
        symbol(0x100, "thunk", "e801000000 cc 48890c24 e9f1000000 cc 5ec4e7"),
        symbol(0x200, "return", "c3 cc 5ec4e7"),
        symbol(0x300, "helper", "5ec4e7"),
        symbol(0x400, "looked like a target", "5ec4e7"),
    ]
    branches = list(instructions(bytes.fromhex("e9fb000000 e8f6020000")))
    assert [(s.name, s.code and s.code.hex()) for s in thunks.true_targets(branches, candidates)] == [
        ("thunk", "e801000000cc48890c24e9f1000000cc"),
        ("return", "c3cc"),
        ("helper", None),
    ]


def test_a_site_is_found_whatever_its_limit():
    recording = shipped.load("v5.10")
    function = recording.shapes["direct"].filled[1].functions[0]
    function.code = Hex(function.code.replace(bytes.fromhex("83f820"), bytes.fromhex("83f840")))
    assert call_path(recording, "direct").instructions_per_call == 11
