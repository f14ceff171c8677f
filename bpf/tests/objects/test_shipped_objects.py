"""Objects as projects ship them, and the kernel's own tail call selftests."""

import gzip
import re
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcprof_bpf import build
from tcprof_bpf.objects.preparing import declared
from tcprof_bpf.workload import MapShape
from tcprof_core import tools
from tcprof_core.documents.recording import Slot
from tcprof_core.errors import BadInput
from testkit.paths import PROGRAMS, ROOT

#: Each has the chain first -> calls[2] = middle -> calls[7] = last.
CHAINS = [("tagged",), ("legacy",), ("legacy", "-g0"), ("unsized",)]


def compiled(name, *flags):
    return build.compile_bpf(PROGRAMS / f"{name}.bpf.c", ["-Wno-unused-parameter", *flags])


@pytest.mark.parametrize("source", CHAINS, ids="".join)
def test_slots_are_found_by_each_convention(source):
    found = declared.read(compiled(*source))
    assert set(found.slots) == {Slot("calls", 2, "middle"), Slot("calls", 7, "last")}
    assert set(found.programs.values()) == {"xdp" if source == ("unsized",) else "sched_cls"}


def test_a_tag_beyond_the_array_is_reported():
    notes = declared.read(compiled("tagged")).notes
    assert "beyond is not put in calls[8], as the object asks, because calls has 8 slots." in notes


@pytest.mark.parametrize("debug", ["-g", "-g0"])
def test_legacy_maps_keep_their_shapes(debug):
    assert declared.read(compiled("legacy", debug)).maps == {
        "hits": declared.DeclaredMap("hash", 4, 8, 100, flags=1),
        "calls": declared.DeclaredMap("prog_array", 4, 4, 8, flags=0),
    }


def test_maps_get_sizes_that_hold_every_constant_key():
    found = declared.read(compiled("unsized"))
    sizes = {name: each.max_entries for name, each in found.maps.items()}
    assert sizes == {"calls": 5001, "hits": 1024, "events": 256 << 10, "tables": 1024}
    assert all(any(note.startswith(f"{name} has no size") for note in found.notes) for name in sizes)


def test_types_come_from_names_and_contexts():
    found = declared.read(compiled("sections"))
    assert found.programs == {
        "optional": "sched_cls",
        "newer": "sched_cls",
        "by_name": "xdp",
        "by_context": "xdp",
        "misnamed": "sched_cls",
    }
    assert any("early are taken for xdp, by their context, struct xdp_md" in note for note in found.notes)


def test_a_type_that_nothing_tells_is_asked_for():
    opaque = compiled("sections", "-DOPAQUE")
    with pytest.raises(BadInput, match="type of the programs in hook\nAdd --type"):
        declared.read(opaque)
    programs = declared.read(opaque, ["hook=kprobe", "xdp_fallback=socket_filter"]).programs
    assert (programs["opaque"], programs["misnamed"]) == ("kprobe", "socket_filter")
    with pytest.raises(BadInput, match="--type tcp is not a program type"):
        declared.read(opaque, ["tcp"])


def test_an_object_from_before_bpf_had_a_machine_number(tmp_path):
    content = bytearray(compiled("legacy", "-g0").read_bytes())
    content[18:20] = bytes(2)
    (tmp_path / "old.o").write_bytes(content)
    assert declared.read(tmp_path / "old.o").sites == {"last": 0, "middle": 1, "first": 1}


def test_a_hint_fits_its_cause(tmp_path):
    (tmp_path / "packed.o").write_bytes(gzip.compress(compiled("tagged").read_bytes()))
    hints = {
        tmp_path / "packed.o": "gzip\nUnpack",
        compiled("tagged", "-emit-llvm"): "bitcode\nLeave out -emit-llvm",
        compiled("tagged", "-target", "bpfeb"): "big-endian.*\n.*bpfel",
        compiled("tagged", "-g0"): "no BTF.*\n.*with -g",
        Path(sys.executable): "ELF for x64\nIf it is a loader",
    }
    for file, hint in hints.items():
        with pytest.raises(BadInput, match=hint):
            declared.read(file)


@given(st.sampled_from([*CHAINS, ("unlinked",)]), st.data())
def test_damage_anywhere_is_read_or_refused(tmp_path_factory, source, data):
    content = bytearray(compiled(*source).read_bytes())
    for _ in range(4):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.sampled_from([0, 1, 0x7F, 0xFF]))
    file = tmp_path_factory.getbasetemp() / "damaged_anywhere.o"
    file.write_bytes(content)
    try:
        found = declared.read(file)
    except BadInput as error:
        assert error.remedy
    else:
        assert found.sites.keys() == found.programs.keys()


