"""What the file of `--machine` says."""

from tcprof_analyze.present.blocks import Presentation, Text
from tcprof_core.documents import mitigations
from tcprof_core.documents.facts import cpu_name
from tcprof_core.documents.machine import SavedMachine
from tcprof_core.documents.mitigations import Mitigations


def present(machine: SavedMachine) -> Presentation:
    facts = machine.kernel
    where = f"Linux {facts.release} on {cpu_name(facts)}"
    return Presentation(
        json=lambda: {"name": machine.name, "kernel": facts, "mitigations": Mitigations.of(facts)},
        blocks=lambda: [Text(f"{machine.name} runs {where}, with {mitigations.describe(facts)}.")],
    )
