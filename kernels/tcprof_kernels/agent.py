"""Drive a guest or an SSH host through agent.sh, which runs on it."""

import os
import shlex
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tcprof_core.errors import BadInput, CannotMeasure, TcprofError, last_lines
from tcprof_core.tools import Completed
from tcprof_kernels.line import Channel
from tcprof_kernels.machine import Files, Machine

SCRIPT = Path(__file__).with_suffix(".sh")
#: The longest stall allowed in a request that only moves bytes.
STALL_S = 60
_STOP_S = 10


def encode_request(words: Sequence[str | int]) -> bytes:
    """Quote the words as one line of shell."""
    line = " ".join(shlex.quote(str(word)) for word in words)
    if "\0" in line:
        raise BadInput(f"{line!r} holds a NUL", "Use a plain name.")
    return os.fsencode(line.replace("\n", "'\"$newline\"'") + "\n")


def load(content: Path | bytes) -> tuple[bytes, int]:
    """Return the bytes and the mode of one value of `Files`."""
    if isinstance(content, bytes):
        return content, 0o644
    try:
        return content.read_bytes(), 0o755 if os.access(content, os.X_OK) else 0o644
    except OSError as error:
        raise BadInput(f"cannot read {content}: {error.strerror}", "Check the path.") from error


class AgentMachine(Machine):
    def __init__(self, label: str, line: Channel) -> None:
        self.label = label
        self._line = line
        self._lost: TcprofError | None = None

    @abstractmethod
    def failure(self, what: str) -> TcprofError:
        """Make the error for a machine that died or fell silent, with what is known of the cause."""

    def put(self, files: Files) -> None:
        for name, content in files.items():
            self.write_file(name, *load(content))

    def get(self, name: str) -> bytes:
        (size,) = self._ask("size", name)
        if size < 0:
            raise CannotMeasure(f"the job left no readable {name} on {self.label}")
        return self._fetch(name, size)

    def run(self, argv: Sequence[str], *, timeout: float, stdin: bytes = b"") -> Completed:
        if stdin:
            self.write_file("../stdin", stdin, 0o644)
        request = encode_request(["run", "../stdin" if stdin else "/dev/null", *argv])
        name = Path(argv[0]).name
        with self._in_step(f"while it ran {name}"):
            self._line.write(request, STALL_S)
            stopped: BaseException | None = None
            try:
                words = self._line.answer(timeout)
                self._line.write(b"done\n", STALL_S)
            except (TimeoutError, KeyboardInterrupt) as reason:
                stopped, words = reason, self._stop(reason)
        if isinstance(stopped, KeyboardInterrupt):
            raise stopped
        status, out_size, err_size = map(int, words)
        stderr = self._fetch("../stderr", err_size)
        if stopped:
            raise CannotMeasure(
                f"{name} did not finish within {timeout:g} s on {self.label}",
                "Try again when the machine is less busy.",
                detail=last_lines(stderr),
            )
        return Completed(tuple(argv), status, self._fetch("../stdout", out_size), stderr)

    def write_file(self, name: str, data: bytes, mode: int) -> None:
        self._copy_step(name, "create", name, f"{mode:o}")
        if data:
            self._append(name, data)

    def _append(self, name: str, data: bytes) -> None:
        self._copy_step(name, "append", name, len(data), payload=data)

    def _copy_step(self, name: str, *words: str | int, payload: bytes = b"") -> None:
        if self._ask(*words, payload=payload) != [0]:
            # The agent would read the bytes that it did not take as further requests.
            self._lost = self.failure(f"could not copy {name}")
            raise self._lost

    def _fetch(self, name: str, size: int) -> bytes:
        if not size:
            return b""
        self._ask("send", name, size)
        with self._in_step(f"while it sent {name}"):
            return self._line.read(size, STALL_S)

    def _ask(self, *words: str | int, payload: bytes = b"") -> list[int]:
        request = encode_request(words)
        with self._in_step("while files were copied"):
            self._line.write(request + payload, STALL_S)
            return [int(word) for word in self._line.answer(STALL_S)]

    def _stop(self, reason: BaseException) -> list[str]:
        """End the running command, and return its answer."""
        with suppress(TimeoutError, EOFError):
            self._line.write(b"stop\n", _STOP_S)
            return self._line.answer(_STOP_S)
        raise reason

    @contextmanager
    def _in_step(self, when: str) -> Iterator[None]:
        """Guard an exchange. One that breaks off leaves the two ends out of step, so none may follow it."""
        if self._lost:
            raise self._lost
        try:
            yield
        except (TimeoutError, EOFError) as error:
            self._lost = self.failure(f"{'hung' if isinstance(error, TimeoutError) else 'went away'} {when}")
            raise self._lost from error
        except KeyboardInterrupt:
            self._lost = CannotMeasure(f"{self.label} was interrupted {when}")
            raise
