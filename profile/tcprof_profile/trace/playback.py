"""A run that QEMU logs at full speed, played back as if the stub stepped it.

The stub stops and resumes the guest for each step, which is slow. The log has the registers before each
instruction, and a copy of the guest's memory has what the run found there.
"""

import mmap
import os
import re
import select
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tcprof_core import files
from tcprof_core.documents.trace import PAGE_SIZE
from tcprof_kernels.guest.gdb import GdbStub
from tcprof_profile.trace import stepping

# RAX=ffffc90000045000 RBX=0000000000000000 RCX=0000000000000000 RDX=0000000000000000
# RSI=... and so on, in the order of `REGISTERS`, up to:
# RIP=ffffffffc0001234 RFL=00000246 [---Z-P-] CPL=0 II=0 A20=1 SMM=0 HLT=0
_ROW = re.compile(rb"RAX=(\w{16})" + rb"\sR..=(\w{16})" * 16 + rb" RFL=(\w{8})")
_CR3 = re.compile(r"CR3=(\w+)")
#: The monitor's command for one instruction in each block, from QEMU 8.1 on and before.
_ONE_AT_A_TIME = ("one-insn-per-tb", "singlestep")
_QUIET_S = 0.02
#: Copying this much memory takes about as long as a step of the stub. No more than `_MOST_COPIED` is copied.
_BYTES_PER_STEP, _MOST_COPIED = files.MIB, 2000 * files.MIB
_GIB = 1 << 30
_PRESENT, _HUGE, _FRAME = 1, 1 << 7, (1 << 52) - PAGE_SIZE


def pays_off(memory: int, instructions: int) -> bool:
    """Tell whether a run of about that length is worth a copy of the memory that the guest has used."""
    return os.fstat(memory).st_blocks * 512 <= min(instructions * _BYTES_PER_STEP, _MOST_COPIED)


class Playback:
    """What a `Stepper` needs of the stub."""

    def __init__(self, stub: GdbStub, memory: mmap.mmap, log: int) -> None:
        self._stub, self._memory, self._log = stub, memory, log
        self._first = stub.registers()
        self._page_tables = int(_CR3.findall(stub.monitor("info registers"))[0], 16)
        self._rows = self._logged()

    def registers(self) -> bytes:
        return self._first

    def step(self, *, and_next: bool = False) -> bytes:
        return next(self._rows)

    def read(self, address: int, size: int) -> bytes | None:
        """Read within one page, as it was before the run. Return None where it is not mapped."""
        entry = self._page_tables
        for shift in 39, 30, 21, 12:
            entry = int.from_bytes(
                self._physical((entry & _FRAME) + 8 * (address >> shift & 511), 8), "little"
            )
            if not entry & _PRESENT:
                return None
            if entry & _HUGE:
                break
        return self._physical((entry & _FRAME & -(1 << shift)) + address % (1 << shift), size) or None

    def _physical(self, address: int, size: int) -> bytes:
        """In a large guest, QEMU leaves the fourth gigabyte to devices, and moves the rest up."""
        if len(self._memory) >= 3.5 * _GIB and address >= 3 * _GIB:
            address = address - _GIB if address >= 4 * _GIB else len(self._memory)
        return self._memory[address : address + size]

    def _logged(self) -> Iterator[bytes]:
        caller = self.read(stepping.register(self._first, "rsp"), 8) or b""
        self._stub.run_to(int.from_bytes(caller, "little"))
        text, has_stopped = b"", False
        while True:
            if select.select([self._log], [], [], 0 if has_stopped else _QUIET_S)[0]:
                text, end = text + os.read(self._log, files.MIB), 0
                for row in _ROW.finditer(text):
                    yield stepping.with_row(self._first, [int(value, 16) for value in row.groups()])
                    end = row.end()
                text = text[end:]
            elif has_stopped:
                yield self._stub.registers()
                return
            else:
                has_stopped = self._stub.await_stop(lambda: True)


@contextmanager
def of_run(stub: GdbStub, memory: int, copied: mmap.mmap) -> Iterator[Playback]:
    """Play back the run at whose first instruction the guest has stopped. No interrupt may come in it."""
    _copy(memory, copied)
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"), os.fdopen(writing, "wb"):
        # The monitor prints nothing if it knows a command.
        command = next(name for name in _ONE_AT_A_TIME if not stub.monitor(f"{name} on"))
        stub.monitor(f"logfile /proc/{os.getpid()}/fd/{writing}")
        stub.monitor("log cpu,nochain")
        yield Playback(stub, copied, reading)
        stub.monitor("log none")
        stub.monitor(f"{command} off")


def room_for(memory: int) -> mmap.mmap:
    """Reserve room for copies of a guest's memory. Its runs share it, since fresh pages are slow to get."""
    return mmap.mmap(-1, os.fstat(memory).st_size, mmap.MAP_PRIVATE)


def _copy(memory: int, copied: mmap.mmap) -> None:
    """Copy a file that is mostly holes."""
    end = 0
    with memoryview(copied) as view, suppress(OSError):
        # Seeking fails after the last data.
        while True:
            start = os.lseek(memory, end, os.SEEK_DATA)
            end = os.lseek(memory, start, os.SEEK_HOLE)
            os.preadv(memory, [view[start:end]], start)
