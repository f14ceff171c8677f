"""The README's two investigations, against the published method's time, and against another installation.

`--against TCPROF` names the `tcprof` of release 22b0d1d. Each investigation should take at most half of its
time, and reach the same verdicts. That adds about a minute.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import PUBLISHED_RUNS, TCPROF, report, wall_time

CHAINS, PACKETS = ("v5.9", "v5.10"), ("balancer-6.1", "balancer-6.12")


def shown(tcprof: str, command: str, file: Path) -> Any:
    done = subprocess.run([tcprof, command, file, "--json"], check=True, capture_output=True)
    return json.loads(done.stdout)


def verdicts(tcprof: str, folder: Path) -> dict[str, object]:
    """Give the slower side, the causes of the gap, and whether each packet's tail calls cost time."""
    explained = shown(tcprof, "explain", folder / "explanation-1.json")
    return {
        "slower": explained["slower"],
        "causes": [finding["hazard"] for finding in explained["findings"]],
        "tail calls": [packet["tail_calls"]["verdict"] for packet in explained.get("packets") or ()],
    }


def against_published(folder: Path, seconds: float) -> None:
    # A replay's loop costs less than the kernel's, so this understates the published method's time.
    depths = shown(TCPROF, "show", folder / "replay.json")["results"][1]["depths"]
    published = sum(depth["ns"]["value"] for depth in depths) * PUBLISHED_RUNS / 1e9
    what = f"published method for v5.10 ({published / 60:.0f} min) / investigate ({seconds:.0f} s)"
    report(what, published / seconds, at_least=100)


def main() -> None:
    other = sys.argv[sys.argv.index("--against") + 1] if "--against" in sys.argv else None
    for kernels in (CHAINS, PACKETS) if other else (CHAINS,):
        with tempfile.TemporaryDirectory() as parent:
            ours, theirs = Path(parent, "ours"), Path(parent, "theirs")
            seconds = wall_time([TCPROF, "investigate", *kernels, "-o", ours])
            if kernels == CHAINS:
                against_published(ours, seconds)
            if other:
                before = wall_time([other, "investigate", *kernels, "-o", theirs])
                what = f"{' '.join(kernels)}: this tcprof ({seconds:.1f} s) / the other ({before:.1f} s)"
                report(what, seconds / before, at_most=0.5)
                now, then = verdicts(TCPROF, ours), verdicts(other, theirs)
                # That release cannot test a packet's mitigations, so it may find no cause where there is one.
                is_same = then in (now, now | {"causes": []})
                print(f"  {'the same verdicts' if is_same else 'MISSED'}: {now}, and before {then}")


if __name__ == "__main__":
    main()
