"""The folders of sample files that more than one package's tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
#: The sources of the sample BPF programs.
PROGRAMS = ROOT / "bpf/tests/programs"
#: One saved file of each version of each format.
FORMATS = ROOT / "cli/tests/formats"
#: Stand-ins for the tools of machines unlike this one.
ELSEWHERE = ROOT / "cli/tests/elsewhere"
#: Holds JIT output: listings in dumps/, and recordings of patched kernels in patched/ and verified/.
JIT_SAMPLES = ROOT / "jit-dump/tests"
