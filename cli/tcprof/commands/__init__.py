"""One thin module for each command: it parses the options, calls the engine, and shows the result.

`tcprof --help` imports every one of them, so each imports the engine only once it runs.
"""
