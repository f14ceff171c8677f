"""Which guest a KERNEL is traced in."""

import os
import re
from pathlib import Path

from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels.guest.boot import Guest
from tcprof_kernels.guest.qemu import EMULATED_CPU
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Kernel
from tcprof_kernels.spec import open_kernel

_CPUINFO, _CMDLINE = Path("/proc/cpuinfo"), Path("/proc/cmdline")
#: QEMU's models, newest first, each with its vendor and a feature that came with it.
_MODELS = (
    ("AuthenticAMD", "vaes", "EPYC-Milan"),
    ("AuthenticAMD", "clwb", "EPYC-Rome"),
    ("AuthenticAMD", "clflushopt", "EPYC"),
    ("HygonGenuine", "clflushopt", "Dhyana"),
    ("GenuineIntel", "vaes", "Icelake-Server-noTSX"),
    ("GenuineIntel", "avx512_vnni", "Cascadelake-Server-noTSX"),
    ("GenuineIntel", "clflushopt", "Skylake-Client-noTSX-IBRS"),
)
#: Under emulation the kernel may fail to calibrate the TSC, or come to distrust it, and would then
#: run other code to read the time. At 1 GHz, a tick and a nanosecond are both one instruction.
_STEADY_CLOCK = ("tsc=reliable", "tsc_early_khz=1000000", "clocksource=tsc")
#: Some of the kernel's copies branch on the addresses of their buffers, which may lie on its stack.
_STEADY_STACK = "randomize_kstack_offset=off"
#: The runner holds interrupts back during a run, through the APIC's registers in /dev/mem.
_OPEN_APIC = ("iomem=relaxed", "nox2apic")
#: A replay maps the kernel's addresses into a process, which has 47 bits for them.
_FOUR_LEVELS = "no5lvl"
_IMAGES = ("/boot/vmlinuz-{}", "/lib/modules/{}/vmlinuz")
#: The boot parameters that change which code a packet runs.
_SHAPING = re.compile(
    r"(mitigations|nospectre_v\d|spectre_v2|spectre_bhi|retbleed|spec_rstack_overflow|"
    r"indirect_target_selection|preempt|ibt|cfi|init_on_alloc|init_on_free)(=[\w,]+)?"
)


def model_like(cpuinfo: str | None = None) -> str:
    """Choose QEMU's CPU model that is most like this CPU, or like the one that `cpuinfo` describes."""
    words = set((_CPUINFO.read_text() if cpuinfo is None else cpuinfo).partition("\n\n")[0].split())
    return next((model for vendor, flag, model in _MODELS if {vendor, flag} <= words), EMULATED_CPU)


def guest_for(kernel: Kernel, cpu: str) -> Guest:
    """Make the guest in which to trace a kernel, which must have been opened with that CPU model."""
    if cpu == "host":
        raise BadInput(
            "a trace is made under emulation, which has no CPU model named host",
            f"Leave --cpu out to get {model_like()}, which is like this CPU.",
        )
    if isinstance(kernel, Host):
        kernel = _like_host(cpu)
    if isinstance(kernel, Guest):
        return kernel.for_stepping([*_STEADY_CLOCK, _STEADY_STACK, *_OPEN_APIC, _FOUR_LEVELS])
    raise BadInput(
        f"{kernel.label} cannot be traced where it runs, because a trace needs an emulated guest",
        "Copy its /boot/vmlinuz-$(uname -r) here, and name that file.",
    )


def _like_host(cpu: str) -> Guest:
    images = [pattern.format(os.uname().release) for pattern in _IMAGES]
    words = [word for word in _CMDLINE.read_text().partition(" -- ")[0].split() if _SHAPING.fullmatch(word)]
    for image in images:
        if os.access(image, os.R_OK) and isinstance(
            guest := open_kernel("@".join([image, *words]), cpu=cpu), Guest
        ):
            guest.label = "host"
            return guest
    if locked := next((image for image in images if Path(image).exists()), None):
        raise CannotMeasure(
            f"tracing host boots its image in a guest, and you may not read {locked}",
            f"Copy it with `sudo install -m 644 {locked} .`, and name the copy in place of host.",
        )
    raise CannotMeasure(
        f"tracing host boots its image in a guest, and there is no {' or '.join(images)}",
        "Name this kernel's vmlinuz, .deb or build tree, or a near kernel such as debian:trixie.",
    )
