"""The runner's C files depend on each other in one direction only, and through their headers."""

import graphlib
import subprocess

import pytest

from tcprof_bpf import build
from tcprof_bpf.runner import client


def dependencies(sources, folder):
    """Compile each file, and map it to the files that define the symbols that it needs."""
    flags = ["-c", "-D_GNU_SOURCE", *build.WARNINGS, *build.own_headers()]
    subprocess.run(["cc", *flags, *sources], cwd=folder, check=True)
    defined_in, needs = {}, {source.stem: set() for source in sources}
    for name in needs:
        listing = subprocess.check_output(["nm", "-g", "-P", folder / f"{name}.o"], text=True)
        for symbol, kind, *_ in map(str.split, listing.splitlines()):
            if kind == "U":
                needs[name].add(symbol)
            else:
                defined_in[symbol] = name
    return {name: {defined_in[symbol] for symbol in needs[name] & defined_in.keys()} for name in needs}


@pytest.fixture(scope="module")
def uses(tmp_path_factory):
    return dependencies(sorted(client.SOURCES.glob("*.c")), tmp_path_factory.mktemp("runner"))


def test_the_files_form_no_cycle(uses):
    graphlib.TopologicalSorter(uses).prepare()
    assert (uses["reply"], uses["support"], uses["main"]) == (set(), {"reply"}, {"commands", "support"})


def test_each_file_that_another_uses_includes_its_own_header(uses):
    for name in set().union(*uses.values()):
        assert f'#include "{name}.h"' in (client.SOURCES / f"{name}.c").read_text()


def test_a_cycle_would_be_seen(tmp_path):
    (tmp_path / "a.c").write_text("extern int b;\nint a(void) { return b; }\n")
    (tmp_path / "b.c").write_text("int a(void), b, (*call)(void) = a;\n")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(dependencies(sorted(tmp_path.glob("*.c")), tmp_path)).prepare()
