"""Every type that tcprof saves."""
