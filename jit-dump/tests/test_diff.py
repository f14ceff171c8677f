import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tcprof_core.saved import Address, Hex
from tcprof_jit.diff.align import Aligner
from tcprof_jit.diff.changes import diff
from tcprof_jit.image import shipped
from tcprof_jit.image.listing import Image
from tcprof_jit.image.path import call_path
from tcprof_jit.x86.decode import instructions


def functions(recording):
    for shape in recording.shapes.values():
        for program in shape.filled + shape.empty:
            yield from program.functions


def edited(name, old, new, only=None):
    recording = shipped.load(name)
    chosen = [recording.shapes["direct"].filled[only].functions[0]] if only else list(functions(recording))
    assert any(bytes.fromhex(old) in function.code for function in chosen)
    for function in chosen:
        function.code = Hex(function.code.replace(bytes.fromhex(old), bytes.fromhex(new)))
    return recording


def sparing(shift):
    """Move v6.12's code, and give its returns the ITS thunk only in the lower half of a cache line."""
    recording = shipped.load("v6.12")
    [thunk] = [symbol for symbol in recording.symbols if symbol.name == "its_return_thunk"]
    for placed in (*recording.symbols, *functions(recording)):
        placed.address = Address(placed.address + shift)
    for function in functions(recording):
        lines = instructions(function.code, function.address)
        function.code = Hex(
            b"".join(
                b"\xc3\xcc\xcc\xcc\xcc"
                if line.target == thunk.address and line.instruction.ip & 32
                else line.code
                for line in lines
            )
        )
    return recording


def test_returns_that_differ_by_address_alone_are_cosmetic_and_count_the_same():
    result, always = diff(sparing(0), sparing(32)), shipped.load("v6.12")
    assert [name for name, shape in result.shapes.items() if not shape.identical] == []
    subprog = result.shapes["subprog"]
    assert "returns that need the ITS thunk at one address only" in subprog.cosmetic
    paths = subprog.a.path, subprog.b.path, call_path(always, "subprog")
    assert {len(path.steps) for path in paths} == {31, 32}
    assert len({(p.instructions_per_call, p.bytes_per_call, p.taken_branches_per_call) for p in paths}) == 1


def test_a_jit_that_starts_to_spare_returns_has_changed():
    assert not diff(shipped.load("v6.12"), sparing(0)).identical


def test_a_missing_return_thunk_is_a_change_where_its_is_not_claimed():
    sides = sparing(0), sparing(32)
    for side in sides:
        del side.kernel.vulnerabilities["indirect_target_selection"]
    assert not diff(*sides).identical


def test_only_these_shipped_recordings_are_identical():
    recordings = {name: shipped.load(name) for name in shipped.names()}
    pairs = itertools.combinations(recordings, 2)
    assert [(a, b) for a, b in pairs if diff(recordings[a], recordings[b]).identical] == [
        ("v5.5", "v5.9"),
        ("v6.12", "v7.3"),
    ]


def test_retpolines_change_only_the_indirect_shape_once_calls_are_direct():
    shapes = diff(shipped.load("v5.10"), shipped.load("v5.10-noretpoline")).shapes
    assert [name for name, shape in shapes.items() if not shape.identical] == ["indirect"]


@settings(max_examples=8)
@given(
    st.sampled_from(["v5.10", "v6.12"]),
    st.integers(1, 2**24),
    st.integers(0xFFFF888000000000, 0xFFFFC87FFFFFFFFF),
)
def test_addresses_never_differ(name, shift, map_address):
    moved = shipped.load(name)
    for symbol in moved.symbols:
        symbol.address = Address(symbol.address + shift)
    for function in functions(moved):
        function.address = Address(function.address + shift)
        at = function.code.find(b"\x48\xbe") + 2
        if at > 1:
            function.code = Hex(
                function.code[:at] + map_address.to_bytes(8, "little") + function.code[at + 8 :]
            )
    result = diff(shipped.load(name), moved)
    assert result.identical
    assert [shape.cosmetic for shape in result.shapes.values()] == [[]] * len(result.shapes)


@pytest.mark.parametrize(
    ("old", "new", "cosmetic"),
    [
        ("0f1f440000", "6666666690", "nop encodings"),
        ("39561c", "395624", "structure offsets"),
        ("488b4930", "488b4938", "structure offsets"),
        ("8b9794000000", "8b97a8000000", "structure offsets"),
    ],
)
def test_what_the_build_decides_is_cosmetic(old, new, cosmetic):
    result = diff(shipped.load("v5.10"), edited("v5.10", old, new))
    assert result.identical
    assert result.shapes["indirect"].cosmetic == [cosmetic]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("83f820", "83f821"),
        ("8985fcffffff", "8985f8ffffff"),
        ("31c055", "669055"),
        ("b814000000", "b815000000"),
    ],
    ids=["limit", "counter's place", "before the landing point", "after the site"],
)
def test_a_change_anywhere_in_any_link_is_found(old, new):
    shapes = diff(shipped.load("v5.10"), edited("v5.10", old, new, only=20)).shapes
    assert [name for name, shape in shapes.items() if not shape.identical] == ["direct"]


def test_different_bytecode_is_said_and_its_offsets_are_not_cosmetic():
    other = edited("v5.10", "8b9794000000", "8b97a8000000")
    other.shapes["indirect"].bytecode_sha256 = "0" * 64
    shape = diff(shipped.load("v5.10"), other).shapes["indirect"]
    assert (shape.identical, shape.same_bytecode) == (False, False)
    assert "different bytecode" in shape.notes[0]


def test_a_rejected_shape_carries_the_verifiers_reason():
    shape = diff(shipped.load("v5.9"), shipped.load("v5.10")).shapes["subprog"]
    assert shape.a.rejected == "tail_calls are not allowed in programs with bpf-to-bpf calls"
    assert (shape.identical, shape.b.path.instructions_per_call) == (False, 24)


def test_a_branch_to_another_place_is_a_change():
    def listing(distance):
        recording = shipped.load("v5.9")
        function = recording.shapes["direct"].filled[1].functions[0]
        body = bytes.fromhex(f"4885ff 74{distance:02x} 31f6 31c9")
        function.code = Hex(function.code[:0x19] + body + function.code[0x19:])
        return Image(recording, "direct").functions("link1")[0]

    assert [row.a.offset for row in Aligner(None).functions(listing(2), listing(4)) if row.differs] == [0x1C]


CODE = st.lists(st.sampled_from(["50", "58", "31f6", "83c001", "83c002", "4889df"]), max_size=40)


@given(CODE, CODE, st.sampled_from([1, 15]))
def test_alignment_keeps_every_instruction_in_order(a, b, repeats):
    left, right = (list(instructions(bytes.fromhex("".join(side * repeats)))) for side in (a, b))
    rows = Aligner(True).lines(left, right)
    assert [row.a for row in rows if row.a] == left
    assert [row.b for row in rows if row.b] == right
    assert any(row.differs for row in rows) == (a != b)
