"""Results as blocks, which the terminal, HTML and Markdown each draw."""
