"""Choose a guest's CPU and accelerator, and build QEMU's command line."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from tcprof_core import files, tools, topology
from tcprof_core.errors import CannotMeasure
from tcprof_kernels.guest.settings import BootSettings

PROGRAM = "qemu-system-x86_64"
#: The CPU model decides which mitigations and nops a kernel uses. The shipped recordings had this one.
EMULATED_CPU = "Haswell-noTSX"
#: Guest memory that the kernel is told to leave alone. It lies below the 16 MiB at which kernels load.
WINDOW_START, WINDOW_SIZE = 8 * files.MIB, 4 * files.MIB

_CPUINFO, _KVM = Path("/proc/cpuinfo"), Path("/dev/kvm")
_BASE_WORDS = (
    "console=ttyS0",
    "earlyprintk=serial",
    "quiet",
    "panic=-1",
    "oops=panic",
    "nokaslr",
    # On a busy host the timer check can fail, and that is a panic.
    "no_timer_check",
    # The crypto self-tests would take a fifth of an emulated boot.
    "cryptomgr.notests",
    f"memmap={WINDOW_SIZE // files.MIB}M${WINDOW_START // files.MIB}M",
)


@dataclass(frozen=True)
class Processor:
    #: "kvm" or "tcg".
    accelerator: str
    model: str
    #: Whether the guest's clock advances one nanosecond for each instruction that it runs.
    counts_instructions: bool = False
    #: Features to switch off, unless the settings in `model` switch them on.
    without: tuple[str, ...] = ()

    @property
    def option(self) -> str:
        name, *settings = self.model.split(",")
        return ",".join([name, *(f"{feature}=off" for feature in self.without), *settings])


@dataclass(frozen=True)
class Paths:
    kernel: str
    initramfs: str
    console: str
    memory: str


def program() -> Path:
    return tools.require(PROGRAM, "boot a guest")


def build_id() -> str:
    """Return text that changes whenever QEMU is replaced."""
    path = program().resolve()
    status = path.stat()
    return hashlib.sha256(repr([path, status.st_size, status.st_mtime_ns]).encode()).hexdigest()[:32]


def has_model(name: str) -> bool:
    """Tell whether QEMU has a CPU model. If QEMU is missing or fails, the boot is left to say so."""
    if tools.find(PROGRAM) is None:
        return True
    # QEMU is slow to start.
    cached = files.cache_dir("cpu-models") / build_id()
    if not cached.exists():
        listed = tools.run([program(), "-cpu", "help"], timeout=60)
        if listed.status != 0 or EMULATED_CPU not in listed.text:
            return True
        files.write_atomic(cached, listed.stdout, overwrite=True)
    return name.encode() in cached.read_bytes().split()


def choose_processor(model: str | None, accelerator: str | None = None) -> Processor:
    accelerator = accelerator or ("tcg" if kvm_gap() else "kvm")
    return Processor(accelerator, model or ("host" if accelerator == "kvm" else EMULATED_CPU))


def kvm_gap() -> CannotMeasure | None:
    """Return the reason why this user cannot use KVM, or None if KVM works."""
    flags = _CPUINFO.read_text() if _CPUINFO.exists() else ""
    # Some virtual machines have the device, but a CPU that cannot run guests.
    if not re.search(r"^flags.* (vmx|svm)\b", flags, re.MULTILINE):
        return CannotMeasure(
            "the CPU lists neither vmx nor svm",
            "Switch on virtualisation in the firmware, or nested virtualisation in the hypervisor.",
        )
    if not _KVM.exists():
        return CannotMeasure(
            f"there is no {_KVM}", "Load kvm_intel or kvm_amd, or pass the device to this container."
        )
    if not os.access(_KVM, os.R_OK | os.W_OK):
        return CannotMeasure(f"{_KVM} is not open to this user", "Join the group kvm.")
    return None


def on_big_cores(processor: Processor) -> list[str | Path]:
    """Return a prefix that keeps QEMU on the big cores, since mixing kinds of core mixes timings."""
    big = topology.big_cpus() & os.sched_getaffinity(0)
    if not big or processor.accelerator != "kvm":
        return []
    return [tools.require("taskset", "keep a guest on the big cores"), "-c", ",".join(map(str, sorted(big)))]


def emulated_vendor(program: Path, model: str) -> str:
    """Ask QEMU for a CPU model's vendor under emulation. It is empty for models like `host`."""
    name, *settings = model.split(",")
    if name in ("host", "max") or any(setting.startswith("vendor=") for setting in settings):
        return ""
    requests = [
        {"execute": "qmp_capabilities"},
        {"execute": "query-cpu-model-expansion", "arguments": {"type": "static", "model": {"name": name}}},
        {"execute": "quit"},
    ]
    options = ["-nodefaults", "-no-user-config", "-display", "none", "-machine", "none", "-accel", "tcg"]
    script = "\n".join(map(json.dumps, requests)).encode()
    answers = tools.run([program, *options, "-qmp", "stdio"], stdin=script, timeout=60)
    vendor = re.search(r'"vendor": "([^"]*)"', answers.text)
    return vendor[1] if vendor else ""


def kernel_command_line(settings: BootSettings) -> str:
    # Words that the kernel does not know become arguments of init, but rdinit= drops those before it.
    return " ".join([*_BASE_WORDS, *settings.words, "rdinit=/bin/sh", "--", "/init"])


def command(
    paths: Paths, processor: Processor, settings: BootSettings, cpus: int, memory_mib: int
) -> list[str]:
    """Build QEMU's command. The first serial port is the console, and the second its stdin and stdout."""
    memory = f"memory-backend-file,id=ram,size={memory_mib}M,mem-path={paths.memory},share=on"
    return [
        *(PROGRAM, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        *("-accel", processor.accelerator, "-cpu", processor.option, "-smp", str(cpus)),
        # An idle guest sleeps in real time. With sleep=off, it would spin from one timer to the next.
        *(("-icount", "shift=0,sleep=on") if processor.counts_instructions else ()),
        *("-m", f"{memory_mib}M", "-object", memory, "-machine", "pc,memory-backend=ram"),
        *("-serial", f"file:{paths.console}"),
        *("-chardev", "stdio,id=agent,signal=off", "-serial", "chardev:agent"),
        *("-kernel", paths.kernel, "-initrd", paths.initramfs, "-append", kernel_command_line(settings)),
    ]
