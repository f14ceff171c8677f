"""Inputs for the tests of what is released. None is made with a module of tcprof."""

import json
import subprocess
from pathlib import Path

import pytest

from testkit.paths import JIT_SAMPLES

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def own_object(tmp_path_factory):
    path = tmp_path_factory.mktemp("object") / "two_calls.o"
    flags = "-O2", "-g", "-target", "bpf", "-I/usr/include/x86_64-linux-gnu"
    subprocess.run(["clang", *flags, "-c", HERE / "two_calls.bpf.c", "-o", path], check=True, timeout=120)
    return path


@pytest.fixture
def timed(tmp_path):
    """`timed(8)` saves the sample measurement with made-up rounds of 8 ns a call, give or take 1%."""

    def make(cost, control=12):
        document = json.loads((HERE.parent / "formats/tcprof-measurement-1.json").read_text())
        del document["sha256"]
        document["series"][0]["rounds"] = [
            {
                "batches": [[depth, 1000, 40 + cost * luck * depth, {}] for depth in (1, 17, 33)],
                "control_ns": control,
            }
            for luck in (0.99, 1.01, 1.0, 0.995, 1.005, 0.992, 1.008, 1.0)
        ]
        path = tmp_path / f"{cost}-{control}.json"
        path.write_text(json.dumps(document))
        return path

    return make


@pytest.fixture
def broken():
    """A recording of a kernel whose JIT leaves out the bounds check."""
    return JIT_SAMPLES / "patched/c-no-bounds.json"
