"""The one interface to a running kernel: put files, run a command, get files, describe yourself."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.errors import BadInput
from tcprof_core.tools import Completed
from tcprof_kernels import describe

#: Files for a machine's work folder, by plain file name. A Path keeps its execute permission.
Files = Mapping[str, Path | bytes]


@dataclass(frozen=True)
class GuestScript:
    """A shell script of the user's. It is untrusted, so it runs only in a guest."""

    #: What messages call it.
    name: str
    text: str
    #: Files for the work folder, such as further commands in bin/.
    commands: Files = field(default_factory=dict)


@dataclass(frozen=True)
class World:
    """What a guest is given once it runs, before the job loads any program."""

    #: Functions and types that the programs take from the kernel. A module that holds one is loaded.
    btf_names: Collection[str] = ()
    scripts: Sequence[GuestScript] = ()


@dataclass(frozen=True)
class Needs:
    """What a job needs. It is stated before the start, because a guest's initramfs is built from it."""

    #: Files in the work folder from the start. For a guest this is much faster than `Machine.put`.
    files: Files = field(default_factory=dict)
    #: Programs to be run by these names, found with `tcprof_core.tools.find`.
    tools: Sequence[str] = ()
    #: Modules to load in a guest, with their dependencies. One that is built in or absent is passed over.
    modules: Sequence[str] = ()
    #: Further host files or folders that a tool opens while it runs, copied to the same path in a guest.
    paths: Sequence[Path] = ()
    cpus: int = 1
    memory_mib: int = 512
    world: World = World()


class Machine(ABC):
    """A running kernel with a POSIX shell, and a private work folder that goes when the job ends."""

    @abstractmethod
    def put(self, files: Files) -> None:
        """Write files into the work folder."""

    @abstractmethod
    def run(self, argv: Sequence[str], *, timeout: float, stdin: bytes = b"") -> Completed:
        """Run a command in the work folder. Raises CannotMeasure at the deadline, or if the machine dies."""

    @abstractmethod
    def get(self, name: str) -> bytes:
        """Read a file of the work folder."""

    def read_kernel(self, address: int, size: int) -> bytes | None:
        """Read kernel text from outside the kernel. Return None where that cannot be done, as on a host."""
        return None

    def describe(self) -> KernelFacts:
        script = describe.SCRIPT.read_bytes()
        return describe.parse(self.run(["sh"], stdin=script, timeout=60).check().text)

    @cached_property
    def facts(self) -> KernelFacts:
        """The result of `describe()`, which is asked only once."""
        return self.describe()


class FleetMember(msgspec.Struct, frozen=True):
    """A kernel's place in a fleet, where a host that fails does not fail the job."""

    #: The host's name in the inventory.
    name: str
    #: How many of the fleet's hosts may be at work at once.
    forks: int


class Kernel(ABC):
    """A kernel that can be run on, not yet started."""

    #: The KERNEL argument that named this kernel.
    label: str
    member: FleetMember | None = None
    #: Whether this is the kernel that tcprof runs on.
    is_host = False
    #: Whether it is started for the job alone, so that nothing done in it lasts.
    is_guest = False

    @contextmanager
    def start(self, needs: Needs) -> Iterator[Machine]:
        """Boot or connect. Nothing is left behind when the block ends."""
        self.admit(needs.world)
        with self._start(needs) as machine:
            self.furnish(machine, needs.world)
            yield machine

    def admit(self, world: World) -> None:
        """Raise BadInput if the job would run a script of the user's anywhere but in a guest."""
        if world.scripts and not self.is_guest:
            raise BadInput(
                f"{world.scripts[0].name} runs only in a guest, because a setup file is not trusted, "
                f"and {self.label} is a real machine",
                "Name a guest, such as debian:trixie or that kernel's vmlinuz, or leave the script out.",
            )

    def furnish(self, machine: Machine, world: World) -> None:
        """Give a started kernel its world. Only a guest does anything: no real machine is changed."""
        self.admit(world)

    @abstractmethod
    def _start(self, needs: Needs) -> AbstractContextManager[Machine]:
        """Boot or connect, with all that the job needs but its world."""

    def identity(self) -> str | None:
        """Hash all that decides this kernel's JIT output. Return None if that can change unseen."""
        return None

    def provenance(self) -> dict[str, str]:
        """Say where this kernel's image came from, for a saved document."""
        return {}

    @property
    def remote(self) -> str | None:
        """The name of the other computer that it runs on, or None if it uses this one's CPUs."""
        return None

    @property
    def emulated(self) -> bool:
        """Whether it is known, without starting it, that this kernel will run under emulation."""
        return False
