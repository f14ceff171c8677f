"""Inputs that several test files make from the samples."""

import struct

import pytest

from tcprof_bpf import build
from tcprof_jit.image.importing import read_recording
from testkit.paths import PROGRAMS


def compiled(name, *flags):
    """Return the object of the sample program NAME.bpf.c. It is compiled once, and then cached."""
    return build.compile_bpf(PROGRAMS / f"{name}.bpf.c", flags)


def write_capture(path, frames):
    """Write Ethernet frames as a pcap file, and return its path."""
    records = (struct.pack("<4I", 0, 0, len(frame), len(frame)) + frame for frame in frames)
    path.write_bytes(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1) + b"".join(records))
    return path


@pytest.fixture(scope="session")
def read_dump(tmp_path_factory):
    """`read_dump(text)` gives the recording that a file of this text, or of these bytes, is read as."""
    path = tmp_path_factory.mktemp("import") / "dump"

    def read(data):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return read_recording(path)

    return read
