"""Time a snapshot of many flows against bpftool's dump, and what the flows add to a trace.

Usage: snapshot.py [FLOWS [KERNEL]]. It compares that many flows, by default a million, with a tenth as many.
The tests' router is loaded into this kernel, inside namespaces of its own. Needs root.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from boot import PLAIN_COMMAND_LINE, bare_command
from harness import TCPROF, Argv, report, wall_time

from tcprof_bpf import build
from tcprof_core import tools

PROGRAMS = Path(__file__).parents[1] / "bpf/tests/programs"
ROUTER = PROGRAMS / "router.bpf.c"
#: Runs a command, and prints the peak of its own memory, which leaves out the guest's.
OWN_MEMORY = (
    "import resource, sys; from tcprof import main; status = main.execute(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss); sys.exit(status)"
)
#: bpftool's dump of more flows than this would fill a disk.
MOST_DUMPED = 1_000_000


def take(folder: Path, flows: int, *, dump: bool) -> tuple[float, float]:
    """Write the snapshot `folder`/FLOWS. Return its seconds, and with `dump` those of bpftool."""
    loader = build.compile_with_libbpf(PROGRAMS / "router_loader", (), "loader")
    script = 'mount -t bpf bpf pins; sh "$1"; "$2" load "$3" pins "$4"; echo; cat'
    words: Argv = [PROGRAMS / "router_loader/network.sh", loader, build.compile_bpf(ROUTER), str(flows)]
    pipe = subprocess.PIPE
    argv: Argv = ["unshare", "-mn", "sh", "-ec", script, "sh", *words]
    with tools.spawn(argv, cwd=folder, stdin=pipe, stdout=pipe) as holder:
        assert holder.stdout and holder.stdout.readline()
        inside = ["nsenter", "-m", "-n", "-w", "-t", str(holder.pid)]
        options: Argv = ["--dev", "eth0", "--object", words[2], "-o", str(flows), "--force"]
        snapshot_s = wall_time([*inside, TCPROF, "snapshot", *options], runs=3)
        if not dump:
            return snapshot_s, 0
        bpftool = tools.require("bpftool", "compare with")
        dumping: Argv = ["sh", "-c", '"$0" map dump -j pinned pins/flows >dump.json', bpftool]
        return snapshot_s, wall_time([*inside, *dumping])


def cost(*words: str | Path) -> tuple[float, float]:
    """Run a command of tcprof. Return its seconds and its own peak memory in MB."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", OWN_MEMORY, *words], capture_output=True, check=True)
    return time.perf_counter() - start, int(done.stdout.split()[-1]) * 1024 / 1e6


def main(flows: str = "1000000", kernel: str = "debian:bookworm") -> None:
    # QEMU would take over a terminal.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sizes = few, some, many = 1, int(flows) // 10, int(flows)
    dumped = many if many <= MOST_DUMPED else some
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "pins").mkdir()
        taken = {size: take(folder, size, dump=size == dumped) for size in sizes}
        commands: dict[int, Argv] = {
            size: ["trace", kernel, "--setup", folder / f"{size}/setup.toml"] for size in sizes
        }
        # The first of each may have to boot a guest of its size, so the middle one of the rest counts.
        traced = {size: sorted([cost(*commands[size]) for _ in range(4)][1:])[1] for size in sizes}
        read_s, read_mb = cost(
            *("trace", kernel, "--dry-run", "--setup", folder / f"{dumped}/setup.toml"),
            *("--map", f"connections_by_flow={folder / 'dump.json'}"),
        )
        dump_mb = (folder / "dump.json").stat().st_size / 1e6
        boot_s = wall_time([*bare_command(kernel, folder)[:-1], PLAIN_COMMAND_LINE])
    snapshot_s, dump_s = taken[dumped]
    report(f"snapshot of {dumped:,} flows, the whole command, s", snapshot_s)
    report("bpftool map dump -j / that", dump_s / snapshot_s, at_least=5)
    report(
        f"snapshot's time per flow at {many:,} / at {some:,}",
        taken[many][0] / taken[some][0] / 10,
        at_most=1.25,
    )
    added = {size: traced[size][0] - traced[few][0] for size in (some, many)}
    report(f"what {dumped:,} flows add to a trace, s", added[dumped])
    report("that / plain bare boot", added[dumped] / boot_s, at_most=3)
    report("memory beside the guest, MB", traced[dumped][1], at_most=500)
    report(f"added time per flow at {many:,} / at {some:,}", added[many] / added[some] / 10, at_most=1.25)
    report(f"memory per flow at {many:,} / at {some:,}", traced[many][1] / traced[some][1] / 10, at_most=1.25)
    report(f"reading bpftool's dump of {dump_mb:.0f} MB, s", read_s)
    report("its peak memory, MB", read_mb, at_most=500)


if __name__ == "__main__":
    main(*sys.argv[1:])
