"""Hold the cold end of a replay against `run --flows 1M`, for the balancer and for a large trie.

Usage: cold.py [KERNEL]. That kernel is traced, by default Debian's newest, and the flows run inside the
host's. The two are different builds, so the error is not the model's alone. Needs root.
"""

import random
import sys
import tempfile
from pathlib import Path

from harness import report

from tcprof import api
from tcprof_analyze.present.numbers import with_margin
from tcprof_bpf import build

HERE, EXAMPLE = Path(__file__).parent, build.PROGRAMS / "balancer"
PREFIXES = FLOWS = 1_000_000


def write_prefixes(path: Path) -> None:
    """Write random host addresses, from the range that flows are drawn from, as `bpftool map dump` does."""
    with path.open("w") as dump:
        for address in random.Random(1).sample(range(1 << 24, 224 << 24), PREFIXES):
            dump.write(f"key: 20 00 00 00 {address.to_bytes(4).hex(' ')}  value: 01 00 00 00\n")


def hold(name: str, kernel: str, choice: api.ObjectChoice) -> None:
    workloads = api.workloads(None, choice)
    [replayed] = api.summarize(api.replay(api.trace([kernel], workloads), budget_s=2))
    settings = api.RunSettings(budget_s=5, flows=api.Flows(counts=[FLOWS]))
    [inside] = api.summarize(api.run(["host"], workloads, settings))
    assert replayed.ns_cold and inside.ns_per_packet
    print(
        f"{name}: replay {with_margin(replayed.ns)} ns warm and {with_margin(replayed.ns_cold)} cold, with "
        f"{sum(row.cold for row in replayed.cache_lines):g} lines evicted, and the "
        f"{replayed.cache_state} end expected; {with_margin(inside.ns_per_packet)} ns in the kernel"
    )
    ratio = replayed.ns_cold.value / inside.ns_per_packet.value
    report(
        f"{name}: cold replay over the kernel ({ratio:.2f}), as a factor", max(ratio, 1 / ratio), at_most=1.5
    )


def main(kernel: str = "debian:sid") -> None:
    balancer, trie = map(build.compile_bpf, (EXAMPLE / "balancer.bpf.c", HERE / "trie.bpf.c"))
    setup, packet = EXAMPLE / "balancer.toml", EXAMPLE / "balancer-packet.hex"
    hold("the balancer", kernel, api.ObjectChoice(balancer, setup=setup, max_entries={"flows": 1 << 21}))
    with tempfile.TemporaryDirectory() as folder:
        write_prefixes(dump := Path(folder, "prefixes.txt"))
        hold("a trie", kernel, api.ObjectChoice(trie, packet=packet, maps={"blocked": dump}))


if __name__ == "__main__":
    main(*sys.argv[1:])
