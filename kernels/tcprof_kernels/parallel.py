"""Run one job on several kernels, side by side where that is right. One failure does not lose the others."""

import os
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from tcprof_core.errors import TcprofError
from tcprof_kernels import cancel
from tcprof_kernels.machine import Kernel

T = TypeVar("T")
K = TypeVar("K", bound=Kernel)

#: The most guests that boot at once, however many CPUs there are: each takes half a gigabyte or more.
_MOST_GUESTS = 8


@dataclass(frozen=True)
class JobOutcome(Generic[T]):
    """What a job gave on one kernel, or why it failed there."""

    spec: str
    value: T | None = None
    error: TcprofError | None = None


def values(outcomes: Sequence[JobOutcome[T]]) -> list[T]:
    """Return every job's value, or raise the first error."""
    for outcome in outcomes:
        if outcome.error:
            raise outcome.error
    return [cast(T, outcome.value) for outcome in outcomes]


def on_each(kernels: Sequence[K], job: Callable[[K], T], *, timing: bool) -> list[JobOutcome[T]]:
    """Run the job on each kernel, and return the outcomes in the order of `kernels`.

    Kernels of one computer take turns if the job is `timing` something. Different computers work at once,
    those of a fleet up to its limit.
    """
    outcomes: dict[int, JobOutcome[T]] = {}
    crashes: list[Exception] = []
    stopping = threading.Event()
    attempt = _within_forks(kernels, job)

    def work(waiting: "queue.SimpleQueue[int]") -> None:
        while not stopping.is_set():
            try:
                index = waiting.get_nowait()
            except queue.Empty:
                return
            try:
                outcomes[index] = JobOutcome(kernels[index].label, attempt(kernels[index]))
            except TcprofError as error:
                outcomes[index] = JobOutcome(kernels[index].label, error=error)

    def work_in_thread(waiting: "queue.SimpleQueue[int]", ended: threading.Event) -> None:
        try:
            work(waiting)
        except KeyboardInterrupt:
            pass
        except Exception as crash:
            crashes.append(crash)
        finally:
            ended.set()

    own, others = _queues(kernels, timing)
    # Wait on events, because a Thread.join that Ctrl-C breaks into can take a running thread for ended.
    threads: dict[threading.Thread, threading.Event] = {}
    try:
        for waiting in others:
            ended = threading.Event()
            thread = threading.Thread(target=work_in_thread, args=(waiting, ended), daemon=True)
            threads[thread] = ended
            thread.start()
        for waiting in own:
            work(waiting)
        for ended in threads.values():
            ended.wait()
    finally:
        stopping.set()
        _stop(threads)
    if crashes:
        raise crashes[0]
    return [outcomes[index] for index in range(len(kernels))]


def _within_forks(kernels: Sequence[K], job: Callable[[K], T]) -> Callable[[K], T]:
    forks = threading.Semaphore(min((kernel.member.forks for kernel in kernels if kernel.member), default=1))

    def limited(kernel: K) -> T:
        while not forks.acquire(timeout=cancel.POLL_S):
            cancel.check()
        try:
            cancel.check()
            return job(kernel)
        finally:
            forks.release()

    return lambda kernel: limited(kernel) if kernel.member else job(kernel)


def _stop(threads: dict[threading.Thread, threading.Event]) -> None:
    for thread in threads:
        cancel.interrupt(thread)
    for thread, ended in threads.items():
        # A thread that has not begun will find that it is to stop.
        if thread.ident is not None:
            ended.wait()


def _queues(
    kernels: Sequence[Kernel], timing: bool
) -> tuple[list["queue.SimpleQueue[int]"], list["queue.SimpleQueue[int]"]]:
    """Make the queues that the calling thread serves in turn, and one for each further thread.

    The host stays with the calling thread, because only that one feels Ctrl-C in the middle of a command.
    """
    host: queue.SimpleQueue[int] = queue.SimpleQueue()
    local: queue.SimpleQueue[int] = queue.SimpleQueue()
    remote: dict[str, queue.SimpleQueue[int]] = {}
    for index, kernel in enumerate(kernels):
        if kernel.remote:
            remote.setdefault(kernel.remote, queue.SimpleQueue()).put(index)
        else:
            (host if kernel.is_host and not timing else local).put(index)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1  # macOS lacks it.
    width = min(local.qsize() + host.qsize(), max(2, cpus), _MOST_GUESTS)
    return [host, local], [*remote.values(), *[local] * (0 if timing else width - 1)]
