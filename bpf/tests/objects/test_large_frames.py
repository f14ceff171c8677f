"""Frames as large as the kernel's test run takes."""

import re
import struct

import pytest

from tcprof_bpf.objects import path
from tcprof_bpf.objects.choice import ObjectChoice
from tcprof_bpf.objects.compose import from_object
from tcprof_bpf.runner import client as runner
from tcprof_bpf.workload import DEFAULT_PACKET
from tcprof_core.errors import BadInput
from tcprof_kernels.host import Host
from testkit.samples import compiled

BEYOND_ANY_KERNEL = 250_000


def with_frame(folder, entry, size):
    (folder / "frame").write_bytes(DEFAULT_PACKET.ljust(size, b"\0"))
    return from_object(ObjectChoice([compiled("lengths")], entry, packet=folder / "frame"))


def settled(workload):
    with Host().start(runner.needs([workload])) as machine:
        return path.settle(machine, workload, "run")


def test_only_an_xdp_program_with_fragments_takes_a_jumbo_frame(root, tmp_path):
    assert settled(with_frame(tmp_path, "fragments", 9014)).route.returned == 9014
    with pytest.raises(BadInput, match="must have 14 to 3520") as refusal:
        with_frame(tmp_path, "one_buffer", 9014)
    assert "xdp.frags" in refusal.value.remedy


@pytest.mark.parametrize("entry", ["fragments", "classifier"])
def test_the_limit_that_is_named_is_the_kernels(root, tmp_path, entry):
    with pytest.raises(BadInput, match="only on frames of up to") as refusal:
        settled(with_frame(tmp_path, entry, BEYOND_ANY_KERNEL))
    limit = int(re.search(r"(\d+) bytes", refusal.value.message)[1])
    assert settled(with_frame(tmp_path, entry, limit)).route.returned == limit > 3520
    with pytest.raises(BadInput, match=f"up to {limit} bytes"):
        settled(with_frame(tmp_path, entry, limit + 1))


def test_a_captures_frames_beyond_the_limit_are_counted(root, tmp_path):
    sizes = (BEYOND_ANY_KERNEL, 9014)
    records = [struct.pack("<4I", 0, 0, size, size) + DEFAULT_PACKET.ljust(size, b"\0") for size in sizes]
    header = struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 18, 1)
    (tmp_path / "pcap").write_bytes(header + b"".join(records))
    workload = settled(from_object(ObjectChoice([compiled("lengths")], "fragments", pcap=tmp_path / "pcap")))
    assert workload.route.returned == 9014
    assert workload.notes[0].endswith("takes in a test run: 1 of the 2 tried.")
