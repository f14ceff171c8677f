"""One listing, on a terminal, on a page and in Markdown."""

import re

import pytest
from iced_x86 import Decoder

from tcprof_analyze.present import diff_jit, listings
from tcprof_analyze.present.blocks import Report, Section, SideBySide, Text, plain
from tcprof_analyze.present.formats import html, markdown
from tcprof_analyze.present.listings import Look
from tcprof_analyze.present.report import code
from tcprof_jit.diff.align import Row, Status
from tcprof_jit.diff.changes import diff
from tcprof_jit.image import shipped
from tcprof_jit.x86.decode import Line

PUSH, POP = b"\x50", b"\x58"


def line(offset, encoded=PUSH):
    return Line(offset, encoded, Decoder(64, encoded).decode())


def rows(length, changed):
    return [
        Row(line(n), line(n, POP), Status.CHANGED) if n in changed else Row(line(n), line(n), Status.SAME)
        for n in range(length)
    ]


def formats(*blocks):
    report = Report("title", "finding", [], [], [Section("code", blocks)])
    return html.render(report), markdown.render(report)


def screen(listing, width):
    return "\n".join(map(plain, listings.columns(listing, width)))


def test_every_format_leaves_out_the_same_rows_of_a_long_listing():
    listing = listings.pair("a", "b", rows(100, {40}), Look(), [])
    for text in (screen(listing, 80), screen(listing, 50), *formats(listing)):
        assert set(re.findall(r"\.\.\. (\d+) instructions that do not differ", text)) == {"37", "56"}
        assert text.count("pop rax") == 1


@pytest.mark.parametrize(("length", "look"), [(60, Look()), (100, Look(full=True))])
def test_a_short_or_full_listing_has_every_row(length, look):
    listing = listings.pair("a", "b", rows(length, {40}), look, [])
    assert [row.a.offset for row in listing.rows if not row.folded] == list(range(length))


def test_code_that_one_input_does_not_show_is_not_called_removed():
    listing = listings.pair("a", "b", [Row(line(0), None, Status.UNKNOWN)], Look(unified=True), [])
    for text in (screen(listing, 80), formats(listing)[1]):
        assert re.search(r"^\? .*push rax", text, re.MULTILINE)


def test_the_report_says_of_the_code_what_the_terminal_says():
    found = diff(shipped.load("v5.10"), shipped.load("v6.12"), shape="indirect")
    terminal = list(diff_jit.present(found, "indirect", Look()).blocks())
    page = [b for b in code.blocks(found, found.shapes["indirect"]) if isinstance(b, Text | SideBySide)]
    assert len(page) > 10 and any(isinstance(block, SideBySide) for block in page)
    assert [block for block in page if block not in terminal] == []


def test_labelled_text_keeps_its_columns_and_stays_text():
    page, summary = formats(Text("<b>", label="  site  A  "), Text("```", label="        B  "))
    assert "&lt;b&gt;" in page and "<b>" not in page
    assert "````\n  site  A  <b>\n        B  ```\n````" in summary
