"""The one interface to a running kernel: put files, run a command, get files, describe yourself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.tools import Completed
from tcprof_kernels import describe

#: Files for a machine's work folder, by plain file name. A Path keeps its execute permission.
Files = Mapping[str, Path | bytes]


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

    @abstractmethod
    def start(self, needs: Needs) -> AbstractContextManager[Machine]:
        """Boot or connect. Nothing is left behind when the block ends."""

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
