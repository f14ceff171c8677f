"""One stack slot, reached by two kinds of address."""

import re
from collections import defaultdict
from collections.abc import Iterator

from iced_x86 import Register

from tcprof_jit.hazards.dataflow import FRAME, Dataflow
from tcprof_jit.hazards.editing import (
    Evidence,
    NoEdit,
    Replacement,
    Rewrite,
    assembled,
    rewrite,
)
from tcprof_jit.hazards.hazard import Hazard, recurring
from tcprof_jit.x86 import text
from tcprof_jit.x86.routines import Place
from tcprof_jit.x86.trace import Executed, use


def _in_frame(step: Executed) -> bool:
    return any(base in FRAME for base, *_ in use(step.line).memory)


def _aliased_stores(flow: Dataflow) -> Iterator[tuple[int, int]]:
    """Yield each store through a pointer, with the load that takes the same bytes from the frame.

    The load's address is known long before the store's, so the core can only guess that they are one.
    """
    for store, load in flow.queued():
        if _in_frame(flow.trace[load]) and not _in_frame(flow.trace[store]):
            yield store, load


def _through_frame(evidence: Evidence) -> Rewrite:
    """Store to the same slot by its place in the frame. The control still stores through the pointer."""
    steps = {
        flow.trace[store].place: flow.trace[store]
        for flow in evidence.flows
        for store, _ in _aliased_stores(flow)
    }
    offsets: dict[Place, set[int]] = defaultdict(set)
    for step in (step for flow in evidence.flows for step in flow.trace):
        if step.place in steps and step.store:
            offsets[step.place].add(step.store.address - step.registers[Register.RBP])
    pairs = {}
    for place, step in steps.items():
        if len(offsets[place]) > 1:
            raise NoEdit(f"`{text.text(step.line)}` does not always store to the same slot")
        direct = re.sub(r"\[.*\]", f"[rbp{min(offsets[place]):+}]", text.text(step.line))
        pairs[place] = Replacement(assembled(step.line, direct), [step.op.copy()])
    return rewrite(evidence.chain, pairs)


ALIASED_STORE = Hazard(
    name="aliased-store",
    why="A stack slot is written through a pointer, and soon read back through rsp or rbp.",
    order=20,
    rule=recurring(_aliased_stores),
    edits=[_through_frame],
)
