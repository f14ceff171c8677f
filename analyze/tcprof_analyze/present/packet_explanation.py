"""The result of `explain` for traces."""

from tcprof_analyze.present.conclusion import conclusion
from tcprof_analyze.present.explanation import present

__all__ = ["conclusion", "present"]
