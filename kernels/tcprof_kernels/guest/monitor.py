"""A client for QEMU's monitor (QMP), through which the state of a guest's CPUs and devices is moved."""

import json
import socket
from contextlib import suppress
from functools import cached_property
from typing import Any

_STALL_S = 60


class MonitorError(Exception):
    """QEMU refused a command, or a migration failed."""


class Monitor:
    """A connection to the monitor. It raises EOFError once QEMU has gone, and OSError on silence.

    The state that it moves leaves out the guest's memory, which is a file that tcprof shares with QEMU.
    QEMU would visit every page of that, and so make the host allocate those that the guest never used.
    """

    def __init__(self, line: socket.socket) -> None:
        line.settimeout(_STALL_S)
        self._line, self._messages = line, line.makefile("rb")
        self._migration = ""

    def close(self) -> None:
        self._messages.close()

    @cached_property
    def version(self) -> str:
        """QEMU's release, such as "7.2.15", from the greeting that opens the connection."""
        return "{major}.{minor}.{micro}".format_map(self._receive()["QMP"]["version"]["qemu"])

    def stop_and_export(self) -> bytes:
        """Stop the guest, and return its state."""
        with self._open_migration() as stream, stream.makefile("rb") as incoming:
            self._ask("stop")
            self._ask("migrate", uri="fd:state")
            state = incoming.read()
        self._await_migration()
        return state

    def import_state(self, state: bytes) -> None:
        """Load what `stop_and_export` returned, into a QEMU that was started with `-incoming defer`."""
        with self._open_migration() as stream:
            self._ask("migrate-incoming", uri="fd:state")
            # QEMU hangs up once it has what it needs, before the description that ends the state.
            with suppress(ConnectionError):
                stream.sendall(state)
                stream.shutdown(socket.SHUT_WR)
            self._await_migration()

    def go_on(self) -> None:
        self._ask("cont")

    def _open_migration(self) -> socket.socket:
        """Give QEMU one end of a new connection, under the name "state", and return the other."""
        assert self.version
        self._ask("qmp_capabilities")
        wanted = [{"capability": name, "state": True} for name in ("events", "x-ignore-shared")]
        self._ask("migrate-set-capabilities", capabilities=wanted)
        ours, theirs = socket.socketpair()
        with theirs:
            self._ask("getfd", theirs, fdname="state")
        ours.settimeout(_STALL_S)
        return ours

    def _await_migration(self) -> None:
        while self._migration not in ("completed", "failed"):
            self._receive()
        if self._migration == "failed":
            raise MonitorError("the migration failed")

    def _ask(self, command: str, *passed: socket.socket, **arguments: object) -> None:
        request = json.dumps({"execute": command, "arguments": arguments}).encode()
        socket.send_fds(self._line, [request], [connection.fileno() for connection in passed])
        while "return" not in (message := self._receive()):
            if "error" in message:
                raise MonitorError(message["error"]["desc"])

    def _receive(self) -> dict[str, Any]:
        line = self._messages.readline()
        if not line.endswith(b"\n"):
            raise EOFError
        message: dict[str, Any] = json.loads(line)
        if message.get("event") == "MIGRATION":
            self._migration = message["data"]["status"]
        return message
