"""What is known of the kernel and the machine behind a recording or a measurement."""

from typing import Protocol

import msgspec


class CpuIdentity(msgspec.Struct, frozen=True, kw_only=True):
    """What CPUID says. A model name such as "AMD EPYC" covers several designs."""

    vendor: str
    family: int
    model: int
    stepping: int | None = None
    microcode: str = ""
    #: Such as "Zen 4". Empty for a CPU that tcprof has no name for.
    microarchitecture: str = ""


class KernelFacts(msgspec.Struct, kw_only=True):
    """Empty text and missing keys mean "not known"."""

    release: str
    arch: str = "x86_64"
    cmdline: str = ""
    cpu: str = ""
    cpu_identity: CpuIdentity | None = None
    cpu_count: int | None = None
    #: "tcg" or "kvm" for a guest that tcprof booted, and that guest's `-cpu`.
    accelerator: str = ""
    guest_cpu: str = ""
    #: That model's own vendor, where KVM gave the guest the host's instead. Under KVM, `cpu` is the host's.
    replaced_vendor: str = ""
    #: /sys/devices/system/cpu/vulnerabilities, by file name.
    vulnerabilities: dict[str, str] = {}
    #: Those that bear on BPF and perf, by dotted name.
    sysctls: dict[str, str] = {}
    governor: str = ""
    #: The Speculation_Store_Bypass line of a process's /proc/self/status.
    store_bypass: str = ""

    @property
    def emulated(self) -> bool:
        """Whether timings taken on this kernel say nothing about hardware."""
        return self.accelerator == "tcg"


class OnCpu(Protocol):
    """Facts, or a result that says which CPU it was measured on."""

    @property
    def cpu(self) -> str: ...

    @property
    def cpu_identity(self) -> CpuIdentity | None: ...


def cpu_name(where: OnCpu, *, short: bool = False) -> str:
    """As in "AMD EPYC (Zen 4: AuthenticAMD family 0x19, model 0x11, microcode 0xa101148)".

    `short` is for a label: "AMD EPYC (Zen 4)".
    """
    name, known = where.cpu or "an unknown CPU", where.cpu_identity
    if known is None:
        return name
    if short and known.microarchitecture:
        return f"{name} ({known.microarchitecture})"
    design = f"{known.microarchitecture}: " if known.microarchitecture else ""
    microcode = f", microcode {known.microcode}" if known.microcode and not short else ""
    return f"{name} ({design}{known.vendor} family {known.family:#x}, model {known.model:#x}{microcode})"


def same_cpu(a: OnCpu, b: OnCpu) -> bool:
    """Whether nothing shows that they are different designs. Older files hold only the model name."""
    designs = {(each.vendor, each.family, each.model) for each in (a.cpu_identity, b.cpu_identity) if each}
    return a.cpu == b.cpu and len(designs) < 2
