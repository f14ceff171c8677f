"""The exact gates for a user's own programs, which judge each site and never pass one that is unseen."""

import msgspec

from tcprof_analyze.regressions import gates
from tcprof_analyze.regressions.gates import How, Judgement, Verdict
from tcprof_jit.diff import calls, pairing
from tcprof_jit.diff.calls import Allowed, LocatedSite
from tcprof_jit.image.listing import Image
from tcprof_jit.x86.roles import Kind

_WORST_FIRST = (Verdict.REGRESSION, Verdict.IMPROVEMENT, Verdict.CHANGED, Verdict.UNSEEN, Verdict.PASS)


def by_site(a: Image, b: Image, allowed: Allowed) -> list[Judgement]:
    """Judge each site, and put the totals first with the worst verdict of any site."""
    missing = [{failed.program: failed.sites for failed in image.shape.not_loaded} for image in (a, b)]
    pairs = calls.pair(a, b, pairing.pair_programs(a, b))
    judgements = []
    for before, after in pairs:
        call = after or before
        if call is None or call.listing.program in missing[1]:
            continue
        known = not call.site.kind.direct and allowed.covers(call.listing.program, call.origin)
        judged = gates.by_kind(f"{b.name}, {call.name}", _kinds(before), _kinds(after))
        if call.listing.program in missing[0]:
            judged = msgspec.structs.replace(judged, baseline="did not load")
        if judged.verdict is Verdict.REGRESSION and known:
            judged = msgspec.structs.replace(judged, verdict=Verdict.ALLOWED)
        elif call.listing.program in missing[0]:
            # A direct site is no worse than whatever it was.
            judged = msgspec.structs.replace(
                judged, verdict=Verdict.PASS if call.site.kind.direct else Verdict.UNSEEN
            )
        judgements.append(msgspec.structs.replace(judged, site=call.name))
    for program, sites in missing[1].items():
        if sites:
            kinds = [kind for x, _ in pairs if x and x.listing.program == program for kind in _kinds(x)]
            was = "did not load" if program in missing[0] else gates.census(kinds)
            name = f"{calls.counted(sites, 'site')} in {program}"
            judgements.append(_judgement(f"{b.name}, {name}", was, "did not load", Verdict.UNSEEN, name))
    verdicts = {judgement.verdict for judgement in judgements}
    worst = next((verdict for verdict in _WORST_FIRST if verdict in verdicts), _WORST_FIRST[-1])
    totals = [gates.census([kind for pair in pairs for kind in _kinds(pair[side])]) for side in (0, 1)]
    return [_judgement(b.name, totals[0], totals[1], worst, None), *judgements]


def by_size(a: Image, b: Image, limit: float) -> list[Judgement]:
    """Judge the instruction count of all the images, leaving out programs that either side did not load."""
    missing = dict.fromkeys(failed.program for image in (a, b) for failed in image.shape.not_loaded)
    before, after = (
        sum(len(listing.lines) for listing in image.listings() if listing.program not in missing)
        for image in (a, b)
    )
    judgements = [gates.by_count(f"{b.name}, in all its images", before, after, limit)]
    for program in missing:
        states = ["loaded" if program in image.programs else "did not load" for image in (a, b)]
        judgements.append(gates.unseen(f"{b.name}, {program}", How.IMAGE, *states))
    return judgements


def _kinds(call: LocatedSite | None) -> list[Kind]:
    # Whether a slot happens to be filled is no property of the kernel or of the program.
    return [Kind.DIRECT_JMP if call.site.kind.direct else call.site.kind] if call else []


def _judgement(label: str, baseline: str, candidate: str, verdict: Verdict, site: str | None) -> Judgement:
    return Judgement(
        label=label, how=How.IMAGE, baseline=baseline, candidate=candidate, verdict=verdict, site=site
    )
