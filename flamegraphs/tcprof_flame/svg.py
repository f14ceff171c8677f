"""Write boxes as an interactive SVG that works alone, or beside others inside an HTML page."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tcprof_core.escaping import printable
from tcprof_flame.tree import NodePosition

_ROW = 18
_TOP = 92
_SUBTITLE = 16
_BOTTOM = 30
#: Labels are cut for this width. The script cuts them again for the real one.
_LIKELY_WIDTH = 1000
_CHARACTER = 6.7


@dataclass(frozen=True)
class Box:
    place: NodePosition
    fill: str
    #: The tooltip, after the frame's name.
    detail: str
    #: A figure to show after the name, where there is room.
    figure: str = ""
    vanished: bool = False


@dataclass(frozen=True)
class Key:
    """One entry of the legend."""

    fill: str
    meaning: str
    vanished: bool = False


def _text(text: str) -> str:
    return html.escape(printable(text))


def _label(box: Box) -> str:
    room = int((box.place.width * _LIKELY_WIDTH - 5) / _CHARACTER)
    name = box.place.name
    fitting = [label for label in (f"{name} {box.figure}".rstrip(), name) if len(label) <= room]
    return fitting[0] if fitting else name[: room - 1] + "\N{HORIZONTAL ELLIPSIS}" if room > 3 else ""


def _percent(share: float) -> str:
    return f"{100 * share:.6f}".rstrip("0").rstrip(".") + "%"


def _frame(box: Box, levels: int) -> str:
    place = box.place
    return (
        f'<svg class="frame{" vanished" if box.vanished else ""}" x="{_percent(place.left)}" '
        f'y="{(levels - 1 - place.level) * _ROW}" width="{_percent(place.width)}" height="{_ROW - 1}" '
        f'data-name="{_text(place.name)}" data-figure="{_text(box.figure)}" data-level="{place.level}">'
        f"<title>{_text(f'{place.name}: {box.detail}')}</title>"
        f'<rect width="100%" height="100%" fill="{box.fill}"/>'
        f'<text x="3" y="12.5">{_text(_label(box))}</text></svg>'
    )


def _legend(keys: Sequence[Key], below: int) -> str:
    entries, x = [], 0.0
    for key in keys:
        entries.append(
            f'<g class="key{" vanished" if key.vanished else ""}"><rect x="{x:.0f}" y="{47 + below}" '
            f'width="11" height="11" fill="{key.fill}"/>'
            f'<text x="{x + 15:.0f}" y="{57 + below}">{_text(key.meaning)}</text></g>'
        )
        x += 28 + _CHARACTER * len(key.meaning)
    return "".join(entries)


def render(
    boxes: Sequence[Box], *, title: str, subtitles: Sequence[str], keys: Sequence[Key], note: str
) -> str:
    """Draw the boxes as an SVG. `note` stands under the graph until a frame is pointed at."""
    levels = 1 + max(box.place.level for box in boxes)
    below = _SUBTITLE * (len(subtitles) - 1)
    height = _TOP + below + levels * _ROW + _BOTTOM
    style, script = (Path(__file__).with_name(f"flame.{kind}").read_text() for kind in ("css", "js"))
    frames = "\n".join(_frame(box, levels) for box in boxes)
    lines = "\n".join(
        f'<text class="subtitle" y="{38 + _SUBTITLE * n}">{_text(line)}</text>'
        for n, line in enumerate(subtitles)
    )
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" class="tcprof-flame" width="100%" height="{height}" \
role="group" aria-label="{_text(title)}">
<style>{style}</style>
<rect width="100%" height="100%" fill="#fff"/>
<svg x="1%" width="98%">
<text class="heading" y="20">{_text(title)}</text>
{lines}
{_legend(keys, below)}
<foreignObject y="{64 + below}" width="100%" height="26">\
<div xmlns="http://www.w3.org/1999/xhtml" class="controls">\
<input class="search" type="search" placeholder="Search" aria-label="Search frames"/>\
<button class="reset" type="button">Reset zoom</button><span class="matched"></span></div></foreignObject>
<svg class="frames" y="{_TOP + below}">
{frames}
</svg>
<text class="details" y="{height - 10}">{_text(note)}</text>
</svg>
<script><![CDATA[
{script}]]></script>
</svg>
"""
