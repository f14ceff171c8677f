"""Hand folded stacks to FlameGraph's flamegraph.pl or to inferno."""

import html
import re
from pathlib import Path
from typing import Literal

from tcprof_core import tools
from tcprof_core.documents.profiles import Profile
from tcprof_core.errors import CannotMeasure
from tcprof_core.escaping import one_line
from tcprof_flame import folded, stacks, units

Renderer = Literal["flamegraph.pl", "inferno"]

#: Where Debian's libdevel-nytprof-perl has it, which is on no one's PATH.
_DEBIAN_SCRIPT = Path("/usr/share/perl5/Devel/NYTProf/flamegraph.pl")
# Both tools would take the end of such a name for the first count of a difference.
_LOOKS_LIKE_COUNT = re.compile(r"\s(?=\d+\.?\d*$)")
#: Weights are given for this many runs, as both tools round to whole numbers and frames cost under 1 ns.
_RUNS = 1000


def command(renderer: Renderer) -> list[str | Path]:
    if renderer == "inferno":
        if inferno := tools.find("inferno-flamegraph"):
            return [inferno]
        raise CannotMeasure("inferno-flamegraph was not found", "Install it: cargo install inferno")
    if tools.find(renderer) is None and _DEBIAN_SCRIPT.is_file():
        return [tools.require("perl", "run flamegraph.pl"), _DEBIAN_SCRIPT]
    return [tools.require(renderer, "draw with --renderer flamegraph.pl")]


def _column(profile: Profile) -> dict[str, float]:
    column: dict[str, float] = {}
    for stack, weight in stacks.weights_per_run(stacks.as_text(profile)).items():
        name = _LOOKS_LIKE_COUNT.sub("_", one_line(stack))
        column[name] = column.get(name, 0) + (round(weight * _RUNS) if profile.runs else weight)
    return column


def render(renderer: Renderer, *profiles: Profile, title: str) -> bytes:
    """Have the tool draw an SVG of one profile, or of the difference between two."""
    unit = units.unit_of(profiles[0])
    count_name = f"{unit.name} per {_RUNS} runs" if unit.per_run else unit.name
    labels = {"title": title, "countname": count_name, "subtitle": " ".join(units.paths(*profiles))}
    if renderer == "flamegraph.pl":
        # It escapes frames, but copies these into the SVG as they are.
        labels = {option: html.escape(text) for option, text in labels.items()}
    argv = [*command(renderer), *(f"--{option}={one_line(text)}" for option, text in labels.items() if text)]
    text = folded.encode(*map(_column, profiles))
    return tools.run(argv, stdin=text, timeout=600).check("Leave out --renderer.").stdout
