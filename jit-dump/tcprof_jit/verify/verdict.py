"""One result for each check, from what the kernel did when it was recorded and from replay."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from tcprof_core.documents.recording import BUILT_IN, Recording
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.verification import (
    BY_REPLAY,
    IN_KERNEL,
    LIMIT,
    Behaviour,
    BrokenKernel,
    Observation,
    Verification,
    decisive,
)
from tcprof_jit.verify import mitigations
from tcprof_jit.verify.replayed import by_replay

#: The key of a recording's provenance for a source file that was newer than the image.
_NEWER_SOURCE = "newer_source"


def verify(document: Recording | Trace, *, replay: bool = True) -> Verification:
    """Give the result of every check. A trace has only those that were made in the boot that traced it.

    A recording is replayed even where its kernel was checked, since replay sees a stray read that a kernel
    may survive.
    """
    if isinstance(document, Trace):
        observations = document.verification or untried(document.name, "the trace holds no checks").checks
    else:
        replayed = by_replay(document) if replay else []
        observations = [*document.verification, *_returned(document, replayed), *replayed]
        observations.append(mitigations.check(document))
    return summed_up(document.name, observations, document.kernel.release, out_of_date([document]))


def require_sound(recordings: Iterable[Recording]) -> None:
    """Raise BrokenKernel for the first one that fails a check."""
    for recording in recordings:
        if (verification := verify(recording)).broken:
            raise BrokenKernel(verification)


def untried(kernel: str, reason: str) -> Verification:
    return summed_up(kernel, [Observation(name=name, ok=None, found=reason) for name in Behaviour])


def summed_up(
    kernel: str, observations: Sequence[Observation], release: str = "", warnings: Sequence[str] = ()
) -> Verification:
    checks = []
    for name in dict.fromkeys((*Behaviour, *(check.name for check in observations))):
        own = [check for check in observations if check.name == name]
        one = decisive(
            own or [Observation(name=name, ok=None, found="an earlier release did not make this check")]
        )
        if one.ok and not one.known:
            ways = {way for check in own if check.ok for way in check.how.split(" and ")}
            one = replace(one, how=" and ".join(way for way in (IN_KERNEL, BY_REPLAY) if way in ways))
        checks.append(replace(one, name=str(name)))
    broken = any(check.ok is False for check in checks)
    search = next((check.search for check in observations if check.search), None)
    return Verification(
        kernel=kernel, release=release, broken=broken, checks=checks, warnings=list(warnings), search=search
    )


def _returned(recording: Recording, replayed: Sequence[Observation]) -> Iterator[Observation]:
    """Check what the reference chain returned in the kernel. At each depth, it must return that depth."""
    # Wrong values beside code that passes every check come from an edit of the file, which replay reports.
    credible = recording.verification or any(check.ok is False for check in replayed)
    credible = credible or not any(check.ok for check in replayed)
    for name in BUILT_IN:
        values = recording.shapes[name].retvals if name in recording.shapes else []
        depth = next((depth for depth, value in enumerate(values) if value != depth), None)
        if depth is None and values:
            yield Observation(name=Behaviour.CHAIN, ok=True, how=IN_KERNEL)
        elif depth is not None and credible:
            fault = f"the {name} chain of {depth} calls returns {values[depth]}, not {depth}"
            stops_early = depth > LIMIT // 2 and set(values[depth:]) == {depth - 1}
            limit = Behaviour.SUBPROGRAM_LIMIT if name == "subprog" else Behaviour.LIMIT
            yield Observation(
                name=limit if stops_early else Behaviour.CHAIN, ok=False, how=IN_KERNEL, found=fault
            )


def out_of_date(recordings: Iterable[Recording | Trace]) -> list[str]:
    """Warn of each recording or trace whose kernel tree was changed and not built again."""
    return [
        f"the image of {document.name} is older than its source {document.provenance[_NEWER_SOURCE]}, "
        "so it may lack the latest change. Run `make bzImage`."
        for document in recordings
        if _NEWER_SOURCE in document.provenance
    ]
