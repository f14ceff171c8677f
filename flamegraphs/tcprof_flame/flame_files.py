"""Choose, check and write the files of `flame`."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tcprof_core import files, keeping, saved
from tcprof_core.documents.profiles import Profile
from tcprof_core.errors import BadInput
from tcprof_flame import costs, folded, forked, graphs, renderers, stacks

_SUFFIXES = (".svg", ".folded", ".json")
#: With this many stacks, the picture is drawn while they are written.
_WORTH_A_PROCESS = 20_000


@dataclass(frozen=True)
class Style:
    merge_links: bool = False
    color: graphs.Color = "kind"
    #: The outside tool that draws the graph, or None for tcprof's own SVG.
    renderer: renderers.Renderer | None = None
    #: Whether samples are drawn where they landed. The saved profile has both attributions either way.
    raw: bool = False

    def __post_init__(self) -> None:
        """Refuse a style that cannot be drawn, before any time is spent on a profile."""
        if self.renderer:
            if self.color == "ipc":
                raise BadInput(f"{self.renderer} cannot colour by IPC", "Leave out --renderer or --color.")
            renderers.command(self.renderer)

    def attributed(self, profile: Profile) -> Profile:
        return stacks.as_landed(profile) if self.raw else profile


@dataclass(frozen=True)
class FlameFiles:
    """STEM.svg and STEM.folded, and STEM.json for a profile that is measured now.

    For a difference, each side has its own as STEM-a and STEM-b.
    """

    stem: Path
    #: For each side, the file that it is read from. None for a kernel.
    inputs: Sequence[Path | None]
    overwrite: bool

    def path(self, suffix: str, side: int | None = None) -> Path:
        mark = "" if side is None or len(self.inputs) == 1 else f"-{'ab'[side]}"
        return self.stem.with_name(self.stem.name + mark + suffix)

    def paths(self) -> list[Path]:
        """List the files that will be written. `flame x.folded -o x.svg` leaves its input alone."""
        sides = range(len(self.inputs))
        drawn = [self.path(suffix, side) for side in (None, *sides) for suffix in (".svg", ".folded")]
        kept = [self.path(".json", side) for side in sides if self.inputs[side] is None]
        read = {path.resolve() for path in self.inputs if path}
        return [path for path in dict.fromkeys(drawn + kept) if path.resolve() not in read]

    def _write(self, path: Path, data: files.Content) -> None:
        if path in self.paths():
            keeping.keep(path, data, overwrite=self.overwrite)

    def write_side(self, side: int, profile: Profile, style: Style) -> None:
        """Save a profile as soon as it is taken, so that a failure of the other side loses nothing."""
        if self.inputs[side] is None:
            self._write(self.path(".json", side), saved.encode(profile))
        profile = style.attributed(profile)
        shown = stacks.with_links_merged(profile) if style.merge_links else profile
        weights = stacks.sorted_weights(shown)

        def write_stacks() -> bytes:
            self._write(self.path(".folded", side), lambda: folded.encoded(weights))
            return b""

        def draw() -> bytes:
            if style.renderer:
                return renderers.render(style.renderer, shown, title=graphs.title_of(profile))
            color = style.color if costs.counter_events(profile) else "kind"
            return graphs.flame_graph(shown, color=color).encode()

        in_parallel = len(weights) >= _WORTH_A_PROCESS and not style.renderer and forked.cores() > 1
        _, picture = forked.results([write_stacks, draw]) if in_parallel else (write_stacks(), draw())
        self._write(self.path(".svg", side), picture)

    def write_difference(self, a: Profile, b: Profile, style: Style) -> None:
        a, b = style.attributed(a), style.attributed(b)
        sides = graphs.comparable(a, b, merge_links=style.merge_links)
        self._write(self.path(".folded"), folded.encode(*map(stacks.weights_per_run, sides)))
        if style.renderer:
            picture = renderers.render(style.renderer, *sides, title=f"From {a.kernel} to {b.kernel}")
        else:
            picture = graphs.difference_graph(a, b, merge_links=style.merge_links).encode()
        self._write(self.path(".svg"), picture)


def plan(
    specs: Sequence[str], kernels: Sequence[str], output: Path | None, *, overwrite: bool = False
) -> FlameFiles:
    """Choose and check where to write. `output` is a folder or one of the files; None picks a free name."""
    inputs = [None if spec in kernels else Path(spec) for spec in specs]
    labels = ("stdin" if spec == files.STDIN else Path(spec).name for spec in specs)
    name = "flame-" + "-".join(re.sub(r"[^\w.]+", "-", label, flags=re.ASCII)[:60] for label in labels)
    if output is None:
        stems = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        choices = (FlameFiles(Path(stem), inputs, overwrite) for stem in stems)
        outputs = next(
            choice for choice in choices if overwrite or not any(map(os.path.lexists, choice.paths()))
        )
    elif output.suffix in _SUFFIXES and not output.is_dir():
        outputs = FlameFiles(output.with_suffix(""), inputs, overwrite)
    elif output.suffix.lower() in (".png", ".pdf", ".html"):
        raise BadInput(f"cannot draw {output}: a flame graph is an SVG", "Name an .svg file, or a folder.")
    else:
        outputs = FlameFiles(output / name, inputs, overwrite)
    for path in outputs.paths():
        files.check_writable(path, overwrite=overwrite)
    return outputs
