"""Time the main job against a bare Python start, and diff-jit's growth with the size of an image.

`--against TCPROF` also times another installation on the 275 kB images, and `--limit` takes the memory of the
largest dumps that are accepted. Each adds about a minute.
"""

import sys
import tempfile
import time
from pathlib import Path

from harness import TCPROF, peak_memory_mb, report, wall_time

MAIN_JOB = [TCPROF, "diff-jit", "v5.9", "v5.10"]
# add rdi, 1; mov [rbp-8], rdi; mov rcx, [rbp-8]; shr rcx, 3
BODY = bytes.fromhex("4883c701 48897df8 488b4df8 48c1e903")


def image(kernel: str, sites: int, body: bytes = BODY * 60) -> bytes:
    """Build an image from that kernel's link1, with its site repeated between stretches of body."""
    # These come late, since the size of this process counts towards a child's peak memory.
    from tcprof_jit.image import shipped
    from tcprof_jit.image.path import call_path

    path = call_path(shipped.load(kernel), "indirect")
    code = b"".join(line.code for line in path.listing.lines)
    start, end = path.site.offset, path.site.end
    return code[:start] + (body + code[start:end]) * sites + code[end:]


def diffed(folder: str, body: bytes, *options: str, tcprof: str = TCPROF) -> tuple[float, float]:
    """Measure the seconds and megabytes of a diff whose one path leads through all of `body`."""
    files = [Path(folder, kernel) for kernel in ("v5.9", "v5.10")]
    for file in files:
        file.write_bytes(image(file.name, 1, body))
    start = time.perf_counter()
    megabytes = peak_memory_mb([tcprof, "diff-jit", *files, *options])
    return time.perf_counter() - start, megabytes


def long_paths(folder: str) -> None:
    large = BODY * (275_000 // len(BODY))
    seconds, megabytes = diffed(folder, large)
    report(f"two 275 kB images ({seconds:.1f} s): peak memory, MB", megabytes, at_most=260)
    if "--against" in sys.argv:
        before = diffed(folder, large, tcprof=sys.argv[sys.argv.index("--against") + 1])
        report(f"the other tcprof's time ({before[0]:.0f} s) / this one's", before[0] / seconds, at_least=15)
        report(f"its memory ({before[1]:.0f} MB) / this one's", before[1] / megabytes, at_least=5)
    longer = diffed(folder, large * 10)[0]
    report(f"time per byte: 2.75 MB ({longer:.1f} s) / 275 kB", longer / seconds / 10, at_most=1.3)
    if "--limit" in sys.argv:
        from tcprof_jit.image.importing import INSTRUCTION_LIMIT

        most = BODY * (INSTRUCTION_LIMIT // 4 - 25)
        seconds, megabytes = diffed(folder, most, "--full", "--json")
        report(f"the limit, --full --json ({seconds:.0f} s): peak memory, MB", megabytes, at_most=2000)


def blank_lines(folder: str) -> None:
    listing = Path(__file__).parents[1].joinpath("jit-dump/tests/dumps/indirect-llvm.txt").read_text()
    path, seconds = Path(folder, "listing"), {}
    for lines in (20_000, 200_000):
        path.write_text("\n" * lines + listing)
        seconds[lines] = wall_time([TCPROF, "dump-jit", path], runs=3)
    report("dump-jit: 200,000 blank lines / 20,000", seconds[200_000] / seconds[20_000], at_most=2)


def main() -> None:
    report("main job: peak memory, MB", peak_memory_mb(MAIN_JOB), at_most=100)
    pairs = [(wall_time(MAIN_JOB), wall_time([sys.executable, "-c", "pass"], runs=3)) for _ in range(21)]
    job, bare = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
    report(f"main job ({job * 1e3:.0f} ms) / python -c pass ({bare * 1e3:.1f} ms)", job / bare, at_most=25)

    with tempfile.TemporaryDirectory() as folder:
        long_paths(folder)
        blank_lines(folder)
        files = [Path(folder, kernel) for kernel in ("v5.9", "v5.10")]
        seconds = {}
        for sites in (1, 250, 1000):
            for file in files:
                file.write_bytes(image(file.name, sites))
            seconds[sites] = wall_time([TCPROF, "diff-jit", *files, "--full"], runs=3)
        growth = (seconds[1000] - seconds[1]) / (seconds[250] - seconds[1]) / 4
        size = files[0].stat().st_size / 1e6
        report(
            f"time per site: 1,000 sites ({size:.1f} MB, {seconds[1000]:.1f} s) / 250 sites",
            growth,
            at_most=1.3,
        )


if __name__ == "__main__":
    main()
