"""Any saved result, put into words as the command that saved it does by default."""

from tcprof_analyze.explanation import findings
from tcprof_analyze.present import (
    audit,
    dump_jit,
    egress,
    explanation,
    flame,
    machine,
    measurement,
    packets,
    rulesets,
    verification,
    xdp,
)
from tcprof_analyze.present.blocks import Presentation
from tcprof_analyze.present.listings import Look
from tcprof_core.documents.egress import EgressResult
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.machine import SavedMachine
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.xdp import XdpResult
from tcprof_core.errors import BadInput
from tcprof_core.saved import Document
from tcprof_jit.record.audit import Audit
from tcprof_jit.verify import verdict


def present(document: Document) -> Presentation:
    match document:
        case Measurement():
            return measurement.present(document)
        case Experiment():
            return explanation.present(findings.explain(document))
        case Trace():
            return packets.present([document])
        case Recording():
            return verification.led_by_faults(
                dump_jit.present(document, None, Look()), [verdict.verify(document)]
            )
        case Profile():
            return flame.present([document], [], merge_links=False, annotated=False, by_ipc=False)
        case SavedMachine():
            return machine.present(document)
        case Audit():
            return audit.present(document)
        case RulesetsResult():
            return rulesets.present(document)
        case XdpResult():
            return xdp.present(document)
        case EgressResult():
            return egress.present(document)
    raise BadInput(f"a {document.FORMAT} file cannot be shown by itself", "Name the folder that holds it.")