@pytest.mark.guest
@pytest.mark.parametrize("source", CHAINS, ids="".join)
def test_each_chain_loads_with_its_slots_filled(audit_in_guest, source):
    document = audit_in_guest(compiled(*source))
    assert not document["not_loaded"]
    assert all(site["direct"] for site in document["sites"])
    calls = {
        (site["program"], target["index"], target["program"])
        for site in document["sites"]
        for target in site["targets"]
    }
    assert calls - {("middle", 5000, None)} == {("first", 2, "middle"), ("middle", 7, "last")}


@pytest.mark.guest
def test_an_optional_program_and_two_types_on_one_array_are_audited(audit_in_guest):
    document = audit_in_guest(compiled("sections"))
    assert len(document["programs"]) == 5
    sites = {site["program"]: (site["direct"], site["targets"][0]["map"]) for site in document["sites"]}
    assert sites == {"optional": (False, "calls"), "by_name": (True, "calls_xdp")}


@pytest.mark.guest
def test_an_undefined_symbol_stops_only_the_program_that_uses_it(audit_in_guest):
    document = audit_in_guest(compiled("unlinked"))
    assert [site["program"] for site in document["sites"]] == ["whole"]
    assert [(each["program"], each["sites"]) for each in document["not_loaded"]] == [("partial", 1)]
    assert any("uses elsewhere, limit and has no definition" in each for each in document["warnings"])


@pytest.fixture(scope="module")
def selftests(tmp_path_factory):
    """The kernel's tailcall*.c, compiled against the libbpf headers of the same source."""
    script = ROOT / "profile" / "linux-source.sh"
    tree = Path(tools.run(["sh", script], timeout=900).check().text.strip())
    out, uapi = tmp_path_factory.mktemp("selftests"), tree / "tools/include/uapi"
    argv = [sys.executable, tree / "scripts/bpf_doc.py", "--header", "--filename", uapi / "linux/bpf.h"]
    (out / "bpf_helper_defs.h").write_text(tools.run(argv, timeout=60).check().text)
    folder = tree / "tools/testing/selftests/bpf"
    headers = (out, PROGRAMS / "selftests", uapi, tree / "tools/lib", folder)
    flags = ["-w", "-D__TARGET_ARCH_x86", *(f"-I{each}" for each in headers)]
    sources = sorted(folder.glob("progs/tailcall*.c"))
    argv = ["clang", *build.BPF_FLAGS, "-idirafter/usr/include/x86_64-linux-gnu", *flags, "-c", *sources]
    tools.run(argv, timeout=300, cwd=out).check()
    return sorted(out.glob("*.o"))


def tail_calls_by_function(file):
    """As LLVM's disassembler sees them."""
    listing = tools.run(["llvm-objdump", "-d", file], timeout=60).check().text
    counts, function = Counter(), None
    for line in listing.splitlines():
        if label := re.fullmatch(r"[0-9a-f]+ <(?!LBB)(.+)>:", line):
            function = label[1]
        elif "85 00 00 00 0c 00 00 00" in line:
            counts[function] += 1
    return counts


@pytest.mark.guest
def test_the_kernels_selftests_have_the_sites_of_their_bytecode(selftests, audit_in_guest):
    found = {file: declared.read(file) for file in selftests}
    # The others attach to a function, and most of those to one of a program that their test loads first.
    classifiers = [file for file in selftests if set(found[file].programs.values()) == {"sched_cls"}]
    assert {f"tailcall{n}" for n in range(1, 7)} <= {file.stem for file in classifiers}
    for file in set(selftests) - set(classifiers):
        assert sum(found[file].sites.values()) == tail_calls_by_function(file).total(), file.name

    document = audit_in_guest(*classifiers)
    assert not document["not_loaded"]
    for file in classifiers:
        seen = {}
        for program, count in found[file].sites.items():
            name = next(each for each in (f"{file.stem}.{program}", program) if each in document["programs"])
            sites = [site for site in document["sites"] if site["program"] == name]
            assert len(sites) == count, (file.name, program)
            seen.update(Counter(site["function"].rpartition(".")[2] for site in sites))
        assert seen == tail_calls_by_function(file), file.name


def test_legacy_maps_inside_wrapper_types_keep_their_flags():
    assert {
        name: defined.shape for name, defined in declared.read(compiled("wrapped_maps")).maps.items()
    } == {
        "trie": MapShape("lpm_trie", 8, 4, 1024, flags=1),
        "hash": MapShape("hash", 4, 8, 100, flags=1),
        "opaque": MapShape("hash", 4, 8, 100, flags=1),
    }
