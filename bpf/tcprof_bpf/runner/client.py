"""Builds the C runner, and runs scripts of its commands on any machine. See runner/src/main.c."""

import errno
import functools
import itertools
import os
import signal
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tcprof_bpf import build
from tcprof_bpf.runner import memory, requests, world
from tcprof_bpf.runner.replies import (
    BadEntryReply,
    ErrorReply,
    LostEntriesReply,
    NotLoadedReply,
    Refusal,
    RejectedReply,
    Reply,
    parse,
)
from tcprof_bpf.runner.requests import RunnerRequest
from tcprof_bpf.workload import Workload
from tcprof_core import tools
from tcprof_core.documents.recording import JUMP_TABLE, NotLoaded
from tcprof_core.errors import BadInput, CannotMeasure, last_lines
from tcprof_kernels.machine import Machine, Needs

NAME = "tcprof-runner"
SOURCES = Path(__file__).with_name("src")

_NEEDS_ROOT = (
    "Run tcprof as root (with --sudo for an SSH host), or use a guest such as debian:bookworm, "
    "which needs no privilege."
)
_MORE_MEMORY = "Give a guest more with --memory, or make the maps smaller with --max-entries."
#: The functions of libbpf that runner/src/deferred.c stands in front of.
_WRAPPED = ("bpf_prog_load", "bpf_prog_bind_map", "bpf_map_create", "bpf_map_update_elem")
#: The verifier's statistics, which end its log, start with one of these.
_VERIFIER_STATISTICS = ("verification time ", "processed ")
#: How the verifier reports the call that libbpf leaves where a CO-RE relocation failed.
_POISONED_RELOCATION = "unknown#195896080"


@functools.cache
def binary() -> Path:
    """Build the runner. If it is not static, a guest or an SSH host gets its libraries too."""
    return build.compile_with_libbpf(SOURCES, _WRAPPED, NAME)


def files(workloads: Iterable[Workload] = ()) -> dict[str, Path | bytes]:
    """List the files of the runner and of these workloads, for `Needs.files`."""
    return {NAME: binary()} | {name: data for workload in workloads for name, data in workload.files.items()}


def needs(workloads: Sequence[Workload], tools: Sequence[str] = ()) -> Needs:
    """Say what a machine needs in order to load these workloads."""
    return Needs(
        files=files(workloads),
        tools=[*tools, *world.tools(workloads)],
        memory_mib=memory.guest_mib(workloads),
        world=world.of(workloads),
    )


def load(workload: Workload) -> Iterator[RunnerRequest]:
    """Make the requests that load a workload under its shape's name, with its state and empty slots.

    The load is "rejected" if no program loads, or if only some are wanted and the entry does not.
    """
    handle, state, needed = workload.shape, workload.state, workload.route.needed
    if workload.route.kept:
        yield requests.ResumeLoad(handle)
    elif handle == JUMP_TABLE:
        yield requests.LoadWithJumps(handle, workload.object_file)
    elif not workload.objects:
        yield requests.LoadObject(handle, workload.object_file)
    else:
        yield requests.StartLoad(handle)
        for index, member in enumerate(workload.objects):
            yield from (requests.SetAlias(own, name) for name, own in member.own_names.items())
            for name in state.sizes.keys() & member.maps.keys():
                yield requests.SetMapSize(member.own_names.get(name, name), state.sizes[name])
            for value in state.globals:
                if value.object == index:
                    yield requests.SetGlobal(value.section, value.offset, value.value)
            yield requests.OpenObject(handle, workload.member_file(index))
        for name, inner in state.inner_maps.items():
            yield requests.AddInnerMap(handle, inner.outer, inner.key, name, inner.shape.max_entries)
        yield from (requests.AddEntries(handle, name, workload.entries_file(name)) for name in state.entries)
        if needed is None:
            yield from (requests.VerifyPrograms(handle), requests.RequireProgram(handle))
        else:
            if workload.entry in needed:
                yield requests.RequireProgram(handle, workload.entry)
            yield from (requests.VerifyPrograms(handle, [name]) for name in needed)
    if state.context:
        yield requests.SetContext(handle, state.context)


def load_filled(workload: Workload) -> list[RunnerRequest]:
    """Make the requests that load a workload and fill all its slots."""
    return [*load(workload), *requests.fills(workload.shape, workload.slots)]


