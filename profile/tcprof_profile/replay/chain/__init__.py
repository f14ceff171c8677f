"""Replaying a chain of tail calls from a recording, which holds only the JIT's code."""
