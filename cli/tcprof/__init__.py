"""What an eBPF tail call costs, what changed between two kernels, and why."""

from tcprof_core import __version__ as __version__
