"""Boot a kernel under QEMU, and talk to the guest."""

import copy
import dataclasses
import hashlib
import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from tcprof_core import files, progress, system, tools
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_kernels import describe
from tcprof_kernels.agent import STALL_S, AgentMachine
from tcprof_kernels.fetch.image import KernelImage
from tcprof_kernels.fetch.sources import ImageSource
from tcprof_kernels.guest import diagnosis, qemu
from tcprof_kernels.guest.gdb import GdbStub
from tcprof_kernels.guest.qemu import WINDOW_SIZE, WINDOW_START
from tcprof_kernels.guest.settings import BootSettings
from tcprof_kernels.line import Channel
from tcprof_kernels.machine import Kernel, Needs

_BOOT_TIMEOUT_S = {"tcg": 180, "kvm": 60}
#: __START_KERNEL_map: the virtual address of physical address 0 in the mapping of kernel text.
_KERNEL_MAP = 0xFFFFFFFF80000000
#: Up to this many bytes, the serial line is quicker than the window of shared memory.
_SERIAL_LIMIT = 512
#: The most that a terminal holds for a reader that is late. It drops the rest.
_SERIAL_CHUNK = 4000


class GuestMachine(AgentMachine):
    """Requests go over the second serial port. Files go through shared memory where there is /dev/mem."""

    #: The gdb stub, which only a guest made by `Guest.for_stepping` has.
    stub: GdbStub | None = None

    def __init__(
        self, guest: "Guest", line: Channel, memory: IO[bytes], logs: tuple[IO[bytes], IO[bytes]]
    ) -> None:
        super().__init__(guest.label, line)
        self._processor = guest.processor
        self._image = guest.image
        self._memory = memory.fileno()
        self._console, self._qemu_errors = logs

    def await_boot(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            try:
                self._line.answer(min(1, timeout))
            except TimeoutError:
                if diagnosis.has_stopped(_tail(self._console) + _tail(self._qemu_errors)):
                    raise self.failure("did not boot") from None
            except EOFError:
                raise self.failure("did not boot") from None
            else:
                return
        raise self.failure(f"did not boot within {timeout:g} s", slow=True)

    def failure(self, what: str, *, slow: bool = False) -> TcprofError:
        logs = _tail(self._console), _tail(self._qemu_errors)
        return diagnosis.explain(self.label, what, *logs, slow=slow, kvm=self._processor.accelerator == "kvm")

    def describe(self) -> KernelFacts:
        facts = super().describe()
        facts.accelerator, facts.guest_cpu = self._processor.accelerator, self._processor.model
        if facts.emulated:
            return facts
        own = qemu.emulated_vendor(_qemu(), facts.guest_cpu)
        if own and facts.cpu_identity and own != facts.cpu_identity.vendor:
            facts.replaced_vendor = own
        # Whatever the guest is told, its code runs on the host's CPU.
        host = describe.this_host()
        facts.cpu, facts.cpu_identity, facts.governor = host.cpu, host.cpu_identity, host.governor
        return facts

    def read_kernel(self, address: int, size: int) -> bytes | None:
        physical = address - _KERNEL_MAP
        return os.pread(self._memory, size, physical) if physical in self._kernel_text else None

    @cached_property
    def _kernel_text(self) -> range:
        """The physical range of kernel text. It is empty if the kernel moved, despite nokaslr."""
        listed = self.run(["cat", "/proc/iomem"], timeout=STALL_S).text
        span = re.search(r"([\da-f]+)-([\da-f]+) : Kernel code", listed)
        if not span or int(span[1], 16) != self._image.load_address:
            return range(0)
        return range(int(span[1], 16), int(span[2], 16) + 1)

    @cached_property
    def _has_window(self) -> bool:
        span = f"{WINDOW_START:08x}-{WINDOW_START + WINDOW_SIZE - 1:08x}"
        return self._ask("has_window", span) == [0]

    def _append(self, name: str, data: bytes) -> None:
        if len(data) <= _SERIAL_LIMIT or not self._has_window:
            for start in range(0, len(data), _SERIAL_CHUNK):
                super()._append(name, data[start : start + _SERIAL_CHUNK])
            return
        for start in range(0, len(data), WINDOW_SIZE):
            size = os.pwrite(self._memory, data[start : start + WINDOW_SIZE], WINDOW_START)
            self._copy_step(name, "from_window", name, WINDOW_START, size)

    def _fetch(self, name: str, size: int) -> bytes:
        if size <= _SERIAL_LIMIT or not self._has_window:
            return super()._fetch(name, size)
        parts = []
        for block, start in enumerate(range(0, size, WINDOW_SIZE)):
            self._copy_step(name, "to_window", name, WINDOW_SIZE, WINDOW_START // WINDOW_SIZE, block)
            parts.append(os.pread(self._memory, min(WINDOW_SIZE, size - start), WINDOW_START))
        return b"".join(parts)


class Guest(Kernel):
    _has_stub = False

    def __init__(
        self,
        label: str,
        source: ImageSource,
        settings: BootSettings,
        cpu: str | None,
        accel: str | None = None,
    ) -> None:
        self.label = label
        self.source = source
        self.settings = settings
        self.processor = qemu.choose_processor(cpu, accel)

    @property
    def emulated(self) -> bool:
        return self.processor.accelerator == "tcg"

    @cached_property
    def image(self) -> KernelImage:
        """The kernel's image, which is fetched on first use."""
        return self.source.image()

    def for_stepping(self, words: Sequence[str]) -> "Guest":
        """Copy this guest to run emulated, with a gdb stub and a clock that counts instructions.

        `words` go on the kernel's command line, before the user's.
        """
        guest = copy.copy(self)
        guest._has_stub, model = True, self.processor.model
        guest.processor = qemu.Processor("tcg", qemu.EMULATED_CPU if model == "host" else model, True)
        guest.settings = dataclasses.replace(self.settings, words=(*words, *self.settings.words))
        return guest

    def identity(self) -> str:
        self._check_host()
        program = _qemu().stat()
        parts: list[object] = [self.image.sha256, self.processor, program.st_size, program.st_mtime_ns]
        parts += [qemu.kernel_command_line(self.settings), self.settings.sysctls]
        if not self.emulated:
            # The guest sees the real CPU, and chooses its mitigations by it.
            cpu = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
            parts += re.findall(r"^(?:model|stepping|microcode|flags|bugs).*", cpu, re.MULTILINE)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _check_host(self) -> None:
        system.require_x86_linux("a guest, which is made of this host's programs,")
        if not self.emulated and (gap := qemu.kvm_gap()):
            raise CannotMeasure(
                f"{self.label} cannot run under KVM: {gap.message}", f"{gap.remedy} Or use --accel tcg."
            )

    def provenance(self) -> dict[str, str]:
        return {**self.image.provenance, "image_sha256": self.image.sha256}

    def command(self, memory_mib: int = Needs.memory_mib) -> list[str]:
        """Return QEMU's command for a small job, with plain names for the files `start` keeps in memory."""
        paths = qemu.Paths(str(self.source.path()), "initramfs.cpio", "console.log", "memory")
        return qemu.command(paths, self.processor, self.settings, Needs.cpus, memory_mib)

    @contextmanager
    def start(self, needs: Needs) -> Iterator[GuestMachine]:
        # pyelftools is slow to import, and a cached recording needs none of it.
        from tcprof_kernels.fetch import modules
        from tcprof_kernels.guest import initramfs

        self._check_host()
        launcher = [*tools.dying_with_parent("KILL"), *qemu.on_big_cores(self.processor), _qemu()]
        timeout = _boot_timeout(self.processor.accelerator)
        diagnosis.check_options(self.image, self.label)
        with ExitStack() as stack:
            # These files have no name, so that not even SIGKILL leaves one behind.
            archive, console, memory, errors = (
                stack.enter_context(os.fdopen(system.memfd_create("tcprof"), "w+b")) for _ in range(4)
            )
            with progress.task(f"booting {self.label}"):
                code = modules.in_load_order(self.image, needs.modules)
                initramfs.write(archive, needs, code, self.settings.sysctls)
                # The archive and its unpacked files are in memory at once, and the files may take only half.
                memory_mib = needs.memory_mib + 2 * (archive.tell() // files.MIB)
                shared = [file.fileno() for file in (archive, console, memory)]
                paths = qemu.Paths(str(self.image.path), *(f"/proc/self/fd/{fd}" for fd in shared))
                _, *arguments = qemu.command(paths, self.processor, self.settings, needs.cpus, memory_mib)
                ours, theirs = map(stack.enter_context, socket.socketpair())
                if self._has_stub:
                    shared.append(theirs.fileno())
                    arguments += ["-chardev", f"socket,id=gdb,fd={shared[-1]}", "-gdb", "chardev:gdb"]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
                process = stack.enter_context(tools.spawn([*launcher, *arguments], pass_fds=shared, **pipes))
                machine = GuestMachine(self, Channel(process), memory, (console, errors))
                theirs.close()
                machine.stub = GdbStub(ours) if self._has_stub else None
                machine.await_boot(timeout)
            yield machine


def _qemu() -> Path:
    return tools.require(qemu.PROGRAM, "boot a guest")


def _boot_timeout(accelerator: str) -> float:
    text = os.environ.get("TCPROF_BOOT_TIMEOUT") or str(_BOOT_TIMEOUT_S[accelerator])
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise BadInput(f"TCPROF_BOOT_TIMEOUT is {text!r}", "Set it to a number of seconds.")


def _tail(log: IO[bytes]) -> str:
    size = os.fstat(log.fileno()).st_size
    return os.pread(log.fileno(), files.MIB, max(0, size - files.MIB)).decode(errors="replace")
