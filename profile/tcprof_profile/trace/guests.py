"""Which guest a KERNEL is traced in."""

import os
from dataclasses import replace
from pathlib import Path

from tcprof_core.documents.facts import LAST_FIXED_WORD
from tcprof_core.documents.machine import SavedMachine
from tcprof_core.documents.trace import Trace
from tcprof_core.errors import BadInput, CannotMeasure
from tcprof_kernels import describe
from tcprof_kernels.guest.boot import Guest
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Kernel
from tcprof_kernels.spec import open_kernel
from tcprof_profile.trace import likeness
from tcprof_profile.trace.likeness import Likeness

#: Under emulation the kernel may fail to calibrate the TSC, or come to distrust it, and would then
#: run other code to read the time. At 1 GHz, a tick and a nanosecond are both one instruction.
_STEADY_CLOCK = ("tsc=reliable", "tsc_early_khz=1000000", "clocksource=tsc")
#: With another timer to hold the TSC against, the kernel may find it a millionth off, and then miscounts.
_NO_OTHER_CLOCK = ("hpet=disable", "pmtmr=0")
#: Some of the kernel's copies branch on the addresses of their buffers, which may lie on its stack.
_STEADY_STACK = "randomize_kstack_offset=off"
#: The runner holds interrupts back during a run, through the APIC's registers in /dev/mem.
_OPEN_APIC = ("iomem=relaxed", "nox2apic")
#: A kernel that finds one CPU drops its `lock` prefixes, and a replay would then be too fast.
_KEEP_LOCKS = "noreplace-smp"
#: The last word turns five-level paging off: a replay maps the kernel's addresses into 47 bits.
_FIXED_WORDS = (*_STEADY_CLOCK, *_NO_OTHER_CLOCK, _STEADY_STACK, *_OPEN_APIC, _KEEP_LOCKS, LAST_FIXED_WORD)
_IMAGES = ("/boot/vmlinuz-{}", "/lib/modules/{}/vmlinuz")


def choose_likeness(
    cpu: str | None, baseline: Trace | None, machine: SavedMachine | None, *, is_host: bool = False
) -> Likeness:
    """Choose what a guest is to be like: the baseline's guest, else the user's machine, else this one.

    A `cpu` replaces the model. It also brings its own mitigations, unless the user named a machine.
    This machine's other boot words apply only if the kernel to trace `is_host`.
    """
    if baseline and cpu in (None, baseline.kernel.guest_cpu):
        return likeness.of_trace(baseline)
    if machine:
        like = likeness.of_machine(machine.name, machine.kernel)
    else:
        like = likeness.of_machine("this machine", describe.this_host())
        like = replace(like, words=like.words if is_host else ())
    if cpu == "host":
        raise BadInput(
            "a trace is made under emulation, which has no CPU model named host",
            f"Leave --cpu out to get {like.model}, which is like {like.name}.",
        )
    if cpu:
        return replace(like, model=cpu, mitigations=like.mitigations if machine else None)
    return like


def guest_for(kernel: Kernel, like: Likeness) -> Guest:
    """Make the guest in which to trace a kernel."""
    if isinstance(kernel, Host):
        kernel = _like_host()
    if not isinstance(kernel, Guest):
        raise BadInput(
            f"{kernel.label} cannot be traced where it runs, because a trace needs an emulated guest",
            "Copy its /boot/vmlinuz-$(uname -r) here, and name that file.",
        )
    settings = like.settings(kernel.settings, lambda: kernel.image.release)
    settings = replace(settings, words=(*_FIXED_WORDS, *settings.words))
    return kernel.for_stepping(like.model, settings, () if like.keeps_fsrm else ("fsrm",))


def _like_host() -> Guest:
    images = [pattern.format(os.uname().release) for pattern in _IMAGES]
    for image in images:
        if os.access(image, os.R_OK) and isinstance(guest := open_kernel(image), Guest):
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
