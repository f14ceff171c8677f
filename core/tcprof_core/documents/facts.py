"""What is known of the kernel and the machine behind a recording or a measurement."""

import msgspec


class KernelFacts(msgspec.Struct, kw_only=True):
    """Empty text and missing keys mean "not known"."""

    release: str
    arch: str = "x86_64"
    cmdline: str = ""
    cpu: str = ""
    cpu_count: int | None = None
    #: "tcg" or "kvm" for a guest that tcprof booted, and that guest's `-cpu`.
    accelerator: str = ""
    guest_cpu: str = ""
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
