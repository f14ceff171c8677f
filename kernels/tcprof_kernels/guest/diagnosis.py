"""Explain why a guest did not boot, or died."""

import re

from tcprof_core import files
from tcprof_core.errors import BadInput, CannotMeasure, KernelPanic, TcprofError, last_lines
from tcprof_kernels.fetch.image import KernelImage
from tcprof_kernels.guest import qemu

REQUIRED_OPTIONS = (
    "BLK_DEV_INITRD",
    "BINFMT_ELF",
    "SERIAL_8250",
    "PROC_FS",
    "SYSFS",
    "DEVTMPFS",
    "NET",
    "BPF_SYSCALL",
)
_OPTIONS_REMEDY = "Build it with " + ", ".join(f"CONFIG_{name}=y" for name in REQUIRED_OPTIONS) + "."
_SETTINGS_REMEDY = "Check its @ settings and --cpu. Add @ignore_loglevel for a fuller console."
_MEMORY_REMEDY = "For an object, give the guest more with --memory. Otherwise check its @ settings."
_PANIC = r"Kernel panic - not syncing: (.*)"
#: The fault behind a panic, which itself says only "Fatal exception".
_OOPS = re.compile(r"(BUG: .*|general protection fault.*?(?=: \d{4} )|invalid opcode|int3|stack segment)")
_KVM_REMEDY = "It ran under KVM: try --accel tcg, which emulates the CPU."
_SAME_UNDER_EMULATION = (_OPTIONS_REMEDY, _MEMORY_REMEDY)

# What the console says, what that means, and what to do. The first that matches is the cause.
_SIGNS = (
    (r"^tcprof: (it (?:lacks|has no second) .*)", r"\1", _OPTIONS_REMEDY),
    (r"^tcprof: (.*sysctl.*)", r"\1", "Check its @ settings."),
    (r"^tcprof: (.*)", r"\1", "Check that the modules were built with this kernel."),
    (r"Unable to mount root fs", "it did not unpack its initramfs", _OPTIONS_REMEDY),
    (r"No working init found", "it could not start busybox", _OPTIONS_REMEDY),
    (r"(?i)out of memory|deadlocked on memory", "it ran out of memory", _MEMORY_REMEDY),
    (r"kernel requires .* CPU", "it needs another CPU", "Choose a 64-bit model with --cpu."),
    (_PANIC, r"it panicked: \1", _SETTINGS_REMEDY),
    (r"(.*)\s+-- System halted", r"it halted: \1", "Copy or build the image again."),
)
# The dump of a panic's stack and registers would push its cause out of the last lines.
_DUMP = re.compile(
    r"^\[[ \d.]+\] ( |Call Trace|Code:|(R[A-Z\d]{2}|[CDEFG]S|[CD]R\d): (?!0010:)|Hardware name)"
)

#: QEMU prints this and the registers, and then pauses the guest.
_KVM_ERROR = r"KVM internal error.*|KVM: entry failed.*|kvm run failed.*"
_ROUTINE = re.compile(r"BIOS-(e820|provided)|KASLR|bootconsole|Kernel Offset|reboot: ")


def check_options(image: KernelImage, label: str) -> None:
    """Refuse a kernel whose options show that it cannot work, without waiting for it to fail."""
    if image.config is None:
        return
    lines = {line.strip() for line in files.decode_text(image.config.read_bytes()).splitlines()}
    missing = [f"CONFIG_{name}" for name in REQUIRED_OPTIONS if f"CONFIG_{name}=y" not in lines]
    if missing:
        raise CannotMeasure(
            f"{label} lacks {', '.join(missing)}, says {image.config}",
            f"Build it with {' '.join(f'{name}=y' for name in missing)}.",
        )


def has_stopped(console: str) -> bool:
    """Tell whether the console, or QEMU, shows a failure after which the guest waits for ever."""
    return bool(
        re.search(rf"-- System halted|Unable to boot - |---\[ end Kernel panic|{_KVM_ERROR}", console)
    )


def explain(
    label: str, what: str, console: str, qemu_errors: str, *, slow: bool = False, kvm: bool = False
) -> TcprofError:
    """Make the error for `what` the guest did, such as "hung while it ran perf". `slow` is a late boot."""
    if match := re.search(_KVM_ERROR, qemu_errors):
        return CannotMeasure(f"{label} {what}: {match[0].strip()}", _KVM_REMEDY)
    error = _explain(label, what, console, qemu_errors, slow)
    if kvm and isinstance(error, CannotMeasure) and error.remedy not in _SAME_UNDER_EMULATION:
        error.remedy = f"{_KVM_REMEDY} {error.remedy}"
    return error


def _explain(label: str, what: str, console: str, qemu_errors: str, slow: bool) -> TcprofError:
    console = console.replace("\r", "")
    complaints = "\n".join(line for line in qemu_errors.splitlines() if "warning:" not in line)
    if re.search(r"unable to find CPU model|Property '.*-cpu\..*' not found|Expected key=value", complaints):
        remedy = f"`{qemu.program()} -cpu help` lists the models."
        return BadInput("QEMU does not accept that --cpu", remedy, detail=last_lines(complaints))
    lines = [line for line in console.splitlines() if not (_DUMP.match(line) or _ROUTINE.search(line))]
    detail = last_lines("\n".join([*lines, complaints]))
    for pattern, cause, remedy in _SIGNS:
        if match := re.search(pattern, console, re.MULTILINE):
            message = f"{label} {what}: {match.expand(cause).strip()}"
            if pattern != _PANIC:
                return CannotMeasure(message, remedy, detail=detail)
            panic = KernelPanic(message, remedy, detail=detail)
            panic.cause = (_OOPS.search(console) or match)[1].strip()
            if where := re.search(r"RIP: 0010:(\w+\+0x\w+)/", console):
                panic.cause += f", in {where[1]}"
            panic.process = next(iter(re.findall(r" Comm: (\S+)", console)[-1:]), "")
            return panic
    if complaints:
        return CannotMeasure(f"{label} {what}: QEMU failed", "--dry-run shows its command.", detail=detail)
    remedy = _SETTINGS_REMEDY
    if slow:
        remedy += " A slow host may need more seconds in TCPROF_BOOT_TIMEOUT."
    if not console.strip():
        return CannotMeasure(
            f"{label} {what}, and its console is empty", f"It needs CONFIG_SERIAL_8250_CONSOLE=y. {remedy}"
        )
    return CannotMeasure(f"{label} {what}", remedy, detail=detail)
