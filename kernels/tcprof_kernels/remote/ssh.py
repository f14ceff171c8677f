"""A kernel on another computer, reached through the system's OpenSSH client and the user's own config."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from tcprof_core import progress, tools
from tcprof_core.errors import BadInput, CannotMeasure, last_lines
from tcprof_kernels import agent, bundle
from tcprof_kernels.line import Channel
from tcprof_kernels.machine import Kernel, Needs

_MAIN = Path(__file__).with_suffix(".sh")
_LAUNCHER = Path(__file__).with_name("launch.sh")
_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[\da-f:.]+(?:%\w+)?)\])(?::(?P<port>\d{1,5}))?/?",
    re.ASCII | re.IGNORECASE,
)
_OPTIONS = (
    # Several hosts run at once, so none may ask for a password.
    "BatchMode=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=15",
    # A host's entry in the config may be meant for logins.
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)
_CONNECT_S = 60
_LEAVE_S = 10


class SshMachine(agent.AgentMachine):
    def __init__(self, host: "SshHost", line: Channel, errors: IO[bytes]) -> None:
        super().__init__(host.label, line)
        self._host = host
        self._errors = errors
        self._connected = False

    def greet(self) -> None:
        with self._in_step("on connecting"):
            self._line.write(agent.SCRIPT.read_bytes() + _MAIN.read_bytes(), _CONNECT_S)
            self._line.answer(_CONNECT_S)
        self._connected = True

    def failure(self, what: str) -> CannotMeasure:
        stderr = last_lines(os.pread(self._errors.fileno(), 1 << 20, 0))
        if re.search(
            r"^(sudo|doas):|(sudo|doas): (command )?not found|not in the sudoers", stderr, re.MULTILINE
        ):
            remedy = "Let that user run sudo with no password, or log in as root without --sudo or become."
            return CannotMeasure(f"sudo failed on {self.label}", remedy, detail=stderr)
        login = shlex.join(["ssh", *self._host.destination, "true"])
        message = f"{self.label} {what}" if self._connected else f"cannot connect to {self.label}"
        return CannotMeasure(message, f"Check that `{login}` works, and asks no question.", detail=stderr)

    def install(self, needs: Needs) -> None:
        """Send the job's files and this host's own tools, so that every side of a comparison has the same."""
        gathered = bundle.gather(needs.tools)
        for name, content in needs.files.items():
            if isinstance(content, Path) and bundle.linkage(content).loader:
                gathered.add_program(name, content)
            else:
                self.put({name: content})
        first_names: dict[Path, str] = {}
        for name, path in gathered.programs.items():
            loader = bundle.linkage(path).loader
            if not loader:
                self.put({f"bin/{name}": path})
                continue
            if not first_names:
                self.put({"../lib/loader": Path(loader)})
            self.write_file(name if name in needs.files else f"bin/{name}", _LAUNCHER.read_bytes(), 0o755)
            if first_names.setdefault(path, name) == name:
                self.put({f"../programs/{name}": path})
            else:
                self.run(
                    ["ln", "-s", first_names[path], f"../programs/{name}"], timeout=agent.STALL_S
                ).check()
        self.put({f"../lib/{name}": path for name, path in gathered.libraries.items()})
        self.put({f"../xtables/{path.name}": path for path in gathered.xtables})


class SshHost(Kernel):
    def __init__(self, label: str, host: str, options: Sequence[str], become: Sequence[str]) -> None:
        """Take ssh's `options`, and in `become` any command that the far side's shell runs under."""
        self.label = label
        self._host = host
        self.become = become
        #: ssh's arguments that say where to log in.
        self.destination = [*options, *(["--"] if host.startswith("-") else []), host]

    @property
    def remote(self) -> str | None:
        is_local = re.fullmatch(r"localhost|127(\.\d+){3}|::1", self._host.lower())
        return None if is_local else self._host.lower()

    @contextmanager
    def _start(self, needs: Needs) -> Iterator[SshMachine]:
        options = [word for option in _OPTIONS for word in ("-o", option)]
        shell = [shlex.quote(word) for word in (*self.become, "sh")]
        ssh = tools.require("ssh", f"reach {self.label}")
        argv: tools.Argv = [ssh, "-T", *options, *self.destination, *shell]
        pipe = subprocess.PIPE
        with (
            tempfile.TemporaryFile() as errors,
            tools.spawn(argv, stdin=pipe, stdout=pipe, stderr=errors) as process,
        ):
            machine = SshMachine(self, Channel(process), errors)
            with progress.task(f"connecting to {self.label}"):
                machine.greet()
            try:
                sending = f"sending {', '.join(needs.tools)} to {self.label}"
                with progress.task(sending) if needs.tools else nullcontext():
                    machine.install(needs)
                yield machine
            finally:
                # At the end of its input, the agent tidies up and exits.
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=_LEAVE_S)


def open_address(spec: str, *, sudo: bool) -> SshHost:
    address = _ADDRESS.fullmatch(spec)
    if not address or not 0 < int(address["port"] or 22) < 65536:
        raise BadInput(
            f"{spec} is not an SSH address",
            "Write it as ssh://host or ssh://user@host:port. Only a guest takes @ settings.",
        )
    options = [
        *(["-l", address["user"]] if address["user"] else []),
        *(["-p", address["port"]] if address["port"] else []),
    ]
    return SshHost(spec, address["host"] or address["ipv6"], options, ["sudo", "-n"] if sudo else [])
