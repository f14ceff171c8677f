"""Builds harness.s into a static executable, and defines the messages that it reads and writes.

A program of its own, with no C library, starts with no shadow stack and inherits no memory of ours.
"""

import functools
import signal
import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from iced_x86 import Register

from tcprof_jit.x86.assembler import assemble

PAGE = 4096
#: Code keeps the low 32 bits of its kernel address, and gets these high ones.
CODE_WINDOW = 0x1000 << 32
#: No kernel has code in the 16 MiB from here, and all of its code is within reach of a near jump.
TEXT = CODE_WINDOW + 0x8000_0000
SIGNAL_STACK, SIGNAL_STACK_SIZE = TEXT + 0x20000, 0x20000
_REQUEST, _REPORT, _REMAINING, _SETUP = (TEXT + 0x40000 + offset for offset in (0, 0x100, 0x80, PAGE))

MOST_BATCHES = 7
MOST_COUNTERS = 4
#: Standard error is the shared memory at the start. Once that is closed, the counters get its number.
MEMORY_FD = COUNTERS_FD = 2
SPIN_CYCLES = 80_000
REFERENCE_TURNS = 1000

#: As the kernel saves them for a signal handler. The instruction pointer follows.
LOGGED_REGISTERS = tuple(
    getattr(Register, name)
    for name in (*(f"R{n}" for n in range(8, 16)), "RDI", "RSI", "RBP", "RBX", "RDX", "RAX", "RCX", "RSP")
)
STEP = struct.Struct(f"<{len(LOGGED_REGISTERS) + 1}Q")
_HEADER = struct.Struct("<q3Q")
# A timespec; a rusage, which ends with two counts of context switches; and a group of counters.
_SNAPSHOT = struct.Struct(f"<2q 128x2q 8x2Q{MOST_COUNTERS}Q")
_ROW = struct.Struct("<7q")
REPORT_SIZE = _HEADER.size + (MOST_BATCHES + 1) * _SNAPSHOT.size


class Syscall(IntEnum):
    READ = 0
    WRITE = 1
    OPEN = 2
    CLOSE = 3
    MMAP = 9
    RT_SIGACTION = 13
    RT_SIGPROCMASK = 14
    RT_SIGRETURN = 15
    GETRUSAGE = 98
    SIGALTSTACK = 131
    PRCTL = 157
    ARCH_PRCTL = 158
    SETRLIMIT = 160
    SCHED_SETAFFINITY = 203
    CLOCK_GETTIME = 228
    EXIT_GROUP = 231
    PERF_EVENT_OPEN = 298
    SECCOMP = 317


class HarnessStatus(IntEnum):
    """How a request ended, unless that was by a signal."""

    DONE = 0
    SETUP_FAILED = -1
    LOG_FULL = -2


class Pointer(NamedTuple):
    """An argument that points to `head` followed by a pointer to `tail`, as a `sock_fprog` is."""

    head: bytes
    tail: bytes


class SetupCall(NamedTuple):
    """A system call of the set-up. An argument of bytes is passed by its address."""

    #: Completes "the replay process could not ...".
    purpose: str
    number: Syscall
    arguments: Sequence[int | bytes | Pointer]


class HarnessRequest(NamedTuple):
    entry: int
    context: int
    stack: int
    #: 0 for one traced run.
    batches: int
    repeats: int = 0
    log: int = 0
    log_end: int = 0

    def pack(self) -> bytes:
        return struct.pack(f"<{len(self)}Q", *self)


class Snapshot(NamedTuple):
    ns: int
    switches: int
    enabled: int
    running: int
    counts: Sequence[int]


class HarnessReply(NamedTuple):
    #: A Status, or the number of a signal.
    status: int
    #: The last return value, a system call's result, or the address that a fault was about.
    value: int
    #: The end of the failed row, or the address of the faulting instruction.
    detail: int
    #: After a trace, the end of the log.
    cursor: int
    #: Before each batch, and after the last.
    snapshots: Sequence[Snapshot]


def parse_report(data: bytes, batches: int) -> HarnessReply:
    snapshots = []
    for index in range(batches + 1):
        fields = _SNAPSHOT.unpack_from(data, _HEADER.size + index * _SNAPSHOT.size)
        seconds, ns, yielded, preempted, enabled, running, *counts = fields
        snapshots.append(Snapshot(seconds * 10**9 + ns, yielded + preempted, enabled, running, counts))
    status, value, detail, cursor = _HEADER.unpack_from(data)
    return HarnessReply(status, value, detail, cursor, snapshots)


