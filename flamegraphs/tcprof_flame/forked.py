"""Run pure Python on several cores, without the time that a pool of processes takes to start."""

import os
import pickle
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import IO, TypeVar

T = TypeVar("T")


def cores() -> int:
    """Count the cores that may be used. That is one if there are other threads, since forking is unsafe."""
    if threading.active_count() > 1 or not hasattr(os, "sched_getaffinity"):
        return 1
    return len(os.sched_getaffinity(0))


def results(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Run the first job here and fork for the rest. Rerun a failed job here, so that it raises its error."""
    with ExitStack() as stack:
        pipes = [_start(job, stack) for job in jobs[1:]]
        done = [jobs[0]()]
        for job, pipe in zip(jobs[1:], pipes, strict=True):
            try:
                done.append(pickle.load(pipe))
            except (EOFError, pickle.UnpicklingError):
                done.append(job())
        return done


def _start(job: Callable[[], object], stack: ExitStack) -> IO[bytes]:
    read_end, write_end = os.pipe()
    pipe = stack.enter_context(os.fdopen(read_end, "rb"))
    with os.fdopen(write_end, "wb") as out:
        try:
            pid = os.fork()
        except OSError:
            return pipe
        if pid == 0:
            try:
                pipe.close()
                pickle.dump(job(), out)
                out.flush()
            finally:
                os._exit(0)
    stack.callback(os.waitpid, pid, 0)
    stack.callback(os.kill, pid, signal.SIGKILL)
    return pipe