def not_loaded(workload: Workload, replies: Iterable[Reply]) -> tuple[NotLoaded, ...]:
    """List the programs that the kernel refused, both earlier on the route and in these replies."""
    sites = workload.sites
    refused = {earlier.program: earlier for earlier in workload.route.refused}
    for reply in replies:
        if isinstance(reply, NotLoadedReply) and reply.handle == workload.shape:
            name, reason = reply.program, rejection_reason(reply)
            if reply.errno == errno.ENOMEM:
                reason += " (see --memory and --max-entries)"
            refused[name] = NotLoaded(name, reason, sites.get(name, 0))
    return tuple(refused.values())


def decode(result: tools.Completed) -> list[Reply]:
    """Parse the replies of a finished runner. Raise if it failed, or was refused the bpf call."""
    replies = parse(result.text)
    for reply in replies:
        if isinstance(reply, ErrorReply):
            raise _failure(reply.message, reply.errno)
        if isinstance(reply, BadEntryReply):
            raise _bad_entry(reply)
        if isinstance(reply, LostEntriesReply):
            raise BadInput(
                f"the LRU map {reply.map} evicted {reply.lost} of its {reply.given} entries as it was filled",
                f"Give it room to spare, as with --max-entries {reply.map}={2 * reply.max_entries}.",
            )
        # The verifier says EACCES or EPERM too, but then it leaves a log.
        if (
            isinstance(reply, RejectedReply)
            and not reply.verifier
            and reply.errno in (errno.EPERM, errno.ENOSYS)
        ):
            raise _failure("cannot load BPF programs", reply.errno)
    if result.status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        raise CannotMeasure("the runner was killed, as happens when memory runs out", _MORE_MEMORY)
    result.check()
    return replies


def execute(machine: Machine, script: Iterable[RunnerRequest], *, timeout: float) -> list[Reply]:
    return decode(machine.run([f"./{NAME}"], stdin=requests.encode(script), timeout=timeout))


def verifier_reason(log: str) -> str:
    """Return the last line of a verifier's log before its statistics, or "" if there is none."""
    lines = filter(None, log.splitlines())
    return ["", *itertools.takewhile(lambda line: not line.startswith(_VERIFIER_STATISTICS), lines)][-1]


def rejection_reason(reply: Refusal) -> str:
    """Say in one line why a load failed: the verifier's last word, or else libbpf's first."""
    reason = verifier_reason(reply.verifier) or reply.libbpf.partition("\n")[0] or os.strerror(reply.errno)
    if _POISONED_RELOCATION in reason:
        return f"{reason} (it uses a type or a field that neither this kernel nor a loaded module has)"
    if reply.missing_kfuncs:
        return f"{reason} (neither this kernel nor a loaded module has {reply.missing_kfuncs})"
    return reason


def rejection_log(reply: Refusal) -> str:
    return last_lines(reply.verifier or reply.libbpf)


def rejection_remedy(reply: Refusal) -> str:
    if reply.errno == errno.ENOMEM:
        return f"The kernel is short of memory. {_MORE_MEMORY}"
    if not reply.verifier:
        return "Use a kernel that has what the object needs."
    return "Fix the program, or use a kernel that accepts it."


def _bad_entry(reply: BadEntryReply) -> BadInput | CannotMeasure:
    name, number = reply.map, reply.errno
    message = f"the kernel refused entry {reply.index + 1} for the map {name}"
    if reply.missing_device:
        return BadInput(
            f"{message}, because this machine has no network device with the index {reply.missing_device}",
            f"In a guest, make one with --prepare: ip link add NAME index {reply.missing_device} type veth",
        )
    if number == errno.ENOMEM:
        return CannotMeasure(f"{message}, because it is short of memory", _MORE_MEMORY)
    if number in (errno.E2BIG, errno.ENOSPC):
        return BadInput(
            f"{message}, which has room for {reply.max_entries}",
            f"Raise that with --max-entries {name}=N.",
        )
    return BadInput(f"{message}: {os.strerror(number)}", "Check that its key and value suit the map's type.")


def _failure(message: str, number: int) -> CannotMeasure:
    remedies = {
        errno.EPERM: _NEEDS_ROOT,
        errno.EACCES: _NEEDS_ROOT,
        errno.ENOMEM: _MORE_MEMORY,
        errno.EBUSY: "Stop other work, or choose an idle CPU with --cpu-id.",
        errno.ENOSYS: "Use a kernel that was built with CONFIG_BPF_SYSCALL=y.",
    }
    return CannotMeasure(f"{message}: {os.strerror(number)}" if number else message, remedies.get(number, ""))
