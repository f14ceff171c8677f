"""Thunk bodies from a guest's memory, for a kernel whose /proc/kcore is missing or locked down."""

from collections.abc import Sequence

from tcprof_bpf.runner.replies import (
    BodyReply,
    NameReply,
    Reply,
    of_kind,
)
from tcprof_core.saved import Hex
from tcprof_jit.x86.decode import instructions
from tcprof_kernels.machine import Machine

# As in runner/src/symbols.c.
_BODY_SIZE = 160
_THUNK_NESTING = 3


def with_bodies(machine: Machine, replies: Sequence[Reply]) -> list[Reply]:
    """Return the runner's replies, with the "body" replies that it would have read from /proc/kcore."""
    named = [index for index, reply in enumerate(replies) if isinstance(reply, NameReply)]
    if not named or of_kind(replies, BodyReply):
        return list(replies)
    bodies: dict[int, bytes] = {}
    waiting = {reply.address for reply in of_kind(replies, NameReply)}
    for _ in range(_THUNK_NESTING):
        read = {at: code for at in waiting - bodies.keys() if (code := machine.read_kernel(at, _BODY_SIZE))}
        bodies |= read
        waiting = {line.target for at, code in read.items() for line in instructions(code, at) if line.target}
    added = [BodyReply(at, Hex(code)) for at, code in bodies.items()]
    return [*replies[: named[0]], *added, *replies[named[0] :]]
