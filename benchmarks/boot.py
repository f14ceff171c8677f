"""Time the recording of a guest against a bare boot and power-off of the same kernel.

The plain bare boot has a usual kernel command line. The tuned one has tcprof's own, which boots sooner.
"""

import os
import statistics
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from harness import TCPROF, report, wall_time

from tcprof.engine import resolve
from tcprof_core import tools
from tcprof_kernels.guest import initramfs, qemu
from tcprof_kernels.guest.boot import Guest
from tcprof_kernels.machine import Needs

ROUNDS = 5
PLAIN_COMMAND_LINE = "console=ttyS0 quiet panic=-1 rdinit=/bin/sh -- /init"


def bare_command(spec: str, folder: Path, files: Mapping[str, Path] | None = None) -> list[str]:
    """Return QEMU's command for a guest that only powers off, unless `files` has another /init."""
    guest = resolve.runnable(spec)
    assert isinstance(guest, Guest)
    with (folder / "initramfs").open("wb") as stream:
        archive = initramfs.Archive(stream)
        archive.device("/dev/console", 5, 1)
        archive.file("/bin/sh", tools.require("busybox", "boot a guest"))
        archive.link("/bin/poweroff", "sh")
        for name, path in {"/init": Path(__file__).with_name("bare-init.sh"), **(files or {})}.items():
            archive.file(name, path)
        archive.finish()
    paths = qemu.Paths(str(guest.image.path), str(folder / "initramfs"), str(folder / "console"), str(folder))
    return qemu.command(paths, guest.processor, guest.settings, Needs.cpus, Needs.memory_mib)


def main(first: str = "debian:bookworm", second: str = "debian:trixie") -> None:
    # QEMU would take over a terminal.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    one = [TCPROF, "dump-jit", first, "--refresh", "--json"]
    other = [TCPROF, "dump-jit", second, "--refresh", "--json"]
    both = [TCPROF, "diff-jit", first, second, "--refresh", "--json"]
    cached = [TCPROF, "dump-jit", first, "--json"]
    # Fetch and compile before timing.
    wall_time(both)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        tuned = bare_command(first, Path(folder))
        plain = [*tuned[:-1], PLAIN_COMMAND_LINE]
        rounds = [
            [wall_time(argv) for argv in (plain, tuned, one, other, both, cached)] for _ in range(ROUNDS)
        ]
        assert "Power down" in (Path(folder) / "console").read_text()
    plain_s, tuned_s, one_s, other_s, both_s, cached_s = map(statistics.median, zip(*rounds, strict=True))
    report(f"plain bare boot and power-off of {first}, s", plain_s)
    report("tuned bare boot and power-off, s", tuned_s)
    report("dump-jit of every shape, the whole command, s", one_s)
    # The search of `verify` may take about as long as a second boot.
    report("dump-jit / plain bare boot", one_s / plain_s, at_most=2.5)
    report("dump-jit / tuned bare boot", one_s / tuned_s)
    report("diff-jit of two guests / recording one after the other", both_s / (one_s + other_s))
    report("dump-jit from the cache, s", cached_s)


if __name__ == "__main__":
    main(*sys.argv[1:])
