"""The two-way byte stream to QEMU or ssh, read and written under a deadline."""

import os
import select
import subprocess
import time
from collections.abc import Callable

from tcprof_kernels import cancel

_MARK = b"tcprof: "


class Channel:
    """A process's pipes. It raises TimeoutError at the deadline, and EOFError once the process has gone."""

    def __init__(
        self, process: "subprocess.Popen[bytes]", on_silence: Callable[[], None] = lambda: None
    ) -> None:
        assert process.stdin and process.stdout
        self._sink, self._source = process.stdin.fileno(), process.stdout.fileno()
        os.set_blocking(self._sink, False)
        self._received = bytearray()
        self._on_silence = on_silence

    def write(self, data: bytes, timeout: float) -> None:
        """Write all of `data`. `timeout` is the longest stall allowed."""
        rest = memoryview(data)
        while rest:
            self._wait(self._sink, select.POLLOUT, time.monotonic() + timeout)
            try:
                rest = rest[os.write(self._sink, rest) :]
            except BrokenPipeError as error:
                raise EOFError from error

    def read(self, size: int, timeout: float) -> bytes:
        """Read exactly `size` bytes. `timeout` is the longest stall allowed."""
        while len(self._received) < size:
            self._receive(time.monotonic() + timeout)
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

    def answer(self, timeout: float) -> list[str]:
        """Read the words of the agent's next answer, and drop whatever a login script printed before it."""
        deadline = time.monotonic() + timeout
        while True:
            while b"\n" not in self._received:
                self._receive(deadline)
            _, mark, words = self.read(self._received.index(b"\n") + 1, 0).rpartition(_MARK)
            if mark:
                return words.decode(errors="replace").split()

    def _receive(self, deadline: float) -> None:
        self._wait(self._source, select.POLLIN, deadline)
        data = os.read(self._source, 1 << 20)
        if not data:
            raise EOFError
        self._received += data

    def _wait(self, descriptor: int, event: int, deadline: float) -> None:
        poll = select.poll()
        poll.register(descriptor, event)
        while True:
            cancel.check()
            if poll.poll(1000 * max(0, min(cancel.POLL_S, deadline - time.monotonic()))):
                return
            if time.monotonic() >= deadline:
                raise TimeoutError
            self._on_silence()
