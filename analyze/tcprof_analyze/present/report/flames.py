"""The section on where the samples fell: the graphs, each with what `flame` shows of it."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from tcprof_analyze.present import flame
from tcprof_analyze.present.blocks import Block, Details, Picture, Text, Tone
from tcprof_analyze.traces import scenarios
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import OWN_PROGRAMS
from tcprof_core.errors import BadInput
from tcprof_flame import graphs, stacks, units


def blocks(profiles: Sequence[Profile]) -> Iterator[Block]:
    of_chain = any(profile.shape not in OWN_PROGRAMS for profile in profiles)
    merged = " The links of the reference chain are merged into one." * of_chain
    yield Text(f"Click a frame to zoom.{merged}", Tone.NOTE)
    for profile in profiles:
        yield Picture(functools.partial(graphs.flame_graph, profile, merge_links=True))
        tables = flame.blocks([profile], merge_links=True, annotated=True)
        yield Details(f"The frames and instructions of {profile.kernel}", list(tables))
        yield from (Text(warning, Tone.WARNING) for warning in stacks.warnings_of(profile))
    for a, b in itertools.pairwise(profiles):
        if not scenarios.share_label(a.kernel, b.kernel):
            continue
        try:
            units.common_unit(a, b)
        except BadInput as error:
            yield Text(f"No difference is drawn: {error.message}.", Tone.NOTE)
            continue
        yield Picture(functools.partial(graphs.difference_graph, a, b, merge_links=True))
        table = flame.difference(a, b, merge_links=True)
        yield Details(f"The frames from {a.kernel} to {b.kernel}", list(table))
        for warning in flame.warnings_of_difference(a, b):
            yield Text(f"{a.kernel} and {b.kernel}: {warning}", Tone.WARNING)
