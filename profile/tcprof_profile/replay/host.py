"""What this machine can give a replay: a CPU, counters, and a state of speculative store bypass."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from tcprof_core import topology
from tcprof_core.documents.facts import KernelFacts
from tcprof_core.documents.measurement import store_bypass_disabled
from tcprof_core.errors import BadInput
from tcprof_kernels.host import Host
from tcprof_kernels.machine import Needs
from tcprof_profile.replay.interface import Run
from tcprof_profile.replay.sandbox import confinement, process
from tcprof_profile.replay.sandbox.confinement import Conditions, Event
from tcprof_profile.replay.sandbox.process import SetupFailed

HARDWARE_EVENTS = (
    Event("cycles", 0, 0),
    Event("instructions", 0, 1),
    Event("branches", 0, 4),
    Event("branch_misses", 0, 5),
)


def facts() -> KernelFacts:
    with Host().start(Needs()) as machine:
        return machine.facts


def choose_cpu(cpu_id: int | None) -> int:
    """Give the CPU that was asked for, or else the best that is allowed."""
    process.check_platform()
    allowed = sorted(os.sched_getaffinity(0))
    if cpu_id is not None and cpu_id not in allowed:
        raise BadInput(f"tcprof may not run on CPU {cpu_id}", f"Choose from {', '.join(map(str, allowed))}.")
    return topology.best_cpu(allowed) if cpu_id is None else cpu_id


def prepare(run: Run[Any], conditions: Conditions) -> tuple[KernelFacts, Conditions]:
    """Describe this machine as a replay finds it, and give the conditions that it can meet."""
    machine = facts()
    # A host that disables store bypass for all processes refuses to be asked.
    conditions = replace(conditions, ssbd=conditions.ssbd and not store_bypass_disabled(machine))
    conditions = with_counters(run, conditions)
    return msgspec.structs.replace(machine, store_bypass=store_bypass(run, conditions)), conditions


def store_bypass(run: Run[Any], conditions: Conditions) -> str:
    """Give the state that a replay under these conditions runs in. Raise SetupFailed if it cannot start."""
    with run.start(conditions) as box:
        box.ask(box.memory.request(batches=1))
        return box.store_bypass()


def can_disable_bypass(run: Run[Any], conditions: Conditions) -> bool:
    try:
        return store_bypass(run, replace(conditions, ssbd=True)).endswith("mitigated")
    except SetupFailed as failure:
        if failure.purpose != confinement.DISABLE_BYPASS:
            raise
        return False


def with_counters(
    run: Run[Any], conditions: Conditions, events: Sequence[Event] = HARDWARE_EVENTS
) -> Conditions:
    """Add as many of the events to the conditions as this machine counts."""
    pmu = topology.pmu_bits(conditions.cpu_id)
    events = [
        event._replace(config=event.config | pmu) if event in HARDWARE_EVENTS else event for event in events
    ]
    for count in range(len(events), 0, -1):
        counting = replace(conditions, events=events[:count])
        try:
            store_bypass(run, counting)
        except SetupFailed as failure:
            if failure.purpose != confinement.COUNT:
                raise
        else:
            return counting
    return conditions
