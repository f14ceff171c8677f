"""A client for QEMU's gdb stub, with which an emulated guest is stopped, stepped and read."""

import socket
import time
from collections.abc import Callable

from tcprof_kernels import cancel

#: The most memory that QEMU sends in one reply.
_CHUNK = 2048
_STALL_S = 60
#: A script that ends without a stop is noticed only between two waits of this length.
_POLL_S = 0.005


class GdbStub:
    """A connection to the stub. It raises EOFError once QEMU has gone, and TimeoutError on silence."""

    def __init__(self, line: socket.socket) -> None:
        self._line = line
        self._received = b""
        self.breakpoint: int | None = None
        self._is_ahead = self._owes_stop = False
        line.settimeout(_POLL_S)

    def halt(self) -> None:
        # Whether a stop is announced depends on QEMU's version, so a query marks the end of what it says.
        self._line.sendall(b"+\x03")
        self._send(b"qAttached")
        while self._reply() != b"1":
            pass

    def run_to(self, address: int) -> None:
        """Let the stopped guest go on, with this as its only breakpoint."""
        self._clear_breakpoint()
        self._ask(b"Z1,%x,1" % address)
        self.breakpoint = address
        self._send(b"c")

    def await_stop(self, gave_up: Callable[[], bool]) -> bool:
        """Wait for the guest to reach its breakpoint. Return False if `gave_up()` turns true first."""
        while not self._has_reply():
            if not self._receive() and gave_up():
                return False
        self._reply()
        self._clear_breakpoint()
        return True

    def registers(self) -> bytes:
        """Read the registers, in gdb's order for x86-64."""
        return bytes.fromhex(self._ask(b"g").decode())

    def step(self, *, and_next: bool = False) -> bytes:
        """Run one instruction, with interrupts and timers held back, and return the `registers`.

        With `and_next`, QEMU works on the following step while the caller does on this one. `read` then
        sees memory as that step leaves it, and only `read` and `step` may follow.
        """
        if not self._is_ahead:
            self._ask(b"s")
        self._catch_up()
        self._send(*((b"g", b"s") if and_next else (b"g",)))
        self._is_ahead = self._owes_stop = and_next
        return bytes.fromhex(self._reply().decode())

    def read(self, address: int, size: int) -> bytes | None:
        """Read virtual memory. Return None where it is not mapped."""
        self._catch_up()
        starts = range(0, size, _CHUNK)
        self._send(*(b"m%x,%x" % (address + start, min(_CHUNK, size - start)) for start in starts))
        replies = [self._reply() for _ in starts]
        return None if any(len(reply) % 2 for reply in replies) else bytes.fromhex(b"".join(replies).decode())

    def write(self, address: int, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK // 2):
            piece = data[start : start + _CHUNK // 2]
            self._ask(b"M%x,%x:%s" % (address + start, len(piece), piece.hex().encode()))

    def monitor(self, command: str) -> str:
        """Give a command to QEMU's monitor, and return what it printed."""
        self._send(b"qRcmd," + command.encode().hex().encode())
        printed = b""
        while (reply := self._reply()).startswith(b"O") and reply != b"OK":
            printed += bytes.fromhex(reply[1:].decode())
        return printed.decode(errors="replace")

    def _catch_up(self) -> None:
        if self._owes_stop:
            self._reply()
        self._owes_stop = False

    def _clear_breakpoint(self) -> None:
        if self.breakpoint is not None:
            self._ask(b"z1,%x,1" % self.breakpoint)
        self.breakpoint = None

    def _ask(self, packet: bytes) -> bytes:
        self._send(packet)
        return self._reply()

    def _send(self, *packets: bytes) -> None:
        try:
            self._line.sendall(b"".join(b"$%s#%02x" % (packet, sum(packet) & 0xFF) for packet in packets))
        except ConnectionError as error:
            raise EOFError from error

    def _has_reply(self) -> bool:
        return 0 <= self._received.find(b"#") <= len(self._received) - 3

    def _reply(self) -> bytes:
        deadline = time.monotonic() + _STALL_S
        while not self._has_reply():
            if not self._receive() and time.monotonic() > deadline:
                raise TimeoutError
        packet, _, rest = self._received.partition(b"#")
        self._received = rest[2:]
        return packet.partition(b"$")[2]

    def _receive(self) -> bool:
        cancel.check()
        try:
            data = self._line.recv(1 << 16)
        except TimeoutError:
            return False
        except ConnectionError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        self._received += data
        return True
