"""Time `tcprof flame` against inferno on 200,000 distinct stacks, and on a tenth of them.

inferno comes from `cargo install inferno`. It only draws: tcprof also writes the folded stacks and a table.
"""

import random
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import TCPROF, Argv, peak_memory_mb, report, wall_time

from tcprof_core import tools

STACKS = 200_000
RUNS = 3
_NAMES = [f"{('tcp', 'ip', 'sk', 'dev')[n % 4]}_function_{n}" for n in range(3000)]


def stacks(count: int, *, spread: float) -> Iterator[list[str]]:
    """Generate stacks of 8 to 24 calls. A function has a few usual callees, and `spread` says how few."""
    rng = random.Random(1)
    seen = set()
    while len(seen) < count:
        path = [0]
        for _ in range(rng.randint(8, 24)):
            path.append((31 * path[-1] + 1 + int(rng.expovariate(1 / spread))) % len(_NAMES))
        if (key := hash(tuple(path))) not in seen:
            seen.add(key)
            yield [_NAMES[index] for index in path]


def write_folded(path: Path, count: int, *, spread: float) -> Path:
    with path.open("w") as stream:
        stream.writelines(
            f"{';'.join(s)} {1 + n % 100}\n" for n, s in enumerate(stacks(count, spread=spread))
        )
    return path


def write_script(path: Path, folded: Path) -> Path:
    lines = {name: f"\tffffffff81{n:06x} {name}+0x1c ([kernel.kallsyms])\n" for n, name in enumerate(_NAMES)}
    with folded.open() as source, path.open("w") as stream:
        for n, line in enumerate(source):
            stack, weight = line.split()
            chain = "".join(map(lines.__getitem__, reversed(stack.split(";"))))
            stream.write(f"app  4120 [002] {n / 1000:12.6f}: {weight:>10} cycles: \n{chain}\n")
    return path


def flame(path: Path) -> Argv:
    return [TCPROF, "flame", path, "--force", "-o", path.with_name("out.svg")]


def beside_inferno(what: str, path: Path, theirs: str) -> None:
    if not tools.find("inferno-flamegraph"):
        report(f"{what}: flame, s (no inferno on PATH)", wall_time(flame(path), runs=RUNS))
        return
    pairs = [(wall_time(flame(path)), wall_time(["sh", "-c", theirs, path])) for _ in range(RUNS)]
    report(f"{what}: flame, s", statistics.median(ours for ours, _ in pairs))
    report(f"{what}: flame / inferno, time", statistics.median(x / y for x, y in pairs), at_most=2)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="flame-benchmark-") as name:
        folder = Path(name)
        large = write_folded(folder / "large.txt", STACKS, spread=0.8)
        report("peak memory for 200,000 stacks, MB", peak_memory_mb(flame(large)), at_most=300)
        small = write_folded(folder / "small.txt", STACKS // 10, spread=0.8)
        growth = wall_time(flame(large)) / wall_time(flame(small))
        report("time for ten times the stacks, ratio", growth, at_most=10)
        beside_inferno("folded, long common callers", large, 'inferno-flamegraph "$0"')
        in_order = folder / "sorted.txt"
        subprocess.run(["sort", "-o", in_order, large], env={"LC_ALL": "C"}, check=True, timeout=60)
        beside_inferno("the same, sorted as `fold` writes it", in_order, 'inferno-flamegraph "$0"')
        bushy = write_folded(folder / "bushy.txt", STACKS, spread=20)
        beside_inferno("folded, few common callers", bushy, 'inferno-flamegraph "$0"')
        script = write_script(folder / "script.txt", large)
        beside_inferno("perf script text", script, 'inferno-collapse-perf "$0" | inferno-flamegraph')


if __name__ == "__main__":
    main()
