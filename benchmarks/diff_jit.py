"""The main job against a bare Python start, and diff-jit's growth with the size of an image."""

import sys
import tempfile
from pathlib import Path

from harness import TCPROF, peak_memory_mb, report, wall_time

MAIN_JOB = [TCPROF, "diff-jit", "v5.9", "v5.10"]
# add rdi, 1; mov [rbp-8], rdi; mov rcx, [rbp-8]; shr rcx, 3
BODY = bytes.fromhex("4883c701 48897df8 488b4df8 48c1e903")


def image(kernel: str, sites: int) -> bytes:
    """That kernel's link1, with its site repeated between stretches of body: a kilobyte for each."""
    from tcprof_jit.image import shipped
    from tcprof_jit.image.path import call_path

    path = call_path(shipped.load(kernel), "indirect")
    code = b"".join(line.code for line in path.listing.lines)
    start, end = path.site.offset, path.site.end
    return code[:start] + (BODY * 60 + code[start:end]) * sites + code[end:]


def main() -> None:
    report("main job: peak memory, MB", peak_memory_mb(MAIN_JOB), at_most=100)
    pairs = [(wall_time(MAIN_JOB), wall_time([sys.executable, "-c", "pass"], runs=3)) for _ in range(21)]
    job, bare = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
    report(f"main job ({job * 1e3:.0f} ms) / python -c pass ({bare * 1e3:.1f} ms)", job / bare, at_most=25)

    with tempfile.TemporaryDirectory() as folder:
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
