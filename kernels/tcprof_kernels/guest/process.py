"""Start QEMU, and hold the lines and files that tcprof shares with it."""

import os
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tcprof_core import files, system, tools
from tcprof_kernels.guest import qemu
from tcprof_kernels.guest.gdb import GdbStub
from tcprof_kernels.guest.monitor import Monitor
from tcprof_kernels.guest.settings import BootSettings
from tcprof_kernels.line import Channel


@dataclass(frozen=True)
class Hardware:
    """All that QEMU is told of a guest, but for its initramfs."""

    kernel: Path
    processor: qemu.Processor
    settings: BootSettings
    cpus: int
    memory_mib: int

    def command(self, initramfs: str, console: str, memory: str) -> list[str]:
        paths = qemu.Paths(str(self.kernel), initramfs, console, memory)
        return qemu.command(paths, self.processor, self.settings, self.cpus, self.memory_mib)


@dataclass
class QemuProcess:
    line: Channel
    monitor: Monitor
    #: Only a guest whose clock counts instructions has a stub.
    stub: GdbStub | None
    memory: IO[bytes]
    _console: IO[bytes]
    _errors: IO[bytes]
    #: What the console of a resumed guest showed before it was saved.
    earlier_console: str = ""

    def console(self) -> str:
        return self.earlier_console + _tail(self._console)

    def errors(self) -> str:
        return _tail(self._errors)


def nameless_file() -> IO[bytes]:
    """Open a file in memory, which not even SIGKILL leaves behind."""
    return os.fdopen(system.memfd_create("tcprof"), "w+b")


@contextmanager
def start(
    hardware: Hardware, initramfs: IO[bytes], memory: IO[bytes], options: Sequence[str] = ()
) -> Iterator[QemuProcess]:
    """Run QEMU until the block ends, with `memory` as the guest's."""
    launcher = [*tools.dying_with_parent("KILL"), *qemu.on_big_cores(hardware.processor), qemu.program()]
    with ExitStack() as stack:
        console, errors = (stack.enter_context(nameless_file()) for _ in range(2))
        shared = [file.fileno() for file in (initramfs, console, memory)]
        _, *arguments = hardware.command(*(f"/proc/self/fd/{fd}" for fd in shared))
        with ExitStack() as far_ends:

            def connect(name: str, *use: str) -> socket.socket:
                ours, theirs = socket.socketpair()
                shared.append(far_ends.enter_context(theirs).fileno())
                arguments.extend(["-chardev", f"socket,id={name},fd={shared[-1]}", *use])
                return stack.enter_context(ours)

            monitor = stack.enter_context(closing(Monitor(connect("qmp", "-qmp", "chardev:qmp"))))
            is_stepped = hardware.processor.counts_instructions
            stub = GdbStub(connect("gdb", "-gdb", "chardev:gdb")) if is_stepped else None
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            argv = [*launcher, *arguments, *options]
            process = stack.enter_context(tools.spawn(argv, pass_fds=shared, **pipes))
        line = Channel(process, lambda: _wake(process, monitor)) if is_stepped else Channel(process)
        yield QemuProcess(line, monitor, stub, memory, console, errors)


def _wake(process: "subprocess.Popen[bytes]", monitor: Monitor) -> None:
    """Make QEMU's main loop take a turn.

    Only that loop advances the clock of an idle guest that counts instructions, and it can sleep too long.
    It takes SIGALRM as a mere event from the time that the monitor greets.
    """
    with suppress(EOFError, OSError):
        if monitor.version:
            process.send_signal(signal.SIGALRM)


def _tail(log: IO[bytes]) -> str:
    size = os.fstat(log.fileno()).st_size
    return os.pread(log.fileno(), files.MIB, max(0, size - files.MIB)).decode(errors="replace")