def failed_call(report: HarnessReply, calls: Sequence[SetupCall]) -> tuple[SetupCall, int] | None:
    """Give the call at which the set-up failed, and its errno. The replayed code can forge any report."""
    row, errno = (report.detail - _SETUP) // _ROW.size - 1, (1 << 64) - report.value
    failed = report.status == HarnessStatus.SETUP_FAILED and 0 <= row < len(calls) and errno < PAGE
    return (calls[row], errno) if failed else None


_NAMES = {
    **{f"SYS_{call.name}": call.value for call in Syscall},
    **{status.name: status.value for status in HarnessStatus},
    **{f"REQUEST_{name.upper()}": _REQUEST + 8 * index for index, name in enumerate(HarnessRequest._fields)},
    "REQUEST": _REQUEST,
    "REQUEST_SIZE": 8 * len(HarnessRequest._fields),
    "REPORT": _REPORT,
    "REPORT_VALUE": _REPORT + 8,
    "REPORT_DETAIL": _REPORT + 16,
    "REPORT_SIZE": REPORT_SIZE,
    "SNAPSHOTS": _REPORT + _HEADER.size,
    "SNAPSHOT_USAGE": 16,
    "SNAPSHOT_COUNTERS": 16 + 144,
    "SNAPSHOT_SIZE": _SNAPSHOT.size,
    "COUNTERS_FD": COUNTERS_FD,
    "COUNTERS_SIZE": 8 * (3 + MOST_COUNTERS),
    "CURSOR": _REPORT + 24,
    "REMAINING": _REMAINING,
    "SETUP": _SETUP,
    "STEP_SIZE": STEP.size,
    "SPIN_TURNS": SPIN_CYCLES // 8,
    "REFERENCE_TURNS": REFERENCE_TURNS,
    # The kernel's interface.
    "CLOCK_MONOTONIC": 1,
    "SIGTRAP": signal.SIGTRAP.value,
    "TRAP_TRACE": 2,
    "TRAP_FLAG": 0x100,
    "SIGINFO_CODE": 8,
    "SIGINFO_ADDRESS": 16,
    "UCONTEXT_REGISTERS": 40,
    "UCONTEXT_RIP": 168,
    "UCONTEXT_FLAGS": 176,
}


@functools.cache
def program() -> tuple[bytes, Mapping[str, int]]:
    """Assemble the harness, and give its code and the addresses of its labels."""
    return assemble(Path(__file__).with_suffix(".s").read_text(), TEXT, _NAMES)


def _table(calls: Sequence[SetupCall]) -> bytes:
    """Encode the calls as rows, followed by whatever their arguments point to."""
    pool = bytearray()
    start = _SETUP + (len(calls) + 1) * _ROW.size

    def word(argument: int | bytes | Pointer) -> int:
        if isinstance(argument, int):
            return argument
        if isinstance(argument, Pointer):
            argument = argument.head + word(argument.tail).to_bytes(8, "little")
        address = start + len(pool)
        pool.extend(argument + bytes(8 - len(argument) % 8))
        return address

    rows = [[call.number, *map(word, call.arguments), *[0] * (6 - len(call.arguments))] for call in calls]
    return b"".join(_ROW.pack(*row) for row in [*rows, [-1] * 7]) + pool


def executable(calls: Sequence[SetupCall]) -> bytes:
    """Build an ELF file that makes these system calls and then serves requests."""
    code, labels = program()
    data = bytes(_SETUP - _REQUEST) + _table(calls)
    load, gnu_stack, execute, write, read = 1, 0x6474E551, 1, 2, 4
    segments = [
        # type, flags, offset, address, size in the file, size in memory
        (load, read | execute, PAGE, TEXT, len(code), len(code)),
        (load, read | write, 2 * PAGE, _REQUEST, len(data), len(data)),
        (gnu_stack, read | write, 0, 0, 0, 0),
    ]
    header = b"\x7fELF\x02\x01\x01" + bytes(9)
    # An x86-64 executable, whose program headers follow this one, and which has no sections.
    header += struct.pack("<2HI3QI6H", 2, 62, 1, labels["start"], 64, 0, 0, 64, 56, len(segments), 0, 0, 0)
    for kind, flags, offset, address, stored, size in segments:
        header += struct.pack("<2I6Q", kind, flags, offset, address, address, stored, size, PAGE)
    return header.ljust(PAGE, b"\0") + code.ljust(PAGE, b"\xcc") + data
