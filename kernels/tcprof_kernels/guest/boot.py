"""Boot a kernel under QEMU, and talk to the guest."""

import copy
import dataclasses
import gzip
import hashlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import IO

from tcprof_core import files, progress, system, tools
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_kernels import describe
from tcprof_kernels.agent import STALL_S, AgentMachine
from tcprof_kernels.fetch.image import KernelImage
from tcprof_kernels.fetch.sources import ImageSource
from tcprof_kernels.guest import diagnosis, process, qemu, saved_guests
from tcprof_kernels.guest.monitor import MonitorError
from tcprof_kernels.guest.process import Hardware, QemuProcess
from tcprof_kernels.guest.qemu import WINDOW_SIZE, WINDOW_START
from tcprof_kernels.guest.settings import BootSettings
from tcprof_kernels.machine import Kernel, Machine, Needs, World

_BOOT_TIMEOUT_S = {"tcg": 180, "kvm": 60}
#: __START_KERNEL_map: the virtual address of physical address 0 in the mapping of kernel text.
_KERNEL_MAP = 0xFFFFFFFF80000000
#: Up to this many bytes, the serial line is quicker than the window of shared memory.
_SERIAL_LIMIT = 512
#: The most that a terminal holds for a reader that is late. It drops the rest.
_SERIAL_CHUNK = 4000
#: What is on its way over the serial line, compressed.
_PACKED = "../packed"
#: A job gets memory in steps of this size, so that similar jobs share a saved guest.
_MEMORY_STEP_MIB = 64


