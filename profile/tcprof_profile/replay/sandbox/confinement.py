"""The system calls with which the harness prepares itself, and then gives up nearly all others."""

import mmap
import os
import resource
import signal
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tcprof_profile.replay.sandbox import harness
from tcprof_profile.replay.sandbox.harness import Pointer, SetupCall, Syscall

DISABLE_BYPASS = "disable speculative store bypass"
COUNT = "open its counters"
PIN = "move to its CPU"

_MEMORY_LIMIT = 1 << 30
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP, signal.SIGSYS)
#: A trace chooses its own addresses, and must not replace the code that is still to shut it in.
_MAP_FIXED_NOREPLACE = 0x10_0000
_SA_SIGINFO_RESTORER_ONSTACK = 0x0C00_0004
_SIG_SETMASK = 2
_ARCH_SET_GS = 0x1001
_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_NO_NEW_PRIVS, _PR_SET_SPECULATION_CTRL = 1, 15, 38, 53
_PR_SPEC_STORE_BYPASS, _PR_SPEC_DISABLE = 0, 4
_SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_SPEC_ALLOW = 1, 4


class Event(NamedTuple):
    """A hardware or software event, as `perf_event_open` numbers it."""

    name: str
    type: int
    config: int


class Region(NamedTuple):
    """A part of the memory that the two processes share."""

    address: int
    size: int
    protection: int
    offset: int


@dataclass(frozen=True)
class Conditions:
    cpu_id: int
    ssbd: bool = False
    events: Sequence[Event] = ()
    #: Where a trace has its per-CPU variables.
    gs_base: int = 0


def calls(regions: Sequence[Region], conditions: Conditions, cpu_seconds: int) -> list[SetupCall]:
    return [
        SetupCall("tie its life to tcprof's", Syscall.PRCTL, [_PR_SET_PDEATHSIG, signal.SIGKILL]),
        SetupCall("name itself", Syscall.PRCTL, [_PR_SET_NAME, b"tcprof-replay"]),
        *_memory(regions),
        *_conditions(conditions),
        *_signals(),
        *_limits(cpu_seconds),
        SetupCall("give up privileges", Syscall.PRCTL, [_PR_SET_NO_NEW_PRIVS, 1]),
        # Without this flag, some kernels disable store bypass for every process under seccomp.
        SetupCall(
            "enter its seccomp sandbox",
            Syscall.SECCOMP,
            [_SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_SPEC_ALLOW, _filter()],
        ),
    ]


def reopening(descriptor: int, path: str) -> list[SetupCall]:
    """Make the calls that put a file at this descriptor, provided that all lower ones are open."""
    return [
        SetupCall(f"open {path}", Syscall.CLOSE, [descriptor]),
        SetupCall(f"open {path}", Syscall.OPEN, [path.encode(), os.O_RDWR]),
    ]


def _memory(regions: Sequence[Region]) -> Iterator[SetupCall]:
    shared = mmap.MAP_SHARED | _MAP_FIXED_NOREPLACE
    private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED_NOREPLACE
    for address, size, protection, offset in regions:
        yield SetupCall(
            "map its memory", Syscall.MMAP, [address, size, protection, shared, harness.MEMORY_FD, offset]
        )
    stack = [harness.SIGNAL_STACK, harness.SIGNAL_STACK_SIZE, mmap.PROT_READ | mmap.PROT_WRITE, private, -1]
    yield SetupCall("map its memory", Syscall.MMAP, stack)
    yield SetupCall("map its memory", Syscall.CLOSE, [harness.MEMORY_FD])


def _conditions(conditions: Conditions) -> Iterator[SetupCall]:
    mask = (1 << conditions.cpu_id).to_bytes(8 * (conditions.cpu_id // 64 + 1), "little")
    yield SetupCall(PIN, Syscall.SCHED_SETAFFINITY, [0, len(mask), mask])
    if conditions.gs_base:
        yield SetupCall("set its GS base", Syscall.ARCH_PRCTL, [_ARCH_SET_GS, conditions.gs_base])
    if conditions.ssbd:
        arguments = [_PR_SET_SPECULATION_CTRL, _PR_SPEC_STORE_BYPASS, _PR_SPEC_DISABLE]
        yield SetupCall(DISABLE_BYPASS, Syscall.PRCTL, arguments)
    group_with_times, user_only = 0b1011, 0b110_0000
    for position, event in enumerate(conditions.events):
        attributes = struct.pack("<2IQ16x2Q16x", event.type, 64, event.config, group_with_times, user_only)
        leader = harness.COUNTERS_FD if position else -1
        yield SetupCall(COUNT, Syscall.PERF_EVENT_OPEN, [attributes, 0, -1, leader])


def _signals() -> Iterator[SetupCall]:
    labels = harness.program()[1]
    stack = struct.pack("<3Q", harness.SIGNAL_STACK, 0, harness.SIGNAL_STACK_SIZE)
    action = struct.pack("<4Q", labels["on_signal"], _SA_SIGINFO_RESTORER_ONSTACK, labels["end_signal"], 0)
    yield SetupCall("handle faults", Syscall.SIGALTSTACK, [stack])
    yield SetupCall("handle faults", Syscall.RT_SIGPROCMASK, [_SIG_SETMASK, bytes(8), 0, 8])
    for number in _FAULTS:
        yield SetupCall("handle faults", Syscall.RT_SIGACTION, [number, action, 0, 8])


def _limits(cpu_seconds: int) -> Iterator[SetupCall]:
    limits = {resource.RLIMIT_CPU: cpu_seconds, resource.RLIMIT_AS: _MEMORY_LIMIT, resource.RLIMIT_CORE: 0}
    for kind, wanted in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        yield SetupCall("limit itself", Syscall.SETRLIMIT, [kind, struct.pack("<2Q", limit, limit)])


def _filter() -> Pointer:
    """Build a seccomp filter that allows only the pipes, the clocks and exit. All else raises SIGSYS."""
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    x86_64, trap, allow = 0xC000_003E, 0x0003_0000, 0x7FFF_0000
    free = [Syscall.GETRUSAGE, Syscall.CLOCK_GETTIME, Syscall.RT_SIGRETURN, Syscall.EXIT_GROUP]
    # code, instructions to skip if true and if false, operand
    program = [
        (load, 0, 0, 4),  # seccomp_data.arch
        (jump_if_equal, 1, 0, x86_64),
        (give, 0, 0, trap),
        (load, 0, 0, 0),  # seccomp_data.nr
        *(step for number in free for step in ((jump_if_equal, 0, 1, number), (give, 0, 0, allow))),
        (jump_if_equal, 0, 2, Syscall.WRITE),
        (load, 0, 0, 16),  # the descriptor
        (jump_if_equal, 5, 4, 1),
        (jump_if_equal, 0, 3, Syscall.READ),
        (load, 0, 0, 16),
        (jump_if_equal, 2, 0, 0),
        (jump_if_equal, 1, 0, harness.COUNTERS_FD),
        (give, 0, 0, trap),
        (give, 0, 0, allow),
    ]
    return Pointer(struct.pack("<Q", len(program)), b"".join(struct.pack("<H2BI", *step) for step in program))
