"""Time what 100,000 packets add to a trace, against a bare boot and against ten times as many."""

import os
import random
import struct
import sys
import tempfile
from pathlib import Path

from boot import bare_command
from harness import TCPROF, Argv, peak_memory_mb, report, wall_time

from tcprof_bpf import build
from tcprof_bpf.capture import read_frame

BALANCER = build.PROGRAMS / "balancer"
PACKETS, FLOWS = 100_000, 1000
_SOURCE_PORT = slice(34, 36)


def write_capture(path: Path, packets: int) -> Path:
    """Write the balancer's own packet, each time from one of `FLOWS` ports."""
    frame, rng = bytearray(read_frame(BALANCER / "balancer-packet.hex")), random.Random(1)
    with path.open("wb") as file:
        file.write(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
        for _ in range(packets):
            frame[_SOURCE_PORT] = (1024 + rng.randrange(FLOWS)).to_bytes(2)
            file.write(struct.pack("<4I", 0, 0, len(frame), len(frame)) + frame)
    return path


def main(kernel: str = "debian:trixie", growth: str = "") -> None:
    """With a second argument, also trace ten times as many packets, which takes minutes."""
    # QEMU would take over a terminal.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    built = build.compile_bpf(BALANCER / "balancer.bpf.c")
    one: Argv = [TCPROF, "trace", kernel, "--setup", BALANCER / "balancer.toml", "--object", built]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:

        def of(packets: int) -> Argv:
            capture = write_capture(Path(folder, f"{packets}.pcap"), packets)
            return [*one, "--pcap", capture, "-o", Path(folder, f"{packets}.json"), "--force"]

        # Fetch, compile and save the guest before timing.
        wall_time(one)
        one_s, some_s = wall_time(one), wall_time(of(PACKETS))
        boot_s = wall_time(bare_command(kernel, Path(folder)))
        report(f"{PACKETS:,} packets of {FLOWS:,} flows, over one packet, s", some_s - one_s)
        report("that / bare boot", (some_s - one_s) / boot_s, at_most=3)
        if growth:
            many_s = wall_time(of(10 * PACKETS))
            report(
                "time per packet at ten times that", (many_s - one_s) / (some_s - one_s) / 10, at_most=1.25
            )
            some_mb, many_mb = (peak_memory_mb(of(packets)) for packets in (PACKETS, 10 * PACKETS))
            report("peak memory of the largest process, MB", some_mb)
            report("the same at ten times the packets, over that", many_mb / some_mb, at_most=10)


if __name__ == "__main__":
    main(*sys.argv[1:])
