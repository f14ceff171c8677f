"""Parse the output of describe.sh into the facts of a kernel and its machine."""

from collections.abc import Mapping
from pathlib import Path

from tcprof_core import tools
from tcprof_core.documents.facts import CpuIdentity, KernelFacts
from tcprof_kernels import microarchitectures

SCRIPT = Path(__file__).with_suffix(".sh")


def this_host() -> KernelFacts:
    return parse(tools.run(["sh", SCRIPT], timeout=60).check().text)


# x86_64
# /proc/sys/net/core/bpf_jit_enable:1
# model name<TAB>: AMD EPYC
# Speculation_Store_Bypass:<TAB>thread vulnerable
def parse(text: str) -> KernelFacts:
    arch, *lines = text.splitlines() or [""]
    pairs = [(key.strip(), value.strip()) for key, _, value in (line.partition(":") for line in lines)]
    values = dict(pairs)

    def below(folder: str) -> dict[str, str]:
        return {k.removeprefix(folder).replace("/", "."): v for k, v in pairs if k.startswith(folder)}

    sysctls = below("/proc/sys/")
    return KernelFacts(
        release=sysctls.pop("kernel.osrelease", ""),
        arch=arch,
        # What follows " -- " is for init, and can hold anything.
        cmdline=values.get("/proc/cmdline", "").partition(" -- ")[0],
        cpu=values.get("model name", ""),
        cpu_identity=_cpu_identity(values),
        cpu_count=sum(key == "model name" for key, _ in pairs) or None,
        cpu_flags=values.get("flags", ""),
        vulnerabilities=below("/sys/devices/system/cpu/vulnerabilities/"),
        sysctls=sysctls,
        governor=values.get("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", ""),
        store_bypass=values.get("Speculation_Store_Bypass", ""),
    )


def _cpu_identity(values: Mapping[str, str]) -> CpuIdentity | None:
    """Identify an x86 CPU. Return None on other architectures, whose /proc/cpuinfo has other keys."""
    family, model, stepping = (
        int(text) if (text := values.get(key, "")).isdecimal() else None
        for key in ("cpu family", "model", "stepping")
    )
    vendor = values.get("vendor_id")
    if not vendor or family is None or model is None:
        return None
    return CpuIdentity(
        vendor=vendor,
        family=family,
        model=model,
        stepping=stepping,
        microcode=values.get("microcode", ""),
        microarchitecture=microarchitectures.name(vendor, family, model, stepping),
    )
