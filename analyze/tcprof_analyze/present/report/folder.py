"""What a folder of saved results holds."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from tcprof_core import saved
from tcprof_core.documents.egress import EgressResult
from tcprof_core.documents.experiment import Experiment
from tcprof_core.documents.investigation import Investigation
from tcprof_core.documents.measurement import Measurement
from tcprof_core.documents.profiles import Profile
from tcprof_core.documents.recording import Recording
from tcprof_core.documents.rulesets import RulesetsResult
from tcprof_core.documents.trace import Trace
from tcprof_core.documents.xdp import XdpResult
from tcprof_core.errors import BadInput

#: What a report shows.
_KINDS = (
    Investigation,
    Recording,
    Measurement,
    Experiment,
    Profile,
    RulesetsResult,
    XdpResult,
    EgressResult,
    Trace,
)


@dataclass
class Results:
    documents: list[saved.Document] = field(default_factory=list)
    #: A sentence for each file that could not be used.
    skipped: list[str] = field(default_factory=list)

    def all(self, kind: type[saved.D]) -> list[saved.D]:
        return [document for document in self.documents if isinstance(document, kind)]

    @property
    def investigation(self) -> Investigation | None:
        return next(iter(self.all(Investigation)), None)


def read_folder(folder: Path) -> Results:
    """Every saved result in the folder, by file name. A damaged one is an error."""
    try:
        paths = sorted((path for path in folder.iterdir() if path.is_file()), key=_natural_order)
    except OSError as error:
        raise BadInput(
            f"cannot read the folder {folder}: {error.strerror}",
            "Name a folder that `tcprof investigate` wrote.",
        ) from error
    kinds = {kind.FORMAT: kind for kind in _KINDS}
    results = Results()
    for path in (path for path in paths if path.suffix.lower() == ".json"):
        name = saved.format_of(path)
        if name in kinds:
            results.documents.append(saved.load(path, kinds[name]))
        else:
            results.skipped.append(f"{path.name}, which is not a result that a report shows.")
    if all(isinstance(document, Investigation) for document in results.documents):
        raise BadInput(
            f"{folder} holds no saved result",
            "Run `tcprof investigate A B -o DIR`, or save results there as .json files with -o.",
        )
    return results


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.stem)]
