"""The public Python API. What this module names keeps working in later releases; the rest may move.

Its functions return data and never print. They raise `BadInput` or `CannotMeasure`. Ctrl-C is raised
as a KeyboardInterrupt: an `Unfinished`, whose `result` holds the finished rounds, if there are any.
"""

from tcprof.engine.audit import audit
from tcprof.engine.bisect import bisect
from tcprof.engine.check import check
from tcprof.engine.compare import compare
from tcprof.engine.egress import EgressSettings, egress
from tcprof.engine.explain import explain
from tcprof.engine.flame import Sampling, profile
from tcprof.engine.fold import fold
from tcprof.engine.impact import impact
from tcprof.engine.investigate import investigate
from tcprof.engine.jit import diff_jit, dump_jit, dump_loaded
from tcprof.engine.read import read_cidrs, read_packets
from tcprof.engine.replay import replay
from tcprof.engine.report import load as load_report
from tcprof.engine.report import write as write_report
from tcprof.engine.resolve import Access
from tcprof.engine.rulesets import rulesets
from tcprof.engine.run import RunSettings, run
from tcprof.engine.show import show
from tcprof.engine.snapshot import snapshot
from tcprof.engine.summarize import summarize
from tcprof.engine.trace import trace
from tcprof.engine.validate import validate
from tcprof.engine.verify import verify
from tcprof.engine.workloads import ObjectChoice
from tcprof.engine.workloads import of_scenarios as workloads
from tcprof.engine.xdp import XdpSettings, xdp
from tcprof_analyze.explanation.findings import explain as findings
from tcprof_analyze.explanation.findings import explain_packets as packet_findings
from tcprof_analyze.traces.counts import count as trace_counts
from tcprof_analyze.traces.graph import profile as trace_profile
from tcprof_analyze.traces.scenarios import unbundled as trace_scenarios
from tcprof_analyze.traces.story import stories as trace_calls
from tcprof_bpf.objects.loaded import selector
from tcprof_core import pipes
from tcprof_core.documents.egress import EgressResult
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.flows import Flows
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.documents.snapshot import TakenSnapshot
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
    "Flows",
    "Measurement",
    "ObjectChoice",
    "Profile",
    "Recording",
    "RulesetsResult",
    "RunSettings",
    "Sampling",
    "TakenSnapshot",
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
    "show",
    "snapshot",
    "summarize",
    "trace",
    "trace_calls",
    "trace_counts",
    "trace_profile",
    "trace_scenarios",
    "validate",
    "verify",
    "workloads",
    "write_report",
    "xdp",
]

# A pipe that a call looks at several times is read once, and the next call reads it again.
globals().update({name: pipes.job()(globals()[name]) for name in __all__ if name.islower()})
