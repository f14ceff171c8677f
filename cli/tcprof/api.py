"""The public Python API. What this module names keeps working in later releases; the rest may move.

Workflows return data and never print. They raise `BadInput` or `CannotMeasure`. Ctrl-C is raised
as a KeyboardInterrupt: an `Unfinished`, whose `result` holds the finished rounds, if there are any.
"""

from tcprof.workflows.audit import audit
from tcprof.workflows.bisect import bisect
from tcprof.workflows.check import check
from tcprof.workflows.compare import compare
from tcprof.workflows.egress import EgressSettings, egress
from tcprof.workflows.explain import explain
from tcprof.workflows.flame import Sampling, profile
from tcprof.workflows.fold import fold
from tcprof.workflows.impact import impact
from tcprof.workflows.investigate import investigate
from tcprof.workflows.jit import diff_jit, dump_jit, dump_loaded
from tcprof.workflows.read import read_cidrs, read_packets
from tcprof.workflows.replay import replay
from tcprof.workflows.report import load as load_report
from tcprof.workflows.report import write as write_report
from tcprof.workflows.resolve import Access
from tcprof.workflows.rulesets import rulesets
from tcprof.workflows.run import RunSettings, run
from tcprof.workflows.summarize import summarize
from tcprof.workflows.trace import trace
from tcprof.workflows.validate import validate
from tcprof.workflows.verify import verify
from tcprof.workflows.workloads import ObjectChoice
from tcprof.workflows.workloads import choose as workloads
from tcprof.workflows.xdp import XdpSettings, xdp
from tcprof_analyze.explanation.findings import explain as findings
from tcprof_analyze.explanation.packets import explain as packet_findings
from tcprof_analyze.traces.counts import count as trace_counts
from tcprof_analyze.traces.graph import profile as trace_profile
from tcprof_bpf.objects.loaded import selector
from tcprof_core import pipes
from tcprof_core.documents.egress import EgressResult
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.verification import BrokenKernel, Verification
from tcprof_core.documents.xdp import XdpResult
from tcprof_core.errors import BadInput, CannotMeasure, TcprofError, Unfinished
from tcprof_core.estimates import Estimate
from tcprof_core.saved import load, save
from tcprof_flame.graphs import difference_graph, flame_graph
from tcprof_jit.diff.summary import diff_document, dump_document
from tcprof_profile.probes import doctor

__all__ = [
    "Access",
    "BadInput",
    "BrokenKernel",
    "CannotMeasure",
    "EgressResult",
    "EgressSettings",
    "Estimate",
    "Experiment",
    "Measurement",
    "ObjectChoice",
    "Profile",
    "Recording",
    "RulesetsResult",
    "RunSettings",
    "Sampling",
    "TcprofError",
    "Trace",
    "Unfinished",
    "Verification",
    "XdpResult",
    "XdpSettings",
    "audit",
    "bisect",
    "check",
    "compare",
    "diff_document",
    "diff_jit",
    "difference_graph",
    "doctor",
    "dump_document",
    "dump_jit",
    "dump_loaded",
    "egress",
    "explain",
    "findings",
    "flame_graph",
    "fold",
    "impact",
    "investigate",
    "load",
    "load_report",
    "packet_findings",
    "profile",
    "read_cidrs",
    "read_packets",
    "replay",
    "rulesets",
    "run",
    "save",
    "selector",
    "summarize",
    "trace",
    "trace_counts",
    "trace_profile",
    "validate",
    "verify",
    "workloads",
    "write_report",
    "xdp",
]

# A pipe that a call looks at several times is read once, and the next call reads it again.
globals().update({name: pipes.job()(globals()[name]) for name in __all__ if name.islower()})
