"""Opening any saved result, to be shown as it was measured."""

from pathlib import Path

from tcprof import inputs
from tcprof.engine import open, resolve
from tcprof.engine.sources import Source
from tcprof_core import saved
from tcprof_core.documents.egress import EgressResult
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.investigation import Investigation
from tcprof_core.documents.machine import SavedMachine
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.xdp import XdpResult
from tcprof_core.errors import BadInput
from tcprof_jit.image import shipped
from tcprof_jit.record.audit import Audit

_KINDS = (
    Audit,
    EgressResult,
    Experiment,
    Investigation,
    Measurement,
    Profile,
    RulesetsResult,
    SavedMachine,
    XdpResult,
)


def show(file: str | Path) -> saved.Document:
    """Open a saved result of any kind, or a recording or trace that ships with tcprof. Nothing is measured.

    Figures of a kernel that fails a check of `verify` raise `BrokenKernel`.
    """
    spec = str(file)
    saved_format = inputs.saved_format(spec)
    if saved_format == Recording.FORMAT or shipped.canonical(spec) in shipped.names():
        return resolve.recording(spec)
    if saved_format == Trace.FORMAT:
        return open.subjects([Source(spec)], "trace")[0].document
    for kind in _KINDS:
        if document := inputs.document(spec, kind):
            if isinstance(document, Measurement):
                open.require_sound(document, spec)
            return document
    # Loading it says what is wrong: that it is missing, damaged, not JSON, or of an unknown format.
    saved.load(Path(spec), Measurement)
    raise BadInput(f"{spec} is not a saved result", "Name a file that a command saved with -o.")
