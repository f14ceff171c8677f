"""The findings of an experiment on traces."""

from tcprof_analyze.explanation.findings import explain_packets as explain

__all__ = ["explain"]
