"""What any saved result says."""

from typing import Any, overload

from tcprof_analyze.calls.summary import Result, summarize_all
from tcprof_analyze.explanation.findings import explain
from tcprof_analyze.network import egress, rulesets, xdp
from tcprof_analyze.traces.counts import count
from tcprof_core.documents.egress import EgressResult
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.xdp import XdpResult
from tcprof_core.errors import BadInput
from tcprof_core.saved import Document
from tcprof_flame.costs import frame_table
from tcprof_jit.diff.summary import dump_document
from tcprof_jit.record.audit import Audit

_SUMMARIES: dict[type, Any] = {
    Measurement: summarize_all,
    RulesetsResult: rulesets.summarize,
    XdpResult: xdp.summarize,
    EgressResult: egress.summarize,
    Profile: frame_table,
    Experiment: lambda experiment: [explain(experiment)],
    Recording: lambda recording: [dump_document(recording)],
    Trace: lambda trace: [count(trace)],
    Audit: lambda audit: audit.sites,
}


@overload
def summarize(measurement: Measurement) -> list[Result]: ...
@overload
def summarize(measurement: Document) -> list[Any]: ...
def summarize(measurement: Measurement | Document) -> list[Result] | list[Any]:
    """Summarize a result as a list, with the figures that its command gives under --json."""
    if type(measurement) not in _SUMMARIES:
        raise BadInput(
            f"a {type(measurement).__name__} is no result to summarize",
            "Give what a workflow or `load` returns.",
        )
    return list(_SUMMARIES[type(measurement)](measurement))
