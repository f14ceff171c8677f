"""Blocks as HTML and as Markdown, and figures as CSV. `tcprof.render` draws blocks on a terminal."""
