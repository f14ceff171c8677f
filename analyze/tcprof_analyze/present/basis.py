"""The notes under a table of times: what a figure is the time of, why, and how it was obtained."""

from collections.abc import Iterator, Sequence

from tcprof_analyze.calls.summary import Result
from tcprof_analyze.present import caches
from tcprof_analyze.present.numbers import store_bypass
from tcprof_core import packet_path
from tcprof_core.documents import mitigations
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.measurement import REPLAY
from tcprof_core.documents.recording import OBJECT, OWN_PROGRAMS

BLIND_SPOTS = (
    "Replay repeats a packet with warm caches and predictors, on one CPU. Only a cold figure allows for "
    "cache misses, and none for contention between CPUs, the driver, or what mitigations cost only in "
    "kernel mode."
)


def why_per(per: str, shape: str, *, traced: bool) -> str:
    """Say whether the figures are per call, per packet or per run, and why."""
    if traced:
        one = packet_path.a_run(per)
        why = f"a trace was replayed: {one}'s whole path, with any helpers and maps that it calls"
    elif per == "packet":
        why = "the programs' own work cannot be told apart from their tail calls"
    elif per == "run":
        why = "only one depth was timed, and the cost of a call takes two"
    elif shape in OWN_PROGRAMS:
        why = "the JIT code was replayed at each depth. Each call includes the work of the program it reaches"
    else:
        why = "the chain repeats one step, whose cost is the slope of a run's time over depth"
    return f"Figures are per {per}, because {why}."


def of_results(results: Sequence[Result]) -> list[str]:
    """Say how the figures were obtained, and say only once what holds for several."""
    lines = [line for result in results for line in _of_result(result)]
    lines += mitigations.sentences((result.kernel, result.mitigations) for result in results)
    if taken_out := [timed.preparing_ns.value for result in results for timed in result.paths]:
        span = " to ".join(dict.fromkeys(f"{ns:.0f}" for ns in (min(taken_out), max(taken_out))))
        lines += [
            "Stepping, before and after the repeats, showed the guest's path instruction for instruction. "
            f"Putting memory back and starting a run take {span} ns, which are taken out.",
            *([caches.METHOD] if any(row.cold for result in results for row in result.cache_lines) else []),
            BLIND_SPOTS,
        ]
    return list(dict.fromkeys(lines))


def _of_result(result: Result) -> Iterator[str]:
    cpu = cpu_name(result)
    if result.emulated:
        yield (
            f"{result.kernel} ({result.release}) ran under emulation: its times say nothing about hardware. "
            f"To time its code on this CPU, use `tcprof replay` with the same kernel and programs."
        )
    elif result.method == REPLAY:
        yield f"Replayed on {cpu}, with {store_bypass(result.ssbd)}."
    else:
        yield f"Timed inside {result.release} on {cpu}, with {store_bypass(result.ssbd)}."
    if result.shape == "loaded":
        yield (
            f"± is a 95% interval for the mean of {result.rounds} windows of time. The kernel bills the "
            "whole chain to its entry program, and its figure includes some of the statistics' own cost."
        )
        return
    if result.feeding:
        yield "Times and rates are of the programs alone. A driver's own work comes on top."
    else:
        yield why_per(result.unit, result.shape, traced=bool(result.paths))
    if result.shape == OBJECT and result.ns_per_call:
        yield (
            "At each depth the next slot is empty, so a step between depths is a call and the next program's "
            "work, less the work of falling through. It is not the cost of a call."
        )
    if (result.cycles and not result.cycles_counted) or (
        result.per == "call" and result.cycles_source == "estimated"
    ):
        yield "~ marks an estimate from the time and the measured core clock: no cycles were counted."
    yield (
        f"± is a 95% interval over {result.rounds} rounds. It is the spread of batch means, "
        "not of single runs."
    )
