"""Running a script in a guest, and stopping the guest at each run that the runner announces."""

import struct
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner.replies import Reply
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_core.documents.trace import PAGE_SIZE
from tcprof_kernels.guest.boot import GuestMachine
from tcprof_kernels.guest.gdb import GdbStub
from tcprof_profile.trace import stepping

T = TypeVar("T")

#: The runner calls this address with that of the program that is about to run. See runner/src/exact.c.
_SIGNAL_ADDRESS = 0x7C700000000
#: The stepping has its own limits, and the runner waits for it.
_TIMEOUT_S = 24 * 3600
#: Among gdb's registers, CR3 follows rip, the flags, the segments and their bases, CR0 and CR2.
_CR3 = struct.Struct("<204xQ")


class Stalled(Exception):
    """The guest went on for too long without a run."""


def follow(
    machine: GuestMachine, script: Sequence[RunnerRequest], visit: Callable[[GdbStub], T]
) -> tuple[list[T], list[Reply]]:
    """Carry out a script, and call `visit` at the first instruction of each announced run.

    If `visit` fails, the guest stays stopped.
    """
    with _running(machine, script) as (stub, running):
        return [visit(stub) for _ in _arrivals(stub, running.done)], running.result()


def follow_child(
    machine: GuestMachine,
    script: Sequence[RunnerRequest],
    visit: Callable[[GdbStub], bool],
    timeout_s: float,
) -> list[Reply]:
    """Carry out a script that announces a program twice: in the runner, and then in a child of the runner.

    From then on, call `visit` at the start of each run outside the runner's process, until it returns False.
    """
    with _running(machine, script) as (stub, running):
        if not stub.await_stop(running.done):
            return running.result()
        at_signal = stub.registers()
        entry, own_space = stepping.register(at_signal, "rdi"), _address_space(at_signal)
        _step_off(stub)
        stub.run_to(_SIGNAL_ADDRESS)
        deadline = time.monotonic() + timeout_s

        def has_ended() -> bool:
            if time.monotonic() > deadline:
                raise Stalled
            return running.done()

        while stub.await_stop(has_ended):
            registers, goes_on = stub.registers(), True
            if stepping.register(registers, "rip") != entry or _address_space(registers) == own_space:
                _step_off(stub)
            else:
                goes_on = visit(stub)
                deadline = time.monotonic() + timeout_s
            stub.run_to(entry if goes_on else _SIGNAL_ADDRESS)
        return running.result()


def _address_space(registers: bytes) -> int:
    """Identify the running process by its page tables. Under page-table isolation, they are a pair."""
    return int(_CR3.unpack_from(registers)[0]) // (2 * PAGE_SIZE)


def _step_off(stub: GdbStub) -> None:
    """Leave a breakpoint. QEMU sometimes ends a step before it has run anything."""
    start = stepping.register(stub.registers(), "rip")
    while stepping.register(stub.step(), "rip") == start:
        pass


@contextmanager
def _running(
    machine: GuestMachine, script: Sequence[RunnerRequest]
) -> Iterator[tuple[GdbStub, Future[list[Reply]]]]:
    """Start a script, in a guest that will stop at the runner's first signal."""
    stub = machine.stub
    assert stub
    # The runner's thread ends with QEMU at the latest.
    pool = ThreadPoolExecutor(1)
    try:
        stub.halt()
        stub.run_to(_SIGNAL_ADDRESS)
        yield stub, pool.submit(runner.execute, machine, script, timeout=_TIMEOUT_S)
        # A breakpoint that stayed in a program would stop the guest in the next one at that address.
        if stub.breakpoint != _SIGNAL_ADDRESS:
            stub.halt()
            stub.run_to(_SIGNAL_ADDRESS)
    except (EOFError, TimeoutError) as error:
        raise machine.failure("stopped answering while it was traced") from error
    finally:
        pool.shutdown(wait=False)


@contextmanager
def stopped(stub: GdbStub) -> Iterator[None]:
    """Stop a guest between two scripts."""
    stub.halt()
    yield
    stub.run_to(_SIGNAL_ADDRESS)


def _arrivals(stub: GdbStub, has_ended: Callable[[], bool]) -> Iterator[None]:
    while stub.await_stop(has_ended):
        stub.run_to(stepping.register(stub.registers(), "rdi"))
        if not stub.await_stop(has_ended):
            return
        yield
        stub.run_to(_SIGNAL_ADDRESS)
