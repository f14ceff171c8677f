"""The file of `--machine`: the facts of a machine that traces are to be like."""

from typing import ClassVar

from tcprof_core.documents.facts import KernelFacts
from tcprof_core.saved import Document


class SavedMachine(Document, kw_only=True):
    FORMAT: ClassVar[str] = "tcprof-machine"

    #: The KERNEL argument that it was read from.
    name: str
    kernel: KernelFacts
    #: How a guest will differ from it, as its snapshot found. Every trace of that snapshot repeats them.
    warnings: list[str] = []
