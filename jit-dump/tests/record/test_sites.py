"""Objects with many sites: their source lines, the gates that judge each, and programs that do not load."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof import main
from tcprof_bpf import build
from tcprof_bpf.bytecode import instructions
from tcprof_bpf.objects.debug_data import origins
from tcprof_core import saved
from tcprof_core.documents.recording import NotLoaded, Recording
from testkit.paths import PROGRAMS

WRAPPED = PROGRAMS / "wrapped.bpf.c"
KNOWN = "--allow-indirect", "trading", "--allow-indirect", "merg*"


def compiled(*flags):
    return build.compile_bpf(WRAPPED, flags)


def line_of(mark):
    return next(n for n, text in enumerate(WRAPPED.read_text().splitlines(), 1) if f"/* {mark} */" in text)


def place(mark):
    return f"wrapped.bpf.c:{line_of(mark)}"


@pytest.fixture(scope="module")
def recordings(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    for name, flags in {"old": [], "new": ["-DNEXT_BUILD"], "unsafe": ["-DUNSAFE"]}.items():
        words = "dump-jit", "host", "--object", compiled(*flags), "--entry", "first", "-o", folder / name
        assert main.execute([str(word) for word in words]) == 0
    return folder


@pytest.mark.parametrize("flags", [(), ("-gdwarf-4",)])
def test_a_site_is_named_by_its_caller_and_a_merged_one_by_its_calls(root, ask, flags):
    _, audit, _ = ask("audit", compiled(*flags), "--no-cost", "--json")
    first = {site["source"]["line"]: site for site in audit["sites"] if site["program"] == "first"}
    # The verifier removes the call that `enabled` guards, which has the key and wrappers of a live one.
    assert first.keys() == {line_of(mark) for mark in ("empty", "live", "taken")}
    assert any("removed 1 tail call as dead code, in first" in each for each in audit["warnings"])
    frames = [frame["function"] for frame in first[line_of("live")]["frames"]]
    assert frames == ["bpf_tail_call_static", "go", "drop", "first"]
    [merged] = [site for site in audit["sites"] if site["program"] == "merged"]
    assert [line["line"] for line in merged["merged"]] == [line_of("one"), line_of("other")]


def test_the_gate_passes_only_allowed_calls(root, ask, command):
    gate = "audit", compiled(), "--no-cost", "--fail-on-indirect"
    status, out, _ = command(*gate, "--allow-indirect", place("one"))
    assert status == 1, "the indirect call of the optional program must count"
    assert out.splitlines()[1] == "6 sites in 4 programs: 4 direct, 2 indirect (1 allowed)."
    assert out.index("Indirect sites") < out.index("Calls") < out.index("Direct sites")
    status, _, error = ask(*gate, *KNOWN, "--allow-indirect", "typo")
    assert status == 0 and "typo matches no indirect site" in error


def test_an_unseen_site_never_passes(recordings, ask):
    gate = "audit", compiled("-DUNSAFE"), "--no-cost", "--fail-on-indirect"
    status, audit, _ = ask(*gate, "--allow-indirect", "jumps", "--json")
    [missing] = audit["not_loaded"]
    assert (status, missing["program"], missing["sites"]) == (125, "unsafe", 1)
    assert "outside of the" in missing["reason"]
    status, out, _ = ask(*gate)
    assert status == 1 and "unsafe (1 tail call): " in out
    unsafe = recordings / "unsafe"
    status, check, error = ask("check", "--baseline", unsafe, unsafe, "--measure", "kind", "--json")
    assert (status, check["regression"], check["unseen"]) == (125, False, True)
    assert "did not load unsafe" in error
    assert ask("bisect", unsafe, unsafe, "--measure", "kind")[0] == 125
    assert ask("diff-jit", unsafe, unsafe, "--json")[1]["identical"] is False


def test_one_site_does_not_hide_behind_another(root, ask):
    words = "check", "--baseline", compiled(), "--object", compiled("-DNEXT_BUILD"), "--measure", "kind"
    status, check, _ = ask(*words, "--json")
    changes = {each["site"]: each["verdict"] for each in check["checks"][1:] if each["verdict"] != "pass"}
    assert status == 1
    assert changes == {
        f"{place('added')} in first": "changed",
        f"{place('turned indirect')} in trading": "regression",
        f"wrapped.bpf.c:{line_of('turned indirect') + 1} in trading": "improvement",
    }
    status, out, _ = ask(*words, "--allow-indirect", place("turned indirect"))
    assert status == 0 and "allowed: direct-jmp -> " in out


def test_sites_keep_their_names_without_dwarf(root, ask, tmp_path):
    for name, flags in {"old.o": [], "new.o": ["-DNEXT_BUILD"]}.items():
        # With its sections under other names, the DWARF is as good as stripped.
        (tmp_path / name).write_bytes(compiled(*flags).read_bytes().replace(b".debug_", b".unused"))
    words = "check", "--baseline", tmp_path / "old.o", "--object", tmp_path / "new.o", "--measure", "kind"
    _, check, _ = ask(*words, "--json")
    worse = [each["site"] for each in check["checks"][1:] if each["verdict"] == "regression"]
    assert worse == [f"{place('turned indirect')} in trading"]


def test_a_baseline_that_left_a_program_out_cannot_clear_it(recordings, ask, tmp_path):
    partial = saved.load(recordings / "old", Recording)
    shape = partial.shapes["object"]
    for programs in shape.filled, shape.empty:
        programs[:] = [each for each in programs if each.name != "trading"]
    shape.not_loaded = [NotLoaded("trading", "no packet gets to it", 2, refused=False)]
    saved.save(tmp_path / "partial", partial, overwrite=False)
    words = "check", "--baseline", tmp_path / "partial", recordings / "old", "--measure", "kind"
    status, _, error = ask(*words)
    assert status == 125 and "dump-jit" in error
    assert ask(*words, "--allow-indirect", "trading")[0] == 0


def test_an_object_where_a_kernel_belongs(ask):
    status, _, error = ask("check", "--baseline", compiled())
    assert status == 128 and "Add --object" in error
    status, _, error = ask("check", "--baseline", compiled(), "--object", compiled(), "--entry=first", "v5.9")
    assert status == 128 and "cannot load" in error
    status, _, error = ask("diff-jit", compiled(), "v5.9")
    assert status == 2 and "is a BPF object" in error


def test_a_diff_groups_sites_and_shows_the_one_that_is_taken(recordings, ask):
    old = recordings / "old"
    shape = ask("diff-jit", old, old, "--json")[1]["shapes"]["object"]
    assert (shape["a"]["site"]["source"]["line"], shape["a"]["site"]["target"]) == (line_of("taken"), "last")
    assert sorted(len(group["sites"]) for group in shape["site_groups"]) == [1, 2, 3]
    assert "direct-nop, only in B" in ask("diff-jit", old, recordings / "new")[1]


def test_a_recording_of_an_object_needs_no_shape(root, ask, tmp_path):
    path = tmp_path / "firewall.json"
    firewall = "--object", build.compile_bpf(PROGRAMS / "firewall.bpf.c"), "--entry", "ethernet"
    assert ask("dump-jit", "host", *firewall, "-o", path)[0] == 0
    for command in ["replay", path], ["explain", path, path], ["compare", path, path]:
        status, out, error = ask(*command, "--budget", "0.2")
        assert status == 0 and "object" in out, error


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=10))
def test_a_call_that_survives_is_never_taken_for_a_dead_one(calls):
    def code(keys):
        blocks = (bytes([0xB7, 3, 0, 0, key, 0, 0, 0]) + bytes([0x85, 0, 0, 0, 12, 0, 0, 0]) for key in keys)
        return instructions.decode(b"".join(blocks))

    alive = [number for number, (_, kept) in enumerate(calls) if kept]
    found = origins.survivors(code(key for key, _ in calls), code(calls[number][0] for number in alive))
    assert all(each in (None, number) for each, number in zip(found, alive, strict=True))
    if len({key for key, _ in calls}) == len(calls):
        assert found == alive
