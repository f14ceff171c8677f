"""Results as blocks, which the terminal, HTML and Markdown each draw.

Each kind of result has a module here that puts it into words, once, with `blocks` and `numbers`.
`plots/` draws figures, `report/` joins those same blocks into a report, and `formats/` writes files.
"""
