"""Running a script in a guest, and stopping the guest at each run that the runner announces."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from tcprof_bpf.runner import client as runner
from tcprof_bpf.runner.replies import Reply
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_kernels.guest.boot import GuestMachine
from tcprof_kernels.guest.gdb import GdbStub
from tcprof_profile.trace import stepping

T = TypeVar("T")

#: The runner calls this address with that of the program that is about to run. See runner/src/exact.c.
_SIGNAL_ADDRESS = 0x7C700000000
#: The stepping has its own limits, and the runner waits for it.
_TIMEOUT_S = 24 * 3600


def follow(
    machine: GuestMachine, script: Sequence[RunnerRequest], visit: Callable[[GdbStub], T]
) -> tuple[list[T], list[Reply]]:
    """Carry out a script, and call `visit` at the first instruction of each announced run.

    If `visit` fails, the guest stays stopped.
    """
    stub = machine.stub
    assert stub
    # The runner's thread ends with QEMU at the latest.
    pool = ThreadPoolExecutor(1)
    try:
        stub.halt()
        stub.run_to(_SIGNAL_ADDRESS)
        running = pool.submit(runner.execute, machine, script, timeout=_TIMEOUT_S)
        return [visit(stub) for _ in _arrivals(stub, running.done)], running.result()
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
