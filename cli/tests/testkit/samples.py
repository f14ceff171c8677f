"""Inputs that several test files make from the samples."""

import pytest

from tcprof_bpf import build
from tcprof_jit.image.importing import read_recording
from testkit.paths import PROGRAMS


def compiled(name, *flags):
    """Return the object of the sample program NAME.bpf.c. It is compiled once, and then cached."""
    return build.compile_bpf(PROGRAMS / f"{name}.bpf.c", flags)


@pytest.fixture(scope="session")
def read_dump(tmp_path_factory):
    """`read_dump(text)` gives the recording that a file of this text, or of these bytes, is read as."""
    path = tmp_path_factory.mktemp("import") / "dump"

    def read(data):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return read_recording(path)

    return read
