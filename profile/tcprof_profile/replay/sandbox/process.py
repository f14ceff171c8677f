"""Starting the replay process, and talking to it."""

import errno
import os
import select
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from tcprof_core import system, tools
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError
from tcprof_jit.relink.portable import Chain
from tcprof_profile.replay.sandbox import confinement, harness
from tcprof_profile.replay.sandbox.confinement import Conditions
from tcprof_profile.replay.sandbox.harness import HarnessReply, HarnessRequest, HarnessStatus, SetupCall
from tcprof_profile.replay.sandbox.memory import Memory, SharedMemory, Surroundings
from tcprof_profile.replay.sandbox.placement import Placement

#: Of processor time for the whole process. A sweep of all depths takes a hundredth of a second.
CPU_SECONDS = 20
_DEADLINE_S = 60
_MFD_EXEC = 0x10
M = TypeVar("M", bound=SharedMemory, covariant=True)
S = TypeVar("S", bound=SharedMemory)
UNTRUSTWORTHY = "The sandbox stopped it, and nothing was harmed. The recording is corrupt: record it again."


class SetupFailed(CannotMeasure):
    def __init__(self, call: SetupCall, number: int) -> None:
        remedies = {
            confinement.DISABLE_BYPASS: "This CPU or kernel does not support that. Leave out --ssbd.",
            confinement.PIN: "Choose another CPU with --cpu-id.",
        }
        super().__init__(
            f"the replay process could not {call.purpose}: {os.strerror(number)}",
            remedies.get(call.purpose, "Replay needs Linux 4.17 or later, with seccomp allowed."),
        )
        self.purpose = call.purpose


@contextmanager
def memory_file(name: str, data: bytes) -> Iterator[int]:
    """Put the data in an executable file that is on no disk, and give its descriptor."""
    try:
        try:
            descriptor = system.memfd_create(name, _MFD_EXEC)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Before Linux 6.3, which made the flag.
                raise
            descriptor = system.memfd_create(name)
    except OSError as error:
        raise CannotMeasure(
            f"cannot make the replay program in memory: {error.strerror}", "vm.memfd_noexec must be below 2."
        ) from error
    with os.fdopen(descriptor, "wb") as stream:
        stream.write(data)
        stream.flush()
        yield descriptor


def check_platform() -> None:
    system.require_x86_linux("replay")


class Sandbox(Generic[M]):
    """A running replay process, with one chain or one trace in its memory."""

    def __init__(self, process: "subprocess.Popen[bytes]", memory: M, calls: Sequence[SetupCall]) -> None:
        self._process, self.memory, self._calls = process, memory, calls

    def ask(self, request: HarnessRequest) -> HarnessReply:
        """Send a request and wait for its report. After a report of a fault, the process is gone."""
        process = self._process
        assert process.stdin and process.stdout
        # A process that failed to set itself up has left its report behind.
        with suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), request.pack())
        answers = select.poll()
        answers.register(process.stdout, select.POLLIN)
        if not answers.poll(_DEADLINE_S * 1000):
            raise self._gone(f"gave no answer within {_DEADLINE_S} s")
        data = os.read(process.stdout.fileno(), harness.REPORT_SIZE)
        if len(data) < harness.REPORT_SIZE:
            raise self._gone(self._ending())
        report = harness.parse_report(data, request.batches)
        if failed := harness.failed_call(report, self._calls):
            raise SetupFailed(*failed)
        return report

    def store_bypass(self) -> str:
        """Read the process's state of speculative store bypass. It must have answered once."""
        with suppress(OSError):
            for line in Path(f"/proc/{self._process.pid}/status").read_text().splitlines():
                if line.startswith("Speculation_Store_Bypass:"):
                    return line.partition(":")[2].strip()
        return ""

    def _ending(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            if self._process.wait(1) == -signal.SIGKILL:
                return f"was killed, as it is after {CPU_SECONDS} s of processor time"
        return "ended without an answer"

    def _gone(self, how: str) -> TcprofError:
        return CannotMeasure(
            f"the replay of {self.memory.title} {how}",
            "If this happens again, its file is corrupt: record it again.",
        )


def misbehaviour(report: HarnessReply) -> str:
    """Say what the code did, if a request ended in a signal, or ran on and on."""
    what: dict[int, str] = {
        HarnessStatus.LOG_FULL: "does not end: it was still running",
        signal.SIGSYS: "tried to make a system call",
        signal.SIGSEGV: f"reached for memory that is not its own ({report.value:#x})",
        signal.SIGFPE: "divided by zero",
    }
    return what.get(report.status, "ran an instruction that traps")


def fault(chain: Chain, report: HarnessReply, where: str) -> BadInput:
    return BadInput(f"{chain.title} {misbehaviour(report)} {where}", UNTRUSTWORTHY)


def start(
    chain: Chain, surroundings: Surroundings, placement: Placement, conditions: Conditions
) -> AbstractContextManager[Sandbox[Memory]]:
    check_platform()
    return serve(Memory(chain, surroundings, placement), conditions)


@contextmanager
def serve(memory: S, conditions: Conditions) -> Iterator[Sandbox[S]]:
    """Start a replay process on this memory, which is closed with the process."""
    with ExitStack() as stack:
        stack.enter_context(closing(memory))
        calls = confinement.calls(memory.regions, conditions, CPU_SECONDS)
        program = stack.enter_context(memory_file("tcprof-harness", harness.executable(calls)))
        pipe = subprocess.PIPE
        process = stack.enter_context(
            tools.spawn(
                [f"/proc/self/fd/{program}"],
                stdin=pipe,
                stdout=pipe,
                stderr=memory.descriptor,
                pass_fds=[program],
                env={},
            )
        )
        try:
            yield Sandbox(process, memory, calls)
        finally:
            process.kill()
            process.wait()
