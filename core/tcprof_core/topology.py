"""Which of this host's CPUs to time on, its caches, and its PMU. The runner's cpu.h has the same rules."""

from collections.abc import Collection
from pathlib import Path

SYSFS = Path("/sys")
_PMUS = "bus/event_source/devices"


def best_cpu(allowed: Collection[int]) -> int:
    """Choose a CPU to time on. Prefer a big core, and avoid the first core, which takes most interrupts."""
    first = min(allowed)
    big = big_cpus()
    siblings = _cpus(SYSFS / f"devices/system/cpu/cpu{first}/topology/thread_siblings_list")
    return max(sorted(allowed), key=lambda cpu: (cpu in big, cpu not in {first, *siblings}, cpu != first))


def big_cpus() -> set[int]:
    """Return the big cores of a hybrid CPU. The set is empty for any other CPU."""
    return _cpus(SYSFS / _PMUS / "cpu_core/cpus")


def pmu_bits(cpu_id: int) -> int:
    """Return the `config` bits that make a hardware event count on this CPU, and not on big cores only."""
    for listed in (SYSFS / _PMUS).glob("cpu_*/cpus"):
        if cpu_id in _cpus(listed):
            return int(listed.with_name("type").read_text()) << 32
    return 0


def data_caches(cpu_id: int) -> list[int]:
    """Return the bytes of each level of a CPU's data caches, from the first."""
    folders = (SYSFS / f"devices/system/cpu/cpu{cpu_id}/cache").glob("index*/size")
    data = (size for size in folders if size.with_name("type").read_text().strip() != "Instruction")
    return sorted(int(size.read_text().strip().removesuffix("K")) << 10 for size in data)


# The file holds a list such as "0-3,8".
def _cpus(path: Path) -> set[int]:
    parts = path.read_text().strip().split(",") if path.exists() else []
    spans = [part.split("-") for part in parts if part]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}
