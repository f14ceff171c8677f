"""What is known of the kernel and the machine behind a recording or a measurement."""

from typing import Protocol

import msgspec

#: The last of the boot words that every traced guest has. Saved traces depend on its place.
LAST_FIXED_WORD = "no5lvl"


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
    """A kernel's settings and its machine. Empty text and missing keys mean "not known"."""

    release: str
    arch: str = "x86_64"
    cmdline: str = ""
    cpu: str = ""
    cpu_identity: CpuIdentity | None = None
    cpu_count: int | None = None
    #: The features that the kernel sees, as /proc/cpuinfo lists them.
    cpu_flags: str = ""
    #: "tcg" or "kvm" for a guest that tcprof booted, and that guest's `-cpu`.
    accelerator: str = ""
    guest_cpu: str = ""
    #: The release of the QEMU that ran that guest.
    qemu: str = ""
    #: That model's own vendor, where KVM gave the guest the host's instead. Under KVM, `cpu` is the host's.
    replaced_vendor: str = ""
    #: /sys/devices/system/cpu/vulnerabilities, by file name.
    vulnerabilities: dict[str, str] = {}
    #: The sysctls that bear on BPF and perf, by dotted name.
    sysctls: dict[str, str] = {}
    governor: str = ""
    #: The Speculation_Store_Bypass line of a process's /proc/self/status.
    store_bypass: str = ""

    @property
    def emulated(self) -> bool:
        """Whether timings taken on this kernel say nothing about hardware."""
        return self.accelerator == "tcg"

    @property
    def chosen_words(self) -> list[str]:
        """The boot words of a traced guest that came from its user, or from the machine that it is like."""
        return self.cmdline.partition(f" {LAST_FIXED_WORD} ")[2].rpartition("rdinit=")[0].split()


class OnCpu(Protocol):
    """Anything that names the CPU it was measured on, such as `KernelFacts` or a result."""

    @property
    def cpu(self) -> str: ...

    @property
    def cpu_identity(self) -> CpuIdentity | None: ...


def cpu_name(where: OnCpu, *, short: bool = False) -> str:
    """Name a CPU, as in "AMD EPYC (Zen 4: AuthenticAMD family 0x19, model 0x11, microcode 0xa101148)".

    `short` is for a label: "AMD EPYC (Zen 4)".
    """
    name, cpu = where.cpu or "an unknown CPU", where.cpu_identity
    if cpu is None:
        return name
    if short and cpu.microarchitecture:
        return f"{name} ({cpu.microarchitecture})"
    design = f"{cpu.microarchitecture}: " if cpu.microarchitecture else ""
    microcode = f", microcode {cpu.microcode}" if cpu.microcode and not short else ""
    return f"{name} ({design}{cpu.vendor} family {cpu.family:#x}, model {cpu.model:#x}{microcode})"


def same_cpu(a: OnCpu, b: OnCpu) -> bool:
    """Return True unless the two CPUs are known to differ. Older files hold only the model name."""
    designs = {(cpu.vendor, cpu.family, cpu.model) for cpu in (a.cpu_identity, b.cpu_identity) if cpu}
    return a.cpu == b.cpu and len(designs) < 2