class GuestMachine(AgentMachine):
    """Requests go over the second serial port. Files go through shared memory where there is /dev/mem."""

    def __init__(self, guest: "Guest", running: QemuProcess) -> None:
        super().__init__(guest.label, running.line)
        self._processor = guest.processor
        self._image = guest.image
        self._qemu = running
        self._memory = running.memory.fileno()
        #: The gdb stub, which only a guest made by `Guest.for_stepping` has.
        self.stub = running.stub

    def await_ready(self, timeout: float) -> None:
        """Wait for the answer with which init ends a stage of the boot."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            try:
                self._line.answer(min(1, timeout))
            except TimeoutError:
                if diagnosis.has_stopped(self._qemu.console() + self._qemu.errors()):
                    raise self.failure("did not boot") from None
            except EOFError:
                raise self.failure("did not boot") from None
            else:
                return
        raise self.failure(f"did not boot within {timeout:g} s", slow=True)

    def unpack(self, archive: IO[bytes]) -> None:
        """Unpack a cpio archive into the root folder, through the window."""
        archive.seek(0)
        self._copy_step("the job's files", "unpack", WINDOW_START)
        for block in iter(partial(archive.read, WINDOW_SIZE), b""):
            self._copy_step("the job's files", os.pwrite(self._memory, block, WINDOW_START))
        self._copy_step("the job's files", "end")

    def begin_job(self, timeout: float) -> None:
        """Have init load the job's modules and write its sysctls."""
        with suppress(EOFError):
            self._line.write(b"begin_job\n", STALL_S)
        self.await_ready(timeout)

    def failure(self, what: str, *, slow: bool = False) -> TcprofError:
        logs = self._qemu.console(), self._qemu.errors()
        return diagnosis.explain(self.label, what, *logs, slow=slow, kvm=self._processor.accelerator == "kvm")

    def describe(self) -> KernelFacts:
        facts = super().describe()
        facts.accelerator, facts.guest_cpu = self._processor.accelerator, self._processor.model
        facts.qemu = self._qemu.monitor.version
        if facts.emulated:
            return facts
        own = qemu.emulated_vendor(qemu.program(), facts.guest_cpu)
        if own and facts.cpu_identity and own != facts.cpu_identity.vendor:
            facts.replaced_vendor = own
        # Whatever the guest is told, its code runs on the host's CPU.
        host = describe.this_host()
        facts.cpu, facts.cpu_identity, facts.governor = host.cpu, host.cpu_identity, host.governor
        return facts

    @property
    def memory_file(self) -> int:
        """The descriptor of the file that is the guest's memory."""
        return self._memory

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
    def has_window(self) -> bool:
        """Whether the guest can reach the stretch of its memory through which files are passed."""
        return self._ask("has_window", f"{WINDOW_START + WINDOW_SIZE:08x}") == [0]

    def _append(self, name: str, data: bytes) -> None:
        if len(data) <= _SERIAL_LIMIT:
            super()._append(name, data)
            return
        if not self.has_window:
            packed = gzip.compress(data)
            self._copy_step(name, "create", _PACKED, "644")
            for start in range(0, len(packed), _SERIAL_CHUNK):
                super()._append(_PACKED, packed[start : start + _SERIAL_CHUNK])
            self._copy_step(name, "inflate", name, _PACKED)
            return
        for start in range(0, len(data), WINDOW_SIZE):
            size = os.pwrite(self._memory, data[start : start + WINDOW_SIZE], WINDOW_START)
            self._copy_step(name, "from_window", name, WINDOW_START, size)

    def _fetch(self, name: str, size: int) -> bytes:
        if size <= _SERIAL_LIMIT:
            return super()._fetch(name, size)
        if not self.has_window:
            self._copy_step(name, "deflate", name, _PACKED)
            return gzip.decompress(super()._fetch(_PACKED, *self._ask("size", _PACKED)))
        parts = []
        for block, start in enumerate(range(0, size, WINDOW_SIZE)):
            self._copy_step(name, "to_window", name, WINDOW_SIZE, WINDOW_START // WINDOW_SIZE, block)
            parts.append(os.pread(self._memory, min(WINDOW_SIZE, size - start), WINDOW_START))
        return b"".join(parts)


class Guest(Kernel):
    is_guest = True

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

    def for_stepping(self, model: str, settings: BootSettings, without: Sequence[str] = ()) -> "Guest":
        """Copy this guest to run emulated, with a gdb stub and a clock that counts instructions.

        Its CPU is of that model, without those features.
        """
        guest = copy.copy(self)
        guest.processor, guest.settings = qemu.Processor("tcg", model, True, tuple(without)), settings
        return guest

    def identity(self) -> str:
        self._check_host()
        program = qemu.program().stat()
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
        name, *arguments = qemu.command(paths, self.processor, self.settings, Needs.cpus, memory_mib)
        program = tools.find(name)
        return [str(program) if program and program.name != name else name, *arguments]

    def furnish(self, machine: Machine, world: World) -> None:
        if world.btf_names or world.scripts:
            from tcprof_kernels.guest.world import furnish

            furnish(machine, self.image, world)

    @contextmanager
    def _start(self, needs: Needs) -> Iterator[GuestMachine]:
        # pyelftools is slow to import, and a cached recording needs none of it.
        from tcprof_kernels.fetch import modules
        from tcprof_kernels.guest import initramfs

        self._check_host()
        timeout = _boot_timeout(self.processor.accelerator)
        diagnosis.check_options(self.image, self.label)
        with ExitStack() as stack:
            base, job = (stack.enter_context(process.nameless_file()) for _ in range(2))
            with progress.task(f"booting {self.label}"):
                code = modules.in_load_order(self.image, needs.modules)
                initramfs.write(base, job, needs, code, self.settings.sysctls)
                # An archive and its unpacked files are in memory at once, and the files may take only half.
                steps = 2 * (base.tell() + job.tell()) // (_MEMORY_STEP_MIB * files.MIB) + 1
                memory_mib = (round(needs.memory_mib / _MEMORY_STEP_MIB) + steps) * _MEMORY_STEP_MIB
                hardware = Hardware(self.image.path, self.processor, self.settings, needs.cpus, memory_mib)
                machine, idle = None, stack.enter_context(ExitStack())
                # Under KVM a boot is quick, and timings should not share one layout of memory.
                if self.emulated and saved_guests.limit_bytes():
                    key = self._saved_key(hardware, base)
                    machine = self._resume(idle, hardware, base, key)
                    machine = machine or self._boot(idle, hardware, base, timeout, key)
                if machine and machine.has_window:
                    machine.unpack(job)
                else:
                    idle.close()
                    initramfs.append(base, job)
                    machine = self._boot(stack, hardware, base, timeout)
                machine.begin_job(timeout)
            yield machine

    def _saved_key(self, hardware: Hardware, base: IO[bytes]) -> str:
        """Hash all that a booted guest depends on. Its sysctls come later, with the job."""
        command = dataclasses.replace(hardware, kernel=Path(self.image.sha256)).command("", "", "")
        base.seek(0)
        digest = hashlib.sha256(base.read())
        digest.update(repr([qemu.build_id(), command]).encode())
        return digest.hexdigest()[:32]

    def _resume(self, stack: ExitStack, hardware: Hardware, base: IO[bytes], key: str) -> GuestMachine | None:
        """Resume a saved guest. Return None if there is none, or if it is damaged or does not answer."""
        with ExitStack() as attempt, suppress(MonitorError, EOFError, OSError):
            memory = attempt.enter_context(process.nameless_file())
            if not (saved := saved_guests.load(key, memory)):
                return None
            header, state = saved
            memory.truncate(hardware.memory_mib * files.MIB)
            running = attempt.enter_context(process.start(hardware, base, memory, ["-incoming", "defer"]))
            # The program that was hashed may be a script, which runs a QEMU that has been upgraded.
            if running.monitor.version != header.guest.qemu:
                return None
            running.earlier_console = header.console
            running.monitor.import_state(state)
            running.monitor.go_on()
            running.line.write(b"answer ready\n", STALL_S)
            running.line.answer(STALL_S)
            stack.enter_context(attempt.pop_all())
            return GuestMachine(self, running)
        return None

    def _boot(
        self, stack: ExitStack, hardware: Hardware, archive: IO[bytes], timeout: float, key: str = ""
    ) -> GuestMachine:
        """Boot a guest, and save it if there is a key to save it under."""
        memory = stack.enter_context(process.nameless_file())
        running = stack.enter_context(process.start(hardware, archive, memory))
        machine = GuestMachine(self, running)
        machine.await_ready(timeout)
        if key:
            try:
                self._save(running, key)
            except (EOFError, OSError) as error:
                raise machine.failure("went away while it was saved") from error
        return machine

    def _save(self, running: QemuProcess, key: str) -> None:
        guest = saved_guests.SavedGuest(
            name=self.label,
            release=self.image.release,
            image_sha256=self.image.sha256,
            cpu=self.processor.model,
            qemu=running.monitor.version,
        )
        # QEMU cannot save every CPU model.
        with suppress(MonitorError):
            state = running.monitor.stop_and_export()
            saved_guests.store(key, guest, running.console(), state, running.memory)
        running.monitor.go_on()


def _boot_timeout(accelerator: str) -> float:
    text = os.environ.get("TCPROF_BOOT_TIMEOUT") or str(_BOOT_TIMEOUT_S[accelerator])
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise BadInput(f"TCPROF_BOOT_TIMEOUT is {text!r}", "Set it to a number of seconds.")
